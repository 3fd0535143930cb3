#include "graph/graph.h"

#include <fmt/core.h>

#include <array>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr NodeId kMostPrimitives = 8'000'000;  // Reached in under 4 GiB.

}  // namespace

NodeId Graph::add(Primitive primitive, std::vector<NodeId> args, DType dtype, Shape shape) {
  element_count(shape);  // Fails past the limit, before anything multiplies these sizes.
  if (size() == kMostPrimitives) fail("the graph expands past the limit of {} primitives", kMostPrimitives);
  nodes_.push_back(
      std::make_shared<const Node>(Node{std::move(primitive), std::move(args), dtype, std::move(shape), origin}));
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

std::vector<bool> ancestors_of(const Graph& graph, const std::vector<NodeId>& results) {
  std::vector<bool> needed(graph.size());
  for (const NodeId result : results) needed[result] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    for (const NodeId arg : data_args(graph[id])) needed[arg] = true;
  }
  return needed;
}

std::vector<NodeId> results_of(const Program& program) {
  std::vector<NodeId> results = program.outputs;
  for (const Commit& commit : program.commits) results.push_back(commit.value);
  return results;
}

std::string name_of(const Primitive& primitive) {
  if (const auto* map = std::get_if<prim::Map>(&primitive)) return std::string(name_of(map->function));
  if (const auto* reduce = std::get_if<prim::Reduce>(&primitive)) {
    return fmt::format("reduce_{}", name_of(reduce->function));
  }
  constexpr std::array<const char*, std::variant_size_v<Primitive>> kNames = {
      "input",    "constant",  "fill",           "iota",   "map",         "convert", "reduce",
      "scan",     "reshape",   "view",           "concat", "check_index", "gather",  "scatter",
      "contract", "attention", "attention_back", "result", "alias"};
  return kNames[primitive.index()];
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
