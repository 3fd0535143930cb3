#include "formats/packed_model.h"

#include "formats/graph_file.h"
#include "formats/realize.h"
#include "formats/safetensors.h"
#include "formats/tensor_file.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr int64_t kLargestInline = 32;  // In elements.

bool was_written_with(const std::filesystem::path& path, const Metadata& mark) {
  try {
    return open_safetensors(peek_file(path)).metadata == mark;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::optional<std::filesystem::path> write_packed_model(Model model, const std::filesystem::path& path) {
  const std::filesystem::path weights_path = std::filesystem::path(path).replace_extension(".safetensors");
  Safetensors weights{{}, {{"written_by", "gradc import"}}};
  for (TensorDecl& tensor : model.tensors) {
    const auto* data = std::get_if<source::Data>(&tensor.source);
    const bool is_weight = tensor.role == Role::Param || tensor.role == Role::State;
    const bool moves = data != nullptr ? is_weight || data->values.size() > kLargestInline
                                       : std::holds_alternative<source::File>(tensor.source);
    if (!moves) continue;
    DimBinder binder{model.dims};
    weights.tensors.emplace_back(tensor.name, realize({.source = tensor.source}, tensor, binder, 0));
    tensor.source = source::File{weights_path};
  }
  if (!weights.tensors.empty()) {
    if (std::error_code ignored;
        std::filesystem::exists(weights_path, ignored) && !was_written_with(weights_path, weights.metadata)) {
      fail("{} exists, and is not from an import: choose another name, or remove it", in_quotes(weights_path.native()));
    }
    write_safetensors(weights_path, weights);
  }
  write_file(path, format_model(model, path.parent_path()));
  return weights.tensors.empty() ? std::nullopt : std::optional(weights_path);
}

}  // namespace gradc
