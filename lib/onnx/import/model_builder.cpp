#include "onnx/import/model_builder.h"

#include <algorithm>
#include <unordered_set>

#include "model/shape_fit.h"
#include "support/error.h"

namespace gradc::onnx {
namespace {

constexpr int64_t kLargestKnown = 64;  // In elements: enough for any list of axes, sizes or pads.

}  // namespace

const ModelBuilder::Entry& ModelBuilder::entry(const Argument& argument) const {
  static const Entry unknown;
  const auto found = argument.kind == Argument::Kind::Name ? entries_.find(argument.name) : entries_.end();
  return found == entries_.end() ? unknown : found->second;
}

std::string ModelBuilder::fresh_name(const std::string& wanted) {
  std::string name = wanted;
  while (!entries_.try_emplace(name).second) name = fmt::format("{}.{}", wanted, ++entries_[wanted].copies);
  return name;
}

void ModelBuilder::add(TensorDecl declared, bool is_literal) {
  ValueInfo info{.dtype = declared.dtype,
                 .rank = declared.shape.size(),
                 .is_matrix = declared.shape.size() >= 2,
                 .is_literal = is_literal};
  if (const auto* width = declared.shape.empty() ? nullptr : std::get_if<int64_t>(&declared.shape.back())) {
    info.width = *width;
  }
  if (has_any_shape(declared)) info.rank.reset();
  if (declared.role != Role::Input) info.shape = resolve_extents(declared.shape, {});
  const auto* data = std::get_if<source::Data>(&declared.source);
  if (declared.role == Role::Constant && data != nullptr && data->values.size() <= kLargestKnown) {
    info.value = data->values;
  }
  TensorDecl& added = tensors_.emplace_back(std::move(declared));
  entries_[added.name] = {std::move(info), nullptr, &added};
}

void ModelBuilder::add(TensorDecl declared, const StoredTensor& stored, bool is_literal) {
  const std::string name = declared.name;
  const bool is_fixed = declared.role != Role::Input;
  if (small_type(stored.type) == nullptr) {
    declared.source = stored.source;
  } else if (std::holds_alternative<source::Data>(stored.source)) {
    declared.source = source::Data{stored.values()};
  }
  // A large tensor of a small type is unpacked only once it is known not to have been repacked.
  if (!is_fixed && std::holds_alternative<source::None>(declared.source))
    declared.source = source::Data{stored.values()};
  add(std::move(declared), is_literal);
  note_type(name, stored.type);
  if (is_fixed) entries_[name].stored = &stored;
}

void ModelBuilder::add(NodeDecl node, const std::vector<ValueInfo>& results) {
  const NodeDecl& added = nodes_.emplace_back(std::move(node));
  entries_[added.name].producer = &added;
  for (size_t i = 0; i < std::min(results.size(), added.results.size() + 1); ++i) {
    entries_[i == 0 ? added.name : added.results[i - 1]].info = results[i];
  }
}

std::vector<NodeDecl> ModelBuilder::take_nodes_from(size_t first) {
  std::vector<NodeDecl> taken;
  for (size_t i = first; i < nodes_.size(); ++i) {
    entries_[nodes_[i].name].producer = nullptr;
    taken.push_back(std::move(nodes_[i]));
  }
  nodes_.resize(first);
  return taken;
}

void ModelBuilder::settle_tensors(Model& model) const {
  std::unordered_set<std::string_view> read(model.outputs.begin(), model.outputs.end());
  for (const NodeDecl& node : model.nodes) {
    for (const Argument& argument : node.args) read.insert(argument.name);
  }
  std::erase_if(model.tensors, [&](const TensorDecl& tensor) {
    return entry(named(tensor.name)).is_replaced && !read.contains(tensor.name);
  });
  for (TensorDecl& tensor : model.tensors) {
    const StoredTensor* packed = stored(named(tensor.name));
    if (packed != nullptr && std::holds_alternative<source::None>(tensor.source))
      tensor.source = source::Data{packed->values()};
  }
}

Model ModelBuilder::finish(Model model, bool keeps_dead_nodes) && {
  std::ranges::move(tensors_, std::back_inserter(model.tensors));
  std::ranges::move(nodes_, std::back_inserter(model.nodes));
  settle_tensors(model);
  model.link();
  if (keeps_dead_nodes) return model;

  std::unordered_set<std::string> needed(model.outputs.begin(), model.outputs.end());
  for (const TensorDecl& tensor : model.tensors) needed.insert(tensor.next);
  const auto has = [&](const std::string& name) { return needed.contains(name); };
  const auto is_dead = [&](const NodeDecl& node) { return !has(node.name) && std::ranges::none_of(node.results, has); };
  for (auto node = model.nodes.rbegin(); node != model.nodes.rend(); ++node) {
    if (is_dead(*node)) continue;
    for (const Argument& argument : node->args) needed.insert(argument.name);
  }
  std::erase_if(model.nodes, is_dead);
  std::erase_if(model.tensors,
                [&](const TensorDecl& tensor) { return !has(tensor.name) && info(named(tensor.name)).is_literal; });
  model.link();
  return model;
}

}  // namespace gradc::onnx
