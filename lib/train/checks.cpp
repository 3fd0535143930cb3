#include "train/checks.h"

#include <algorithm>
#include <map>

#include "model/standardise.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::train {

using rows::RowFlow;
using rows::RowUse;

namespace {

struct Range {
  const NodeDecl* node;
  int64_t low;
  int64_t limit;
  std::optional<int64_t> ignored{};
};

// The input behind ops that keep every value.
const TensorDecl* input_behind(const Model& model, const Argument* argument) {
  while (argument->kind == Argument::Kind::Name) {
    const Symbol& symbol = model.symbol(argument->name);
    if (symbol.is_tensor) return &model.tensors[symbol.index];
    const NodeDecl& node = model.nodes[symbol.index];
    const bool widens = node.op == "cast" && size_of(parse_dtype(node.attributes.at("dtype").as_string())) >= 4;
    if (node.op != "reshape" && node.op != "transpose" && !widens) break;
    argument = node.args.data();
  }
  return nullptr;
}

int64_t ignored_label(const NodeDecl& node, const Dims& dims) {
  const Json* given = node.attributes.find("ignore_index");
  if (given == nullptr || given->is_null()) return -100;
  if (given->is_object()) given = &given->at("dim");
  return given->is_integer() ? given->as_integer() : resolve_extents({given->as_string()}, dims)[0];
}

std::map<std::string, std::vector<Range>> ranges_by_input(const Model& model, const Graph& graph, const Dims& dims) {
  std::map<std::string, std::vector<Range>> ranges;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* check = graph[id].as<prim::CheckIndex>();
    if (check == nullptr) continue;
    const Source& source = graph.sources[graph[id].origin.source];
    const auto symbol = model.symbols.find(source.name);
    const bool wraps = source.op == "take" || source.op == "take_along";
    if (symbol == model.symbols.end() || !(wraps || source.op == "cross_entropy" || source.op == "one_hot")) continue;
    const NodeDecl& node = model.nodes[symbol->second.index];
    const TensorDecl* input = input_behind(model, &node.args.back());
    if (input == nullptr) continue;
    Range& range = ranges[input->name].emplace_back(Range{&node, wraps ? -check->limit : 0, check->limit});
    if (source.op == "cross_entropy") range.ignored = ignored_label(node, dims);
  }
  return ranges;
}

void check_range(const Column& column, int64_t first_row, const Tensor& piece, const Range& range) {
  const std::vector<int64_t> values = piece.integers();
  for (int64_t i = 0; i < piece.size(); ++i) {
    if ((values[i] >= range.low && values[i] < range.limit) || values[i] == range.ignored) continue;
    const int64_t width = piece.size() / piece.shape()[0];
    fail("{} of {} holds {}, which is out of range: node {} ({}) takes 0 to {}",
         column.table->lines.empty() ? fmt::format("row {}", first_row + i / width)
                                     : column.table->place_of(first_row * width + i),
         column.place, values[i], in_quotes(range.node->name), range.node->op, range.limit - 1);
  }
}

const Source* source_of(const Graph& graph, NodeId id) {
  return graph[id].origin.source < 0 ? nullptr : &graph.sources[graph[id].origin.source];
}

// The nearest value behind `id` that was not merely laid out anew by a node for which `passes` holds.
template <class Test>
NodeId behind_layout(const Graph& graph, NodeId id, const Test& passes) {
  const auto is_layout = [](const Node& node) {
    return node.is<prim::View>() || node.is<prim::Reshape>() || node.is<prim::Convert>() || node.is<prim::Alias>();
  };
  while (is_layout(graph[id]) && source_of(graph, id) != nullptr && passes(*source_of(graph, id))) {
    id = graph[id].args[0];
  }
  return id;
}

// PyTorch's losses export their broadcast as an Expand of each operand.
NodeId operand_behind(const Graph& graph, NodeId id, const Source* op) {
  return behind_layout(graph, id, [&](const Source& source) {
    return &source == op || source.op == "onnx.Expand" || source.op == "cast" || source.op == "onnx.Identity";
  });
}

}  // namespace

void check_data(const Dataset& set, const Model& model, const Program& program, const Dims& dims) {
  auto ranges = ranges_by_input(model, program.graph, dims);
  for (const Column& column : set.columns) {
    const std::vector<Range>& own = ranges[column.input];
    if (own.empty() && !may_not_convert(column.values.dtype(), column.dtype)) continue;
    column.for_each_piece(column.dtype, [&](int64_t first_row, const Tensor& piece) {
      for (const Range& range : own) check_range(column, first_row, piece, range);
    });
  }
}

void check_broadcasts(const RowFlow& flow, NodeId loss, const Dataset& set) {
  const Graph& graph = flow.graph();
  const int64_t rows = flow.rows();
  const auto is_data = [&](NodeId id) {
    const Source* source = source_of(graph, id);
    return source != nullptr && std::ranges::any_of(set.columns, [&](const Column& column) {
             return source->name == column.input || source->name == standardised_name(column.input);
           });
  };
  const std::vector<bool> is_needed = ancestors_of(graph, {loss});
  for (NodeId id = 0; id < graph.size() && rows > 1; ++id) {
    const Node& node = graph[id];
    if (!is_needed[id] || !node.is<prim::Map>() || node.shape != Shape{rows, rows}) continue;
    NodeId column = kNoNode;
    NodeId list = kNoNode;
    for (const NodeId arg : node.args) {
      const NodeId operand = operand_behind(graph, arg, source_of(graph, id));
      if (flow[operand].kind != RowUse::Kind::PerRow || graph[operand].origin == node.origin) continue;
      if (graph[operand].shape == Shape{rows, 1}) column = operand;
      if (graph[operand].shape == Shape{rows}) list = operand;
    }
    if (column == kNoNode || list == kNoNode || !(is_data(column) || is_data(list))) continue;
    // As in labels[:, None] == labels, which can only mean all pairs.
    const auto root = [&](NodeId of) { return behind_layout(graph, of, [](const Source&) { return true; }); };
    if (root(column) == root(list)) continue;
    fail(
        "node {}: {} is [n, 1] and {} is [n], which would broadcast each other to [n, n]: reshape one to the other's "
        "shape, or the second to [1, n] if all pairs of rows are meant",
        graph.describe(node.origin), in_quotes(graph.label(graph[column].origin)),
        in_quotes(graph.label(graph[list].origin)));
  }
}

}  // namespace gradc::train
