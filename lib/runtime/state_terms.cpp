#include "runtime/state_terms.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/rewrite.h"
#include "runtime/call_program.h"
#include "runtime/variables.h"

namespace gradc {
namespace {

bool is_exact_anywhere(const Node& node) {
  return node.args.empty() || is_elementwise(node) || is_view(node) || is_identity(node) || node.is<prim::Concat>();
}

// The random counter changes too, but any batch's value of it is known beforehand.
bool changes_slot(const Program& program, const Commit& commit) {
  NodeId value = commit.value;
  while (is_identity(program.graph[value])) value = program.graph[value].args[0];
  const auto* input = program.graph[value].as<prim::Input>();
  return (input == nullptr || input->slot != commit.slot) && program.slots[commit.slot].name != kRandomCounter;
}

}  // namespace

std::string state_term_name(size_t index, const Shape& shape) {
  return fmt::format("{}state term/{}/{}", kSettingsPrefix, index, format_shape(shape));
}

StateTerms::StateTerms(const Program& program) : program_(program) {
  const Graph& graph = program.graph;
  std::vector<const Slot*> changing(program.slots.size());
  std::vector<NodeId> next_values;
  for (const Commit& commit : program.commits) {
    if (!changes_slot(program, commit)) continue;
    changing[commit.slot] = &program.slots[commit.slot];
    next_values.push_back(commit.value);
  }
  changes_state_ = !next_values.empty();

  std::vector<const Slot*> state_behind(graph.size());
  std::vector<bool> needs_batch(graph.size());  // Or is too much work for a fold.
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const auto* input = graph[id].as<prim::Input>()) {
      state_behind[id] = changing[input->slot];
      needs_batch[id] = !program.slots[input->slot].is_param;
      continue;
    }
    needs_batch[id] = !is_exact_anywhere(graph[id]) || is_given_by_loop(graph[id]);
    for (const NodeId arg : data_args(graph[id])) {
      if (state_behind[id] == nullptr) state_behind[id] = state_behind[arg];
      if (needs_batch[arg]) needs_batch[id] = true;
    }
  }
  for (const NodeId output : program.outputs) {
    if (state_behind[output] != nullptr) obstacle_ = state_behind[output]->name;
  }

  const auto is_term = [&](NodeId id) {
    return state_behind[id] == nullptr && needs_batch[id] && !is_view(graph[id]) && !is_identity(graph[id]);
  };
  std::vector<bool> is_needed(graph.size());
  for (const NodeId id : next_values) is_needed[id] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!is_needed[id]) continue;
    (is_term(id) ? terms_ : fold_).push_back(id);
    if (is_term(id)) continue;
    if (!is_exact_anywhere(graph[id])) obstacle_ = state_behind[id]->name;
    for (const NodeId arg : data_args(graph[id])) is_needed[arg] = true;
  }
  std::ranges::reverse(fold_);
}

std::vector<Commit> StateTerms::build_fold(Graph& graph, const std::function<Value(size_t)>& term_at) const {
  std::unordered_map<NodeId, Value> copies;
  for (size_t index = 0; index < terms_.size(); ++index) copies[terms_[index]] = term_at(index);
  for (const NodeId id : fold_) {
    const Node& node = graph[id];
    std::vector<Value> args;
    for (const NodeId arg : data_args(node)) args.push_back(copies.at(arg));
    const auto scope = graph.with_origin(node.origin);
    copies[id] = args.empty() ? Value(graph, id) : is_identity(node) ? args[0] : compiler::rebuild(graph, node, args);
  }
  std::vector<Commit> commits;
  for (const Commit& commit : program_.commits) {
    if (changes_slot(program_, commit)) commits.push_back({commit.slot, copies.at(commit.value).id()});
  }
  return commits;
}

}  // namespace gradc
