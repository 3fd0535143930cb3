#include "finetune/added_loss.h"

#include <algorithm>

#include "finetune/node_list.h"
#include "finetune/output_shape.h"
#include "finetune/token_inputs.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::finetune {
namespace {

constexpr const char* kLabels = "labels";
constexpr const char* kLossName = "loss";
constexpr const char* kClasses = "cross_entropy";
constexpr const char* kNextToken = "next_token";
constexpr double kIgnoredLabel = -100;

void check_loss_op(const std::string& op) {
  const std::vector<std::string_view> ops = {kClasses, "mse", "huber", "bce_with_logits", kNextToken};
  if (std::ranges::count(ops, op) > 0) return;
  fail("unknown loss {}{}: there are {}", in_quotes(op), suggestion(op, ops), join({ops.begin(), ops.end()}, ", "));
}

std::string only_output(const Model& model, const std::string& op) {
  std::vector<std::string> outputs = model.outputs;
  std::erase(outputs, model.loss);
  if (outputs.size() == 1) return outputs[0];
  fail("name the value to compare with the labels, as in {}:{}", op,
       outputs.empty() ? "logits" : printable(outputs[0]));
}

void declare_labels(Model& model, const std::string& output, bool are_classes, const SessionOptions& options) {
  if (model.symbols.contains(kLabels)) {
    const Symbol& symbol = model.symbol(kLabels);
    if (symbol.is_tensor && model.tensors[symbol.index].role == Role::Input) return;
    fail("the graph has a value named {} that is not an input", in_quotes(kLabels));
  }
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
std::vector<Argument> next_token_arguments(const Model& model, const std::string& logits, NodeList& added) {
  const auto part = [&](const char* role, const std::string& whole, const char* end, int at) {
    return added.add(fmt::format("loss.{}", role), "slice", {named(whole)}, {{"axis", 1}, {end, at}});
  };
  const Argument tokens = part("next", token_input(model).name, "start", 1);
  Argument labels = added.add("loss.labels", "cast", {tokens}, {{"dtype", "i64"}});
  if (model.symbols.contains(kTokenMask)) {
    const Argument counts = added.add(
        "loss.counts", "and", {part("has_this", kTokenMask, "stop", -1), part("has_next", kTokenMask, "start", 1)});
    labels = added.add("loss.counted", "where", {counts, labels, number(kIgnoredLabel)});
  }
  return {part("logits", logits, "stop", -1), labels};
}

Argument add_accuracy(const std::string& logits, NodeList& added) {
  const auto count = [&](const std::string& name, const char* op, const Argument& a, const Argument& b) {
    const Argument holds = added.add(name + ".holds", op, {a, b});
    return added.add(name, "sum", {added.add(name + ".terms", "cast", {holds}, {{"dtype", "f32"}})});
  };
  const Argument guess = added.add("accuracy.guess", "argmax", {named(logits)});
  const Argument labels = added.add("accuracy.labels", "cast", {named(kLabels)}, {{"dtype", "i64"}});
  const Argument right = count("accuracy.right", "eq", guess, labels);
  return added.add("accuracy", "div", {right, count("accuracy.counted", "ne", labels, number(kIgnoredLabel))});
}

}  // namespace

void add_loss(Model& model, const std::string& choice, const SessionOptions& options) {
  const size_t colon = choice.find(':');
  const std::string op = choice.substr(0, colon);
  check_loss_op(op);
  const std::string output = colon == std::string::npos ? only_output(model, op) : choice.substr(colon + 1);
  model.symbol(output);
  if (output != kLossName) drop_unread_loss(model);
  NodeList added(model);
  if (op == kNextToken) {
    model.loss = added.add(kLossName, kClasses, next_token_arguments(model, output, added)).name;
  } else {
    declare_labels(model, output, op == kClasses, options);
    model.loss = added.add(kLossName, op, {named(output), named(kLabels)}).name;
  }
  model.outputs.push_back(*model.loss);
  if (op == kClasses && !model.symbols.contains("accuracy")) model.outputs.push_back(add_accuracy(output, added).name);
  std::move(added).join(model);
}

}  // namespace gradc::finetune
