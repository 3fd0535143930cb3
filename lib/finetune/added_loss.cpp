#include "finetune/added_loss.h"

#include <algorithm>
#include <array>

#include "finetune/output_shape.h"
#include "finetune/token_inputs.h"
#include "model/model_editor.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::finetune {
namespace {

constexpr const char* kLabels = "labels";
constexpr const char* kLossName = "loss";
// By AddedLoss::Kind. All but the last are ops.
constexpr std::array<std::string_view, 5> kLossKinds = {"cross_entropy", "mse", "huber", "bce_with_logits",
                                                        "next_token"};
constexpr double kIgnoredLabel = -100;

std::string only_output(const Model& model, const std::string& op) {
  std::vector<std::string> outputs = model.outputs;
  std::erase(outputs, model.loss);
  if (outputs.size() == 1) return outputs[0];
  fail("name the value to compare with the labels, as in {}:{}", op,
       outputs.empty() ? "logits" : printable(outputs[0]));
}

void declare_labels(Model& model, const std::string& output, bool are_classes, const SessionOptions& options) {
  if (model.find_input(kLabels) != nullptr) return;
  if (model.symbols.contains(kLabels)) fail("the graph has a value named {} that is not an input", in_quotes(kLabels));
  OutputShape found = output_shape(model, output, options);
  if (!is_float(found.dtype)) fail("{} is {}, but a loss needs floats", in_quotes(output), name_of(found.dtype));
  if (are_classes && found.axes.size() < 2)
    fail("{} has {} axes, but needs one for the rows and a last for the classes", in_quotes(output), found.axes.size());
  if (are_classes) found.axes.pop_back();
  std::vector<Extent> shape;
  for (const std::optional<Extent>& axis : found.axes)
    shape.push_back(axis.value_or(fmt::format("{}.{}", kLabels, shape.size())));
  model.tensors.push_back({kLabels, Role::Input, are_classes ? DType::I64 : found.dtype, std::move(shape)});
}

// So that the new loss can have the usual name.
void drop_unread_loss(Model& model) {
  const auto reads_it = [&](const NodeDecl& node) {
    return std::ranges::count(node.args, kLossName, &Argument::name) > 0;
  };
  if (model.loss != kLossName || model.symbol(kLossName).is_tensor || std::ranges::any_of(model.nodes, reads_it) ||
      std::ranges::count(model.tensors, kLossName, &TensorDecl::next) > 0) {
    return;
  }
  if (std::erase_if(model.nodes, [](const NodeDecl& node) { return node.name == kLossName && node.results.empty(); }) ==
      0)
    return;
  std::erase(model.outputs, kLossName);
  model.loss.reset();
  model.link();
}

// Each position predicts the next token, unless either is padding.
std::vector<NewArgument> next_token_arguments(const Model& model, const std::string& logits, ModelEditor& editor) {
  const auto part = [&](const char* role, const std::string& whole, const char* end, int at) {
    return editor.add_node(fmt::format("loss.{}", role), "slice", {whole}, {{"axis", 1}, {end, at}});
  };
  const std::string tokens = part("next", token_input(model).name, "start", 1);
  std::string labels = editor.add_node("loss.labels", "cast", {tokens}, {{"dtype", "i64"}});
  if (model.symbols.contains(kTokenMask)) {
    const std::string counts = editor.add_node(
        "loss.counts", "and", {part("has_this", kTokenMask, "stop", -1), part("has_next", kTokenMask, "start", 1)});
    labels = editor.add_node("loss.counted", "where", {counts, labels, kIgnoredLabel});
  }
  return {part("logits", logits, "stop", -1), labels};
}

std::string add_accuracy(const std::string& logits, ModelEditor& editor) {
  const auto count = [&](const std::string& name, const char* op, const NewArgument& a, const NewArgument& b) {
    const std::string holds = editor.add_node(name + ".holds", op, {a, b});
    return editor.add_node(name, "sum", {editor.add_node(name + ".terms", "cast", {holds}, {{"dtype", "f32"}})});
  };
  const std::string guess = editor.add_node("accuracy.guess", "argmax", {logits});
  const std::string labels = editor.add_node("accuracy.labels", "cast", {named(kLabels)}, {{"dtype", "i64"}});
  const std::string right = count("accuracy.right", "eq", guess, labels);
  return editor.add_node("accuracy", "div", {right, count("accuracy.counted", "ne", labels, kIgnoredLabel)});
}

}  // namespace

AddedLoss parse_added_loss(const std::string& text) {
  const size_t colon = text.find(':');
  const std::string op = text.substr(0, colon);
  const std::vector<std::string_view> ops(kLossKinds.begin(), kLossKinds.end());
  const auto found = std::ranges::find(ops, op);
  if (found == ops.end())
    fail("unknown loss {}{}: there are {}", in_quotes(op), suggestion(op, ops), join({ops.begin(), ops.end()}, ", "));
  return {static_cast<AddedLoss::Kind>(found - ops.begin()),
          colon == std::string::npos ? std::nullopt : std::optional(text.substr(colon + 1))};
}

void add_loss(Model& model, const AddedLoss& loss, const SessionOptions& options) {
  const std::string op(kLossKinds[static_cast<size_t>(loss.kind)]);
  const bool has_classes = loss.kind == AddedLoss::Kind::CrossEntropy;
  const std::string output = loss.output ? *loss.output : only_output(model, op);
  model.symbol(output);
  if (output != kLossName) drop_unread_loss(model);
  ModelEditor editor(model);
  if (loss.kind == AddedLoss::Kind::NextToken) {
    model.loss = editor.add_node(kLossName, "cross_entropy", next_token_arguments(model, output, editor));
  } else {
    declare_labels(model, output, has_classes, options);
    model.loss = editor.add_node(kLossName, op, {output, named(kLabels)});
  }
  model.outputs.push_back(*model.loss);
  if (has_classes && !model.symbols.contains("accuracy")) model.outputs.push_back(add_accuracy(output, editor));
  std::move(editor).finish();
}

}  // namespace gradc::finetune
