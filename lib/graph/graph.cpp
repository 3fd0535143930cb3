#include "graph/graph.h"

#include <fmt/format.h>

#include <array>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr NodeId kMostPrimitives = 8'000'000;  // Reached in under 4 GiB.

}  // namespace

const PrimitiveTraits& traits_of(const Node& node) {
  return std::visit([]<class P>(const P&) -> const PrimitiveTraits& { return P::kTraits; }, node.primitive);
}

int64_t terms_of(const Node& node, const Shape& first) {
  const auto terms = [&]<class P>(const P& primitive) -> int64_t {
    if constexpr (P::kTraits.accumulates) return primitive.terms(first);
    return 0;
  };
  return std::visit(terms, node.primitive);
}

std::span<const NodeId> gradient_args(const Node& node) {
  const auto* alias = node.as<prim::Alias>();
  return alias != nullptr && alias->rule ? std::span(node.args).subspan(1) : data_args(node);
}

NodeId Graph::add(Primitive primitive, std::vector<NodeId> args, DType dtype, Shape shape) {
  return add_copy({std::move(primitive), {}, dtype, std::move(shape), origin_, recomputes_}, std::move(args));
}

NodeId Graph::add_copy(Node node, std::vector<NodeId> args) {
  element_count(node.shape);  // Fails past the limit, before anything multiplies these sizes.
  if (size() == kMostPrimitives) fail("the graph expands past the limit of {} primitives", kMostPrimitives);
  node.args = std::move(args);
  nodes_.push_back(std::make_shared<const Node>(std::move(node)));
  return size() - 1;
}

std::string Graph::describe(Origin of) const {
  if (of.source < 0) return of.phase == Phase::Update ? "the optimizer" : "the graph";
  const Source& source = sources[of.source];
  const std::string what = in_quotes(source.name) + (source.op.empty() ? "" : " (" + source.op + ")");
  if (of.phase == Phase::Forward) return what;
  return (of.phase == Phase::Backward ? "the gradient of " : "the update of ") + what;
}

std::string Graph::label(Origin of) const {
  if (of.source < 0) return of.phase == Phase::Update ? "update" : "graph";
  constexpr std::array kPrefixes = {"", "grad.", "update."};
  return kPrefixes[static_cast<size_t>(of.phase)] + sources[of.source].name;
}

NodeId behind_reshapes(const Graph& graph, NodeId id) {
  while (shares_memory(graph[id])) id = graph[id].args[0];
  return id;
}

NodeId beneath_views(const Graph& graph, NodeId id) {
  while (is_view(graph[id])) id = graph[id].args[0];
  return id;
}

std::vector<bool> ancestors_of(const Graph& graph, const std::vector<NodeId>& results, const ArgsOf& args_of) {
  std::vector<bool> needed(graph.size());
  for (const NodeId result : results) needed[result] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    for (const NodeId arg : args_of(graph[id])) needed[arg] = true;
  }
  return needed;
}

std::vector<NodeId> results_of(const Program& program) {
  std::vector<NodeId> results = program.outputs;
  for (const Commit& commit : program.commits) results.push_back(commit.value);
  return results;
}

std::string describe_failure(const Graph& graph, NodeId check) {
  const auto& [limit, failure] = *graph[check].as<prim::CheckIndex>();
  return failure.empty() ? fmt::format("an index or label is out of range for an axis of size {}", limit) : failure;
}

std::string name_of(const Primitive& primitive) {
  if (const auto* map = std::get_if<prim::Map>(&primitive)) return std::string(name_of(map->function));
  if (const auto* reduce = std::get_if<prim::Reduce>(&primitive)) {
    return fmt::format("reduce_{}", name_of(reduce->function));
  }
  if (const auto* loop = std::get_if<prim::Loop>(&primitive)) return fmt::format("loop_of_{}", loop->steps);
  return std::visit([]<class P>(const P&) { return std::string(P::kTraits.name); }, primitive);
}

std::string format_program(const Program& program) {
  std::string text;
  for (NodeId id = 0; id < program.graph.size(); ++id) {
    const Node& node = program.graph[id];
    std::vector<std::string> parts;
    for (const NodeId arg : node.args) parts.push_back(fmt::format("%{}", arg));
    if (const auto* input = node.as<prim::Input>()) parts.push_back(in_quotes(program.slots[input->slot].name));
    if (const auto* fill = node.as<prim::Fill>()) parts.push_back(format_scalar(node.dtype, fill->value));
    if (const auto* view = node.as<prim::View>()) {
      for (const Affine& axis : view->axes) parts.push_back(format_affine(axis));
    }
    text += fmt::format("%{} = {} {}({})  # {}\n", id, format_type(node.dtype, node.shape), name_of(node.primitive),
                        join(parts, ", "), printable(program.graph.label(node.origin)));
  }
  for (const NodeId output : program.outputs) text += fmt::format("output %{}\n", output);
  for (const Commit& commit : program.commits) {
    text += fmt::format("commit %{} to {}\n", commit.value, in_quotes(program.slots[commit.slot].name));
  }
  return text;
}

}  // namespace gradc
