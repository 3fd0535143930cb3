// The gradient of a value that every pass reads is a sum over the passes. A product for each pass would be thin, and a
// scatter would write a whole table each time. So their operands are stacked, and one kernel after the loop does it
// all:
//
//   sum over passes of contract(a, b)   ->   contract(stack(a), stack(b)), with the passes as a further axis of depth
#include <algorithm>

#include "autodiff/rules.h"
#include "graph/loops.h"
#include "graph/views.h"

namespace gradc::autodiff {
namespace {

using Deferred = std::function<Value()>;

constexpr int kDeepestSum = 16;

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

Value summed_product(const LoopBuilder& loop, Value product) {
  const auto [batch, depth, may_quantise] = *product.node().as<prim::Contract>();
  const auto operand = [&, depth = depth](Value x) { return move_axis(stacked(loop, x), 0, x.rank() - depth); };
  return contract(operand(product.arg(0)), operand(product.arg(1)), batch, depth + 1);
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
  explicit PassSum(LoopBuilder& loop) : loop_(loop) {}

  Deferred of(Value term, int depth) const {
    const LoopBuilder& loop = loop_;
    const Node& node = term.node();
    if (!is_worth_moving(term, depth)) return accumulated(term);
    if (node.is<prim::Contract>()) return [&loop, term] { return summed_product(loop, term); };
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
};

}  // namespace

std::function<Value()> sum_over_passes(LoopBuilder& loop, Value term) {
  if (loop.settings().steps == 1) return [&loop, term] { return squeeze(loop.stack(term), {0}); };
  return PassSum(loop).of(term, 0);
}

}  // namespace gradc::autodiff
