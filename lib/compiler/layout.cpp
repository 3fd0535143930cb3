#include <algorithm>
#include <numeric>

#include "compiler/matching_runs.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "graph/views.h"

namespace gradc::compiler {
namespace {

// The order in which a node's axes should lie in memory, the slowest first.
struct Layout {
  Axes order;
  // The elements behind it that came from a convolution. Where operands disagree the most wins, and with none the
  // order is the one that the node was built in.
  int64_t weight = 0;
};

Axes axes_between(size_t first, size_t end) {
  Axes axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Axes inverse_of(const Axes& order) {
  Axes inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = i;
  return inverse;
}

template <class T>
std::vector<T> in_order(const std::vector<T>& values, const Axes& order) {
  std::vector<T> ordered;
  for (const size_t axis : order) ordered.push_back(values[axis]);
  return ordered;
}

// 0 for an axis of size 1.
std::vector<int64_t> strides_in(const Shape& shape, const Axes& order) {
  std::vector<int64_t> strides = in_order(contiguous_strides(in_order(shape, order)), inverse_of(order));
  for (size_t axis = 0; axis < shape.size(); ++axis) strides[axis] *= shape[axis] == 1 ? 0 : 1;
  return strides;
}

// The longest stride first. An axis with no stride stays behind the one before it.
Axes sorted_by(Axes axes, std::vector<int64_t> strides) {
  int64_t before = INT64_MAX;
  for (const size_t axis : axes) before = strides[axis] = strides[axis] == 0 ? before : std::abs(strides[axis]);
  std::ranges::stable_sort(axes, std::greater{}, [&](size_t axis) { return strides[axis]; });
  return axes;
}

class LayoutChooser {
 public:
  explicit LayoutChooser(const Graph& graph)
      : graph_(graph), feeds_product_(graph.size()), is_stored_as_built_(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (graph[id].is<prim::Materialize>())
        is_stored_as_built_[graph[id].args[0]] = is_convolution(graph, graph[graph[id].args[0]]);
      if (!graph[id].is<prim::Contract>()) continue;
      for (const NodeId arg : graph[id].args) feeds_product_[beneath_views(graph, arg)] = true;
    }
    layouts_.resize(graph.size());
  }

  // The node's value in the shape that it was built in, as a view of the node that computes it in its own order.
  Value rebuild(Graph& graph, NodeId id, std::vector<Value> args) {
    const Node& node = graph_[id];
    Layout& layout = layouts_[id] = {axes_between(0, node.shape.size())};
    if (node.size() == 0 || node.args.empty() || is_stored_as_built_[id]) return compiler::rebuild(graph, node, args);
    const Layout& heaviest =
        layouts_[std::ranges::max(node.args, {}, [&](NodeId arg) { return layouts_[arg].weight; })];
    if (node.is<prim::Contract>() && (is_convolution(graph_, node) || heaviest.weight > 0)) return product(id, args);
    if (heaviest.weight == 0) return compiler::rebuild(graph, node, args);

    Node laid = node;
    if (auto* view = std::get_if<prim::View>(&laid.primitive)) {
      layout.order = sorted_by(layout.order, strides_of_view(node));
      for (Affine& index : view->axes) index.strides = in_order(index.strides, layout.order);
    } else if (node.is<prim::Reshape>()) {
      args[0] = permute(args[0], order_runs(node, layout.order));
    } else if (node.is<prim::Map>() || node.is<prim::Convert>() || node.is<prim::Reduce>() || node.is<prim::Concat>()) {
      layout.order = heaviest.order;
      for (Value& arg : args) arg = permute(arg, layout.order);
      move_axes_of(laid.primitive, inverse_of(layout.order));
    } else {
      return compiler::rebuild(graph, node, args);
    }
    layout.weight = std::min(heaviest.weight, node.size());
    laid.shape = in_order(node.shape, layout.order);
    return restored(compiler::rebuild(graph, laid, args), layout.order);
  }

  // The rows of a convolution are the batch and the positions. Its depth is the channels and the window, or else, as in
  // its adjoint, its columns are.
  static bool is_convolution(const Graph& graph, const Node& node) {
    const auto* how = node.as<prim::Contract>();
    if (how == nullptr) return false;
    const auto own_axes = [&](NodeId arg) { return graph[arg].shape.size() - how->batch_axes - how->depth_axes; };
    return own_axes(node.args[0]) >= 2 && std::max(how->depth_axes, own_axes(node.args[1])) >= 2;
  }

 private:
  static void move_axes_of(Primitive& primitive, const Axes& places) {
    if (auto* concat = std::get_if<prim::Concat>(&primitive)) concat->axis = places[concat->axis];
    if (auto* reduction = std::get_if<prim::Reduce>(&primitive)) {
      reduction->axes = in_order(places, reduction->axes);
      std::ranges::sort(reduction->axes);
    }
  }

  static Value restored(Value laid, const Axes& order) {
    if (const int32_t source = laid.node().origin.source; source >= 0 && !std::ranges::is_sorted(order))
      laid.graph().sources[source].is_reordered = true;
    return permute(laid, inverse_of(order));
  }

  std::vector<int64_t> strides_of(NodeId id) const {
    const Node& node = graph_[id];
    return node.is<prim::View>() ? strides_of_view(node) : strides_in(node.shape, layouts_[id].order);
  }

  std::vector<int64_t> strides_of_view(const Node& node) const {
    const NodeId source = node.args[0];
    const std::vector<int64_t> inner = strides_in(graph_[source].shape, layouts_[source].order);
    Affine flat = Affine::constant(node.shape.size(), 0);
    for (size_t axis = 0; axis < inner.size(); ++axis) flat.add(node.as<prim::View>()->axes[axis], inner[axis]);
    return flat.strides;
  }

  // Axes that a reshape merges or splits move as one, to the place of the last of them. Returns the argument's order.
  Axes order_runs(const Node& node, Axes& order) const {
    const std::vector<int64_t> strides = strides_of(node.args[0]);
    const std::vector<std::pair<Axes, Axes>> runs = matching_runs(graph_[node.args[0]].shape, node.shape);
    std::vector<int64_t> run_strides(runs.size());
    for (size_t run = 0; run < runs.size(); ++run) {
      for (const size_t axis : runs[run].first)
        run_strides[run] = strides[axis] != 0 ? strides[axis] : run_strides[run];
    }
    Axes argument_order;
    order.clear();
    for (const auto& [sources, targets] : in_order(runs, sorted_by(axes_between(0, runs.size()), run_strides))) {
      argument_order.insert(argument_order.end(), sources.begin(), sources.end());
      order.insert(order.end(), targets.begin(), targets.end());
    }
    return argument_order;
  }

  // Each group of axes is walked in the order of the memory that it reads.
  Value product(NodeId id, const std::vector<Value>& args) {
    const Node& node = graph_[id];
    const size_t batch = node.as<prim::Contract>()->batch_axes;
    const size_t depth = node.as<prim::Contract>()->depth_axes;
    const size_t rows_end = args[0].rank() - depth;
    const size_t columns_end = args[1].rank() - depth;
    const std::vector<int64_t> a_strides = strides_of(node.args[0]);
    const Axes rows = sorted_by(axes_between(batch, rows_end), a_strides);
    const Axes depths = sorted_by(axes_between(rows_end, args[0].rank()), a_strides);
    Axes columns = axes_between(batch, columns_end);
    const bool is_adjoint = is_convolution(graph_, node) && depth == 1;  // It was built with the channels last.
    if (!is_adjoint) columns = sorted_by(columns, strides_of(node.args[1]));

    Axes a_order = axes_between(0, batch);
    Axes b_order = a_order;
    a_order.insert(a_order.end(), rows.begin(), rows.end());
    b_order.insert(b_order.end(), columns.begin(), columns.end());
    Axes order = a_order;
    for (const size_t axis : columns) order.push_back(axis - batch + rows_end);
    for (const size_t axis : depths) {
      a_order.push_back(axis);
      b_order.push_back(axis - rows_end + columns_end);
    }
    const Value result = restored(contract(permute(args[0], a_order), permute(args[1], b_order), batch, depth), order);
    // A filter's gradient is bound for the filter's own layout.
    if (depth >= 2 && !is_convolution(graph_, node)) return result;

    Layout& layout = layouts_[id] = {order, node.size()};
    if (!is_convolution(graph_, node)) return result;
    // The groups lie where they do in the image. Only the work after the product can store them so.
    std::ranges::copy(sorted_by(axes_between(0, rows_end), a_strides), layout.order.begin());
    if (batch == 0 || node.shape[0] == 1 || !feeds_product_[id]) return result;
    return restored(materialize(permute(result, layout.order)), layout.order);
  }

  const Graph& graph_;
  std::vector<bool> feeds_product_;
  std::vector<bool> is_stored_as_built_;  // Of a product whose op has materialised it, and so chosen its order.
  std::vector<Layout> layouts_;
};

}  // namespace

void choose_layouts(Program& program) {
  const Graph& built = program.graph;
  if (!any_node(built, [&](const Node& node) { return LayoutChooser::is_convolution(built, node); })) return;
  LayoutChooser chooser(built);
  program = simplify(rewrite(program, [&](Graph& graph, NodeId id, const std::vector<Value>& args) {
    return chooser.rebuild(graph, id, args);
  }));
}

}  // namespace gradc::compiler
