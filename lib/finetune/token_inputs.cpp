#include "finetune/token_inputs.h"

#include <algorithm>

#include "model/model_editor.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::finetune {
namespace {

constexpr int64_t kUsualRowLength = 128;
constexpr const char* kPositions = "position_ids";

bool lacks_value(const TensorDecl& tensor) {
  return tensor.role == Role::Input && std::holds_alternative<source::None>(tensor.source);
}

// Its first axis is the batch, and the next that has a name is its length.
void empty_past(TensorDecl& past, const Extent& batch) {
  if (past.shape.empty()) return;
  past.shape[0] = batch;
  const auto length = std::find_if(past.shape.begin() + 1, past.shape.end(), is_named);
  if (length == past.shape.end()) return;
  *length = 0;
  past.source = source::Number{};
}

// Nothing where the graph takes any.
std::optional<int64_t> required_length(const Model& model, const Extent& time, const Dims& given) {
  const auto is_sized_by_it = [&](const TensorDecl& tensor) {
    return tensor.role != Role::Input && std::ranges::count(tensor.shape, time) > 0;
  };
  if (is_bound(time, given)) return resolve_extents({time}, given)[0];
  if (is_bound(time, model.dims) && std::ranges::any_of(model.tensors, is_sized_by_it))
    return resolve_extents({time}, model.dims)[0];
  return std::nullopt;
}

}  // namespace

const TensorDecl& token_input(const Model& model) {
  std::vector<const TensorDecl*> found;
  for (const TensorDecl& tensor : model.tensors) {
    if (tensor.role != Role::Input || !is_integer(tensor.dtype) || tensor.shape.size() != 2) continue;
    if (tensor.name == "tokens" || tensor.name == "input_ids") return tensor;
    found.push_back(&tensor);
  }
  if (found.size() == 1) return *found[0];
  fail("it is no language model: it needs an input of integers, [batch, time], named 'tokens' or 'input_ids'");
}

void supply_all_but_tokens(Model& model) {
  const TensorDecl tokens = token_input(model);
  for (TensorDecl& tensor : model.tensors) {
    if (!lacks_value(tensor)) continue;
    if (tensor.name == kTokenMask || tensor.name == "token_type_ids") {
      tensor.shape = tokens.shape;
      tensor.source = source::Number{Scalar::of_integer(tensor.name == kTokenMask ? 1 : 0)};
    }
    if (tensor.name == "use_cache_branch") tensor.source = source::Number{};
    if (tensor.name.starts_with("past")) empty_past(tensor, tokens.shape[0]);
  }
  const auto positions = std::ranges::find(model.tensors, kPositions, &TensorDecl::name);
  if (positions == model.tensors.end() || !lacks_value(*positions)) return;
  const DType dtype = positions->dtype;
  model.tensors.erase(positions);
  model.symbols.erase(kPositions);
  ModelEditor editor(model);
  const Json::Array shape = extents_to_json(tokens.shape);
  const std::string steps =
      editor.add_node("position_ids.steps", "arange", {}, {{"end", shape[1]}, {"dtype", name_of(dtype)}});
  editor.add_node(kPositions, "broadcast", {steps}, {{"shape", shape}});
  std::move(editor).finish();
}

Tensor tokens_as_rows(const Tensor& ids, const Model& model, const Dims& given) {
  if (ids.shape().size() > 1 && ids.shape()[0] > 1) return ids;
  const auto context = model.dims.find("context");
  const int64_t usual = std::min(kUsualRowLength, context != model.dims.end() ? context->second : kUsualRowLength);
  const int64_t length =
      required_length(model, token_input(model).shape[1], given).value_or(std::min(usual, ids.size()));
  if (ids.size() == 0) fail("it holds no token ids");
  if (length < 1 || ids.size() < length) fail("it has {} token ids, but a row takes {}", ids.size(), length);
  const int64_t rows = ids.size() / length;
  return ids.reshaped({ids.size()}).rows(0, rows * length).reshaped({rows, length});
}

}  // namespace gradc::finetune
