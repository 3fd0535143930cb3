#include "compiler/passes.h"

#include <algorithm>

#include "compiler/rewrite.h"
#include "graph/views.h"

namespace gradc::compiler {
namespace {

// A mantissa is below 2, so a group's product is finite, and the sum of its exponents is exact as a float.
constexpr int64_t kFactorsInGroup = 128;

// The groups that a row is cut into. Padding costs a guard, so a few more are taken if that avoids it.
int64_t count_groups(int64_t length) {
  const int64_t fewest = ceil_div(length, kFactorsInGroup);
  for (int64_t groups = fewest; groups < 2 * fewest; ++groups) {
    if (length % groups == 0) return groups;
  }
  return fewest;
}

// [rows, length] -> [rows, groups]
Value reduce_groups(Function function, Value x) {
  const int64_t groups = count_groups(x.dim(1));
  const int64_t each = ceil_div(x.dim(1), groups);
  const Value padded = pad(x, {{0, groups * each - x.dim(1)}}, identity_of(function, x.dtype()));
  return squeeze(reduce(function, reshape(padded, {x.dim(0), groups, each}), {2}), {2});
}

Value scaled_product(Value x, const Axes& axes) {
  Axes order = all_axes(x);
  std::stable_partition(order.begin(), order.end(),
                        [&](size_t axis) { return !std::ranges::binary_search(axes, axis); });
  const int64_t length = count_along(x, axes);
  const DType counter = length < INT32_MAX / 2048 ? DType::I32 : DType::I64;
  Value product = reshape(permute(x, order), {x.size() / length, length});
  Value own_power = apply(Function::Exponent, {product});
  Value power = own_power;
  while (product.dim(1) > 1) {
    product = reduce_groups(Function::Mul, apply(Function::Ldexp, {product, -own_power}));
    own_power = apply(Function::Exponent, {product});
    // Storing this joins both reductions in one kernel.
    power = materialize(cast(reduce_groups(Function::Add, power), counter) + cast(own_power, counter));
  }
  return apply(Function::Ldexp, {product, cast(power - cast(own_power, counter), product.dtype())});
}

}  // namespace

bool is_prod_kept_in_range(const Graph& graph, const Node& node, const Target& target) {
  const auto* reduction = node.as<prim::Reduce>();
  return reduction != nullptr && reduction->function == Function::Mul && node.dtype == DType::F32 &&
         graph[node.args[0]].size() / std::max<int64_t>(node.size(), 1) <= target.longest_prod_in_range;
}

void scale_prod(Program& program, const Target& target) {
  // Two factors have no partial product.
  const auto may_leave_range = [&](const Node& node) {
    const auto* reduction = node.as<prim::Reduce>();
    return reduction != nullptr && reduction->function == Function::Mul && is_float(node.dtype) &&
           program.graph[node.args[0]].size() > 2 * node.size() && !is_prod_kept_in_range(program.graph, node, target);
  };
  if (!any_node(program.graph, may_leave_range)) return;
  program = simplify(rewrite(program, [&](Graph& graph, NodeId id, const std::vector<Value>& args) {
    const Node& node = program.graph[id];
    if (!may_leave_range(node)) return rebuild(graph, node, args);
    return reshape(scaled_product(args[0], node.as<prim::Reduce>()->axes), node.shape);
  }));
}

}  // namespace gradc::compiler
