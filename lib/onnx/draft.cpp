#include "onnx/draft.h"

#include <algorithm>
#include <unordered_set>

#include "model/open_shape.h"
#include "support/error.h"

namespace gradc::onnx {
namespace {

constexpr int64_t kLargestKnown = 64;  // In elements: enough for any list of axes, sizes or pads.

}  // namespace

Argument named(std::string name) {
  return {name.empty() ? Argument::Kind::Absent : Argument::Kind::Name, std::move(name)};
}

Argument number(double value) { return {.kind = Argument::Kind::Number, .number = Scalar::of_real(value)}; }

const Draft::Entry& Draft::entry(const Argument& argument) const {
  static const Entry unknown;
  const auto found = argument.kind == Argument::Kind::Name ? entries_.find(argument.name) : entries_.end();
  return found == entries_.end() ? unknown : found->second;
}

const Facts& Draft::facts(const Argument& argument) const { return entry(argument).facts; }
const NodeDecl* Draft::producer(const Argument& argument) const { return entry(argument).producer; }
TensorDecl* Draft::tensor(const Argument& argument) { return entry(argument).tensor; }

std::string Draft::fresh_name(const std::string& wanted) {
  std::string name = wanted;
  while (!entries_.try_emplace(name).second) name = fmt::format("{}.{}", wanted, ++entries_[wanted].copies);
  return name;
}

void Draft::add(TensorDecl declared, bool is_literal) {
  Facts facts{.dtype = declared.dtype,
              .rank = declared.shape.size(),
              .is_matrix = declared.shape.size() >= 2,
              .is_literal = is_literal};
  if (const auto* width = declared.shape.empty() ? nullptr : std::get_if<int64_t>(&declared.shape.back())) {
    facts.width = *width;
  }
  if (has_any_shape(declared)) facts.rank.reset();
  if (declared.role != Role::Input) facts.shape = resolve_extents(declared.shape, {});
  const auto* data = std::get_if<source::Data>(&declared.source);
  if (declared.role == Role::Constant && data != nullptr && data->values.size() <= kLargestKnown) {
    facts.value = data->values;
  }
  TensorDecl& added = tensors_.emplace_back(std::move(declared));
  entries_[added.name] = {std::move(facts), nullptr, &added};
}

void Draft::add(NodeDecl node, const std::vector<Facts>& results) {
  const NodeDecl& added = nodes_.emplace_back(std::move(node));
  entries_[added.name].producer = &added;
  for (size_t i = 0; i < std::min(results.size(), added.results.size() + 1); ++i) {
    entries_[i == 0 ? added.name : added.results[i - 1]].facts = results[i];
  }
}

Model Draft::finish(Model model, bool keeps_leftovers) && {
  std::ranges::move(tensors_, std::back_inserter(model.tensors));
  std::ranges::move(nodes_, std::back_inserter(model.nodes));
  model.link();
  if (keeps_leftovers) return model;

  std::unordered_set<std::string> needed(model.outputs.begin(), model.outputs.end());
  for (const TensorDecl& tensor : model.tensors) needed.insert(tensor.next);
  const auto has = [&](const std::string& name) { return needed.contains(name); };
  const auto is_leftover = [&](const NodeDecl& node) {
    return !has(node.name) && std::ranges::none_of(node.results, has);
  };
  for (auto node = model.nodes.rbegin(); node != model.nodes.rend(); ++node) {
    if (is_leftover(*node)) continue;
    for (const Argument& argument : node->args) needed.insert(argument.name);
  }
  std::erase_if(model.nodes, is_leftover);
  std::erase_if(model.tensors,
                [&](const TensorDecl& tensor) { return !has(tensor.name) && facts(named(tensor.name)).is_literal; });
  model.link();
  return model;
}

}  // namespace gradc::onnx
