#include "train/prediction_table.h"

#include <algorithm>

#include "support/error.h"
#include "tensor_io/csv_writer.h"

namespace gradc::train {
namespace {

const NodeDecl* node_named(const Model& model, const std::string& name) {
  const auto found = model.symbols.find(name);
  const bool is_node = found != model.symbols.end() && !found->second.is_tensor && found->second.result == 0;
  return is_node ? &model.nodes[found->second.index] : nullptr;
}

// The value that `name` is made from by a chain of `ops`.
std::string behind_ops(const Model& model, std::string name, std::initializer_list<std::string_view> ops) {
  for (const NodeDecl* node = node_named(model, name); node != nullptr && std::ranges::count(ops, node->op) > 0;
       node = node_named(model, name)) {
    name = node->args[0].name;
  }
  return name;
}

const ColumnChoice* columns_behind(const Model& model, const std::string& name) {
  const TensorDecl* tensor = model.find_tensor(behind_ops(model, name, {"identity", "cast", "reshape", "squeeze"}));
  return tensor != nullptr ? tensor->table.columns.get() : nullptr;
}

const Categories* categories_of_only_column(const ColumnChoice* choice) {
  if (choice == nullptr || choice->picked.size() > 1) return nullptr;
  if (choice->categories_by_heading.size() == 1) return &choice->categories_by_heading.begin()->second;
  return choice->categories.empty() ? nullptr : &choice->categories;
}

// Those along the last axis of `scores`, if a cross_entropy holds them to labels that have categories.
const Categories* classes_of_scores(const Model& model, const std::string& scores) {
  const auto logits_of = [&](const std::string& name) {
    return behind_ops(model, name, {"identity", "cast", "softmax", "log_softmax"});
  };
  const std::string logits = logits_of(scores);
  for (const NodeDecl& node : model.nodes) {
    if (node.op != "cross_entropy" || logits_of(node.args[0].name) != logits) continue;
    if (const Categories* classes = categories_of_only_column(columns_behind(model, node.args[1].name))) return classes;
  }
  return nullptr;
}

// Those that each element of `name` is an index of.
const Categories* classes_of_indices(const Model& model, const std::string& name, const Tensor& values) {
  const NodeDecl* node = node_named(model, behind_ops(model, name, {"identity", "cast", "reshape", "squeeze"}));
  if (node == nullptr)
    return values.size() == values.shape()[0] ? categories_of_only_column(columns_behind(model, name)) : nullptr;
  const Json* axis = node->attributes.find("axis");
  const bool is_over_classes =
      axis == nullptr || (axis->is_integer() && (axis->as_integer() == -1 ||
                                                 (axis->as_integer() == 1 && values.size() == values.shape()[0])));
  return node->op == "argmax" && is_over_classes ? classes_of_scores(model, node->args[0].name) : nullptr;
}

// "y" for one column, and otherwise "y[2]", "y[1][2]", or "y[cat]" where the last axis has `labels`.
std::vector<std::string> headings_for(const std::string& name, const Shape& shape, const Categories* labels) {
  std::vector<std::string> headings = {name};
  for (size_t axis = 1; axis < shape.size() && element_count(shape) != shape[0]; ++axis) {
    const bool has_labels = axis + 1 == shape.size() && labels != nullptr && std::ssize(*labels) == shape[axis];
    std::vector<std::string> longer;
    for (const std::string& start : headings) {
      for (int64_t i = 0; i < shape[axis]; ++i) {
        longer.push_back(fmt::format("{}[{}]", start, has_labels ? (*labels)[i] : std::to_string(i)));
      }
    }
    headings = std::move(longer);
  }
  return headings;
}

ColumnGroup group_for(const Model& model, const std::string& name, const Tensor& values) {
  const ColumnChoice* own = model.symbol(name).is_tensor ? columns_behind(model, name) : nullptr;
  ColumnGroup group{values,
                    headings_for(name, values.shape(), own != nullptr ? &own->picked : classes_of_scores(model, name))};
  group.categories.assign(group.headings.size(), classes_of_indices(model, name, values));
  for (size_t i = 0; own != nullptr && own->picked.size() == group.headings.size() && i < own->picked.size(); ++i) {
    const auto found = own->categories_by_heading.find(own->picked[i]);
    if (found != own->categories_by_heading.end()) group.categories[i] = &found->second;
  }
  return group;
}

}  // namespace

std::string format_predictions(const Model& model, const NamedTensors& outputs) {
  std::vector<ColumnGroup> groups;
  for (const auto& [name, values] : outputs) groups.push_back(group_for(model, name, values));
  return format_csv(groups);
}

}  // namespace gradc::train
