// The gradient of a value that every pass reads is a sum over the passes. A product for each pass would be thin, and a
// scatter would write a whole table each time. So their operands are stacked, and one kernel after the loop does it
// all:
//
//   sum over passes of contract(a, b)   ->   contract(stack(a), stack(b)), with the passes as a further axis of depth
//
// That needs both stacks whole. So a long, wide scan has a product for each piece of its passes, and the compiler can
// keep one piece at a time. It does so with or without a budget, since the order of the sum decides its bits.
#include <algorithm>

#include "autodiff/rules.h"
#include "autodiff/scan_pieces.h"
#include "graph/loops.h"
#include "graph/views.h"

namespace gradc::autodiff {
namespace {

using Deferred = std::function<Value()>;

constexpr int kDeepestSum = 16;
// With fewer passes, a piece's product would be thin. With fewer elements in a pass, the stacks hardly matter.
constexpr int64_t kFewestPassesInPieces = 256;
constexpr int64_t kFewestElementsInPieces = 2048;

Shape with_passes(Shape shape, int64_t steps) {
  shape.insert(shape.begin(), steps);
  return shape;
}

// `x` in each pass, with its views taken after stacking, so that no window or broadcast is written out.
Value stacked(const LoopBuilder& loop, Value x) {
  const Node& node = x.node();
  const int64_t steps = loop.settings().steps;
  if (const auto* element = node.as<prim::Element>(); element != nullptr && node.args[1] == loop.header().id())
    return element->reversed ? x.arg(0) : flip(x.arg(0), 0);
  if (node.is<prim::Alias>() && node.args.size() == 1) return stacked(loop, x.arg(0));
  if (node.is<prim::Reshape>()) return reshape(stacked(loop, x.arg(0)), with_passes(node.shape, steps));
  const auto* moved = node.as<prim::View>();
  if (moved == nullptr) return loop.stack(x, true);
  std::vector<Affine> axes = {Affine::along(x.rank() + 1, 0)};
  for (Affine index : moved->axes) {
    index.strides.insert(index.strides.begin(), 0);
    axes.push_back(std::move(index));
  }
  return view(stacked(loop, x.arg(0)), with_passes(node.shape, steps), axes, moved->fill);
}

bool sums_in_pieces(const LoopBuilder& loop, Value product, int64_t stacked_anyway) {
  const Graph& graph = product.graph();
  int64_t elements = 0;
  for (const NodeId operand : product.node().args) elements += graph[beneath_views(graph, operand)].size();
  return loop.outer() == nullptr && loop.settings().steps >= kFewestPassesInPieces &&
         elements >= kFewestElementsInPieces && elements > 2 * stacked_anyway;
}

Value summed_product(const LoopBuilder& loop, Value product, int64_t stacked_anyway) {
  const prim::Contract how = *product.node().as<prim::Contract>();
  const auto summed = [&](Value a, Value b) {
    const auto operand = [&](Value all) { return move_axis(all, 0, all.rank() - 1 - how.depth_axes); };
    const Value first = operand(a);
    return contract(first, operand(b), how.batch_axes, how.depth_axes + 1);
  };
  const Value a = stacked(loop, product.arg(0));
  const Value b = stacked(loop, product.arg(1));
  if (!sums_in_pieces(loop, product, stacked_anyway)) return summed(a, b);
  // The loop makes the last rows first.
  const std::vector<int64_t> bounds = piece_bounds(loop.settings().steps);
  Value total;
  for (size_t piece = bounds.size() - 1; piece-- > 0;) {
    const Value rows_of_a = slice(a, 0, bounds[piece], bounds[piece + 1] - bounds[piece]);
    const Value term = summed(rows_of_a, slice(b, 0, bounds[piece], rows_of_a.dim(0)));
    total = total ? total + term : term;
  }
  return total;
}

Value summed_scatter(const LoopBuilder& loop, Value scatter) {
  const auto operand = [&](Value x) {
    const Value all = move_axis(stacked(loop, x), 0, 1);
    return reshape(all, {x.dim(0), all.dim(1) * x.dim(1), x.dim(2)});
  };
  return scatter_add(operand(scatter.arg(0)), operand(scatter.arg(1)), 1, scatter.dim(1));
}

class PassSum {
 public:
  PassSum(LoopBuilder& loop, int64_t stacked_anyway) : loop_(loop), stacked_anyway_(stacked_anyway) {}

  Deferred of(Value term, int depth) const {
    const LoopBuilder& loop = loop_;
    const Node& node = term.node();
    if (!is_worth_moving(term, depth)) return accumulated(term);
    if (node.is<prim::Contract>())
      return [&loop, term, anyway = stacked_anyway_] { return summed_product(loop, term, anyway); };
    if (node.is<prim::Scatter>()) return [&loop, term] { return summed_scatter(loop, term); };
    std::vector<Deferred> args;
    for (size_t i = 0; i < linear_args(node); ++i) args.push_back(of(term.arg(i), depth + 1));
    return [term, args] {
      if (term.node().is<prim::Captured>()) return args[0]();
      std::vector<NodeId> totals;
      for (const Deferred& arg : args) totals.push_back(arg().id());
      return Value(term.graph(), term.graph().add_copy(term.node(), totals));
    };
  }

 private:
  // How many arguments the node is a linear function of, or 0 if it is not one.
  static size_t linear_args(const Node& node) {
    if (const auto* map = node.as<prim::Map>()) return map->function == Function::Add ? 2 : 0;
    if (const auto* moved = node.as<prim::View>()) return moved->fill.real == 0 ? 1 : 0;
    return node.is<prim::Reshape>() || node.is<prim::Captured>() ? 1 : 0;
  }

  bool is_worth_moving(Value term, int depth) const {
    const Node& node = term.node();
    if (term.id() < loop_.header().id() || depth == kDeepestSum) return false;
    // After a loop that stops early, the product would still be as deep as all its steps.
    if (node.is<prim::Contract>()) return !loop_.settings().is_counted;
    if (const auto* scatter = node.as<prim::Scatter>())
      return scatter->function == Function::Add && term.arg(0).size() < term.size();
    for (size_t i = 0; i < linear_args(node); ++i) {
      if (is_worth_moving(term.arg(i), depth + 1)) return true;
    }
    return false;
  }

  Deferred accumulated(Value term) const {
    const Value total = loop_.carry(zeros_like(term));
    loop_.set_next(total, total + term);
    return [&loop = loop_, total] { return loop.last(total); };
  }

  LoopBuilder& loop_;
  int64_t stacked_anyway_;
};

}  // namespace

std::function<Value()> sum_over_passes(LoopBuilder& loop, Value term, int64_t stacked_anyway) {
  if (loop.settings().steps == 1) return [&loop, term] { return squeeze(loop.stack(term), {0}); };
  return PassSum(loop, stacked_anyway).of(term, 0);
}

}  // namespace gradc::autodiff
