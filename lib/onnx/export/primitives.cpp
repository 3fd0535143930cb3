#include "onnx/export/primitives.h"

#include <algorithm>
#include <map>

#include "compiler/rewrite.h"
#include "graph/loops.h"
#include "onnx/export/arithmetic.h"
#include "support/error.h"

namespace gradc::onnx::exporting {
namespace {

// The compiler has removed these, or they are written with the end of their loop.
template <class P>
concept WrittenElsewhere =
    LoweredByLoop<P> || std::same_as<P, prim::Attention> || std::same_as<P, prim::AttentionBack> ||
    std::same_as<P, prim::Fourier> || std::same_as<P, prim::Cancel> || std::same_as<P, prim::Dequantise>;

class PrimitiveWriter {
 public:
  PrimitiveWriter(Writer& writer, const Graph& graph, const Wires& slots, bool has_long_sums)
      : writer_(writer), graph_(graph), slots_(slots), has_long_sums_(has_long_sums), values_(graph.size()) {
    const LoopScopes scopes(graph);
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (leaves_loop(graph[id])) {
        exits_[graph[id].args[1]].push_back(id);
      } else if (!graph[id].is<prim::Loop>() && !graph[id].is<prim::Carried>()) {
        regions_[scopes.of(id)].push_back(id);
      }
    }
  }

  void write_region(NodeId header) {
    for (const NodeId id : regions_[header]) {
      const Node& node = graph_[id];
      if (node.is<prim::LoopEnd>()) {
        write_loop(id);
      } else {
        values_[id] = std::visit([&](const auto& how) { return write(how, node); }, node.primitive);
      }
    }
  }

  Wire whole(NodeId id) const {
    const auto& [wire, shape] = values_[id];
    return shape == graph_[id].shape ? wire : op("Expand", {wire, writer_.integers(graph_[id].shape)});
  }

 private:
  Wire whole(const Node& node, size_t arg) const { return whole(node.args[arg]); }
  const Shape& shape_at(const Node& node, size_t arg) const { return graph_[node.args[arg]].shape; }
  const Compact& compact(const Node& node, size_t arg) const { return values_[node.args[arg]]; }

  template <WrittenElsewhere P>
  Compact write(const P& /*how*/, const Node& /*node*/) {
    fail_system("internal error: a {} has no ONNX form of its own", P::kTraits.name);
  }

  Compact write(const prim::Input& how, const Node& node) { return {widened(slots_[how.slot]), node.shape}; }
  Compact write(const prim::Constant& how, const Node& node) {
    return {writer_.constant(how.value.converted(compute_type(node.dtype))), node.shape};
  }
  Compact write(const prim::Fill& how, const Node& node) {
    return {writer_.scalar(compute_type(node.dtype), how.value)};
  }
  Compact write(const prim::Iota& /*how*/, const Node& node) {
    return {positions(writer_.scalar(node.dtype, Scalar::of_integer(node.shape[0]))), node.shape};
  }

  Compact write(const prim::Alias& /*how*/, const Node& node) { return compact(node, 0); }
  Compact write(const prim::Decomposable& /*how*/, const Node& node) { return compact(node, 0); }
  Compact write(const prim::Captured& /*how*/, const Node& node) { return compact(node, 0); }
  Compact write(const prim::Materialize& /*how*/, const Node& node) { return compact(node, 0); }

  Compact write(const prim::Map& how, const Node& node) {
    Wires args;
    Shape shape;
    for (const NodeId arg : node.args) {
      args.push_back(values_[arg].wire);
      shape = broadcast_shapes(shape, values_[arg].shape);
    }
    const auto* last = graph_[node.args.back()].as<prim::Fill>();
    const int64_t number = last != nullptr ? last->value.integer : 0;
    const bool is_tame = how.function == Function::Pow ? number == 2 || number == 3 : number != 0 && number != -1;
    return {function_of(how.function, args, is_tame), shape};
  }

  Compact write(const prim::Convert& how, const Node& node) {
    return {converted(compact(node, 0).wire, node.dtype, how.rounds), compact(node, 0).shape};
  }

  Compact write(const prim::CheckIndex& how, const Node& node) {
    const auto& [index, shape] = compact(node, 0);
    const Wire wide = as_type(index, DType::I64);
    const Wire fails = (wide < 0) | (wide >= writer_.integer(how.limit));
    const Wire zeros = zero_unless(fails, how.failure.empty() ? "an index is out of range" : how.failure);
    return {index + as_type(zeros, index.dtype), shape};
  }

  Compact write(const prim::Reduce& how, const Node& node) {
    const Wire terms = for_summing(whole(node, 0), has_long_sums_ && how.function == Function::Add);
    return {as_type(reduced(how.function, terms, {how.axes.begin(), how.axes.end()}, true), node.dtype), node.shape};
  }

  Compact write(const prim::Cumulative& how, const Node& node) {
    return {running_totals(how.function, whole(node, 0), 1), node.shape};
  }

  Compact write(const prim::Reshape& /*how*/, const Node& node) {
    return compact(node, 0).shape.empty() ? compact(node, 0) : Compact{reshape(whole(node, 0), node.shape), node.shape};
  }

  Compact write(const prim::View& /*how*/, const Node& node) {
    return write_view(node, whole(node, 0), shape_at(node, 0));
  }

  Compact write(const prim::Concat& how, const Node& node) {
    Wires parts;
    for (const NodeId arg : node.args) parts.push_back(whole(arg));
    return {concat(parts, static_cast<int64_t>(how.axis)), node.shape};
  }

  Compact write(const prim::Gather& /*how*/, const Node& node) {
    return {op("GatherElements", {whole(node, 0), whole(node, 1)}, {{"axis", 1}}), node.shape};
  }

  Compact write(const prim::Scatter& how, const Node& node) {
    const Wire updates = whole(node, 0);
    const Wire index = whole(node, 1);
    const Wire shape = writer_.integers(node.shape);
    const auto by = [&](Function function, Wire terms) {
      return op("ScatterElements", {filled(shape, node.dtype, identity_of(function, node.dtype)), index, terms},
                {{"axis", 1}, {"reduction", std::string(name_of(function))}});
    };
    const Wire result = by(how.function, updates);
    if (!is_piecewise(how.function) || !is_float(node.dtype)) return {result, node.shape};
    return {result - by(Function::Add, where(is_nan(updates), updates, 0)), node.shape};
  }

  Compact write(const prim::UpdateSlice& how, const Node& node) {
    using enum prim::UpdateSlice::Operand;
    const auto axis = static_cast<int64_t>(how.axis);
    const Wire base = whole(node, kBase);
    const Wire start = reshape(whole(node, kStart), {1});
    const Wire end = start + writer_.integer(shape_at(node, kUpdate)[how.axis]);
    const auto part = [&](Wire from, Wire to) { return op("Slice", {base, from, to, writer_.integers({axis})}); };
    return {concat({part(writer_.integers({0}), start), whole(node, kUpdate), part(end, writer_.integers({INT64_MAX}))},
                   axis),
            node.shape};
  }

  Compact write(const prim::Top& how, const Node& node) {
    return {top_positions(whole(node, 0), writer_.integers({node.shape[1]}), 1, how.largest), node.shape};
  }

  Compact write(const prim::Eliminate& /*how*/, const Node& node) {
    const Wires results = write_elimination(node, whole(node, 0));
    origins_[results[0].id] = results[1];
    return {results[0], node.shape};
  }

  Compact write(const prim::Result& /*how*/, const Node& node) {
    return {origins_.at(compact(node, 0).wire.id), node.shape};
  }

  Compact write(const prim::Substitute& /*how*/, const Node& node) {
    const Wire a = whole(node, 0);
    return {write_substitution(node, a, whole(node, 1)), node.shape};
  }

  Compact write(const prim::Contract& how, const Node& node) {
    const auto as_matrices = [&](size_t arg) {
      const std::span<const int64_t> shape = shape_at(node, arg);
      const size_t own_axes = shape.size() - how.batch_axes - how.depth_axes;
      const Shape merged = {element_count(shape.first(how.batch_axes)),
                            element_count(shape.subspan(how.batch_axes, own_axes)),
                            element_count(shape.last(how.depth_axes))};
      return reshape(whole(node, arg), merged);
    };
    return {reshape(op("MatMul", {as_matrices(0), transpose(as_matrices(1), {0, 2, 1})}), node.shape), node.shape};
  }

  Compact write(const prim::Element& how, const Node& node) {
    const Wire pass = compact(node, 1).wire;
    const Wire row = how.reversed ? writer_.integer(shape_at(node, 0)[0] - 1) - pass : pass;
    return {take(whole(node, 0), row, 0), node.shape};
  }

  // The loop carries one more value, which counts its passes.
  void write_loop(NodeId end) {
    const Node& node = graph_[end];
    const NodeId header = node.args[0];
    const prim::Loop& how = loop_ended_by(graph_, node);
    const std::vector<CarriedPair> pairs = carried_by(node);
    std::vector<NodeId> stacks = exits_[end];
    std::erase_if(stacks, [&](NodeId id) { return !graph_[id].is<prim::Stack>(); });

    Wires first;
    for (const CarriedPair& pair : pairs) first.push_back(whole(graph_[pair.carried], 0));
    first.push_back(writer_.integer(0));
    const auto body = [&](Wire number, const Wires& carried) {
      values_[header] = {number};
      for (size_t i = 0; i < pairs.size(); ++i)
        values_[pairs[i].carried] = {carried[i], graph_[pairs[i].carried].shape};
      write_region(header);
      Pass pass{node.as<prim::LoopEnd>()->has_condition ? whole(node, 1) : Wire()};
      for (const CarriedPair& pair : pairs) pass.next.push_back(whole(pair.next));
      pass.next.push_back(carried.back() + 1);
      for (const NodeId stack : stacks) pass.stacked.push_back(whole(graph_[stack], 0));
      return pass;
    };

    Wire most = writer_.integer(how.steps);
    if (how.is_counted) most = binary("Min", most, as_type(whole(graph_[header], 0), DType::I64));
    const Wire begins = node.as<prim::LoopEnd>()->has_condition ? writer_.truth(true) : Wire();
    const Wires results =
        how.is_branch() ? once_or_never(most > 0, first, stacks, body) : loop(most, begins, first, body);

    values_[end] = {as_type(results[pairs.size()], DType::I32)};
    for (size_t i = 0, stacked = first.size(); i < exits_[end].size(); ++i) {
      const Node& exit = graph_[exits_[end][i]];
      const auto carried = std::ranges::find(pairs, exit.args[0], &CarriedPair::carried) - pairs.begin();
      values_[exits_[end][i]] = {exit.is<prim::Last>() ? results[carried] : full_stack(exit, how, results[stacked++]),
                                 exit.shape};
    }
  }

  Wires once_or_never(Wire runs, const Wires& first, const std::vector<NodeId>& stacks,
                      const std::function<Pass(Wire, Wires)>& body) {
    return branch(runs, [&](size_t which) {
      Pass pass = which == 0 ? body(first.back(), first) : Pass{.next = first};
      for (size_t i = 0; i < stacks.size(); ++i) {
        const Node& stack = graph_[stacks[i]];
        pass.next.push_back(which == 0 ? unsqueeze(pass.stacked[i], {0})
                                       : filled(writer_.integers(stack.shape), compute_type(stack.dtype), {}));
      }
      return pass.next;
    });
  }

  // With zeros for the passes that were not made. After none at all, the runtime knows nothing of the rows' shape.
  Wire full_stack(const Node& stack, const prim::Loop& how, Wire rows) const {
    if (how.is_counted && !how.is_branch()) {
      const Wire flat = reshape(rows, {-1});
      const Wire missing = writer_.integers({stack.size()}) - shape_of(flat);
      rows = reshape(concat({flat, filled(missing, flat.dtype, {})}, 0), stack.shape);
    }
    return stack.as<prim::Stack>()->reversed ? flipped(rows, 0) : rows;
  }

  Writer& writer_;
  const Graph& graph_;
  const Wires& slots_;
  bool has_long_sums_;
  std::vector<Compact> values_;                    // That of a Loop node is the number of the pass.
  std::map<NodeId, std::vector<NodeId>> regions_;  // By Loop node. An inner loop stands as its end.
  std::map<NodeId, std::vector<NodeId>> exits_;    // By LoopEnd.
  std::map<ValueId, Wire> origins_;                // Of the rows of each elimination.
};

}  // namespace

bool has_long_sums(const Program& program) {
  return compiler::any_node(program.graph, [&](const Node& node) {
    return node.is<prim::Reduce>() && terms_of(node, program.graph[node.args[0]].shape) > kLongestSumInF32;
  });
}

Wires write_primitives(Writer& writer, const Program& program, const Wires& slots, bool has_long_sums) {
  PrimitiveWriter primitives(writer, program.graph, slots, has_long_sums);
  primitives.write_region(kNoNode);
  Wires outputs;
  for (const NodeId id : program.outputs) outputs.push_back(primitives.whole(id));
  return outputs;
}

}  // namespace gradc::onnx::exporting
