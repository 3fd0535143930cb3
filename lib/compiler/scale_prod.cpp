#include "compiler/passes.h"

#include <algorithm>
#include <cmath>

#include "compiler/rewrite.h"
#include "graph/views.h"

namespace gradc::compiler {
namespace {

// A mantissa is within one unit of 1, so that a group's product is within 2^100 in f32, and 2^800 in f64.
constexpr int64_t kFactorsInGroup = 20;
constexpr int bits_in_unit(DType dtype) { return dtype == DType::F64 ? 40 : 5; }

// mantissa * 2^(units * bits_in_unit)
struct ScaledValue {
  Value mantissa;
  Value units;

  double power(int step) const { return std::ldexp(1.0, step * bits_in_unit(mantissa.dtype())); }

  // Moves `step` units out of the mantissa where `down` holds, and into it where `up` does.
  void shift(int step, Value down, Value up) {
    mantissa = mantissa * where(down, 1 / power(step), where(up, number_like(mantissa, power(step)), 1));
    units = units + where(down, step, where(up, number_like(units, -step), 0));
  }

  // The steps reach the smallest subnormal.
  void normalise() {
    for (const int step : {16, 8, 4, 2, 1}) {
      const Value size = abs(mantissa);
      shift(step, size >= power(step), size <= 1 / power(step));
    }
  }

  // The steps take any group's product past both ends of the range. All go one way, so none overflows too soon.
  Value unscaled() {
    for (const int step : {24, 16, 8, 4, 2, 1}) shift(step, units <= -step, units >= step);
    return mantissa;
  }
};

// [rows, length] -> [rows, groups]. Neighbours go to different groups, so that they are read side by side.
Value reduce_groups(Function function, Value x) {
  const int64_t fewest = ceil_div(x.dim(1), kFactorsInGroup);
  int64_t groups = fewest;
  while (groups < 2 * fewest && x.dim(1) % groups != 0) ++groups;  // Padding costs a guard.
  if (x.dim(1) % groups != 0) groups = fewest;
  const int64_t each = ceil_div(x.dim(1), groups);
  const Value padded = pad(x, {{0, groups * each - x.dim(1)}}, identity_of(function, x.dtype()));
  return squeeze(reduce(function, reshape(padded, {x.dim(0), each, groups}), {1}), {1});
}

Value scaled_product(Value x, const Axes& axes) {
  Axes order = all_axes(x);
  std::stable_partition(order.begin(), order.end(),
                        [&](size_t axis) { return !std::ranges::binary_search(axes, axis); });
  const int64_t length = count_along(x, axes);
  const Shape rows = {x.size() / length, length};
  const DType counter = length < INT32_MAX / 64 ? DType::I32 : DType::I64;
  ScaledValue product{reshape(permute(x, order), rows), fill(x.graph(), counter, rows, {})};
  while (product.mantissa.dim(1) > 1) {
    product.normalise();
    product = {reduce_groups(Function::Mul, product.mantissa), reduce_groups(Function::Add, product.units)};
  }
  return product.unscaled();
}

}  // namespace

void scale_prod(Program& program) {
  // Two factors have no partial product.
  const auto may_leave_range = [&](const Node& node) {
    const auto* reduction = node.as<prim::Reduce>();
    return reduction != nullptr && reduction->function == Function::Mul && is_float(node.dtype) &&
           program.graph[node.args[0]].size() > 2 * node.size();
  };
  if (!any_node(program.graph, may_leave_range)) return;
  program = simplify(rewrite(program, [&](Graph& graph, NodeId id, const std::vector<Value>& args) {
    const Node& node = program.graph[id];
    if (!may_leave_range(node)) return rebuild(graph, node, args);
    return reshape(scaled_product(args[0], node.as<prim::Reduce>()->axes), node.shape);
  }));
}

}  // namespace gradc::compiler
