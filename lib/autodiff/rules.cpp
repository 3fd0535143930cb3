#include "autodiff/rules.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/views.h"
#include "support/error.h"
#include "support/overloaded.h"

namespace gradc::autodiff {
namespace {

using Gradients = std::vector<Value>;

Gradients map_rule(Function function, const GradientRequest& request) {
  const Value g = request.gradient;
  const Value y = request.output;
  const Value a = request.inputs.front();
  const Value b = request.inputs.back();
  switch (function) {
    case Function::Neg: return {-g};
    case Function::Abs: return {g * sign(a)};
    case Function::Sqrt: return {g / (2 * y)};
    case Function::Rsqrt: return {-0.5 * g * (y * y * y)};
    case Function::Exp: return {g * y};
    case Function::Log: return {g / a};
    case Function::Expm1: return {g * (y + 1)};
    case Function::Log1p: return {g / (a + 1)};
    case Function::Sin: return {g * cos(a)};
    case Function::Cos: return {g * -sin(a)};
    case Function::Tanh: return {g * (1 - y * y)};
    case Function::Sigmoid: return {g * (1 - y) * y};
    case Function::Erf: return {g * (2 * std::numbers::inv_sqrtpi * exp(-(a * a)))};
    case Function::Ldexp: return {apply(Function::Ldexp, {g, b}), {}};
    case Function::Add: return {g, g};
    case Function::Sub: return {g, -g};
    case Function::Mul: return {g * b, g * a};
    case Function::Div: return {g / b, -g * (y / b)};
    case Function::Rem: return {g, -g * apply(Function::Round, {(a - y) / b})};
    case Function::Pow:
      return {where(equal(b, 0), 0, g * (b * pow(a, b - 1))), g * where(equal(a, 0) & (b >= 0), 0, y * log(a))};
    case Function::Max:
    case Function::Min: {
      const Value share = where(equal(a, b), g * 0.5, g);
      const bool is_max = function == Function::Max;
      return {where(is_max ? a < b : a > b, 0, share), where(is_max ? a > b : a < b, 0, share)};
    }
    case Function::Where: return {{}, where(a, g, 0), where(a, 0, g)};
    // Steps are flat wherever they have a slope, and the rest give no float.
    case Function::Sign:
    case Function::Floor:
    case Function::Ceil:
    case Function::Round:
    case Function::Exponent:
    case Function::Not:
    case Function::And:
    case Function::Or:
    case Function::Xor:
    case Function::Eq:
    case Function::Ne:
    case Function::Lt:
    case Function::Le:
    case Function::Hash: break;
  }
  return {};
}

// The product of all the other elements, without dividing by a zero, an infinity or a NaN.
Value product_of_others(Value x, const Axes& axes) {
  const auto count_others = [&](Value is_one) { return sum(is_one, axes) - is_one; };
  const Value is_zero = equal(x, 0);
  const Value is_infinite = equal(abs(x), INFINITY);
  const Value ordinary = where(is_zero | is_nan(x), 1, where(is_infinite, sign(x), x));
  const Value rest = reduce(Function::Mul, ordinary, axes) / ordinary;
  const Value other_zeros = count_others(is_zero);
  // With one other zero, the factor is that element and not the number 0, so that it keeps its own slope.
  const Value zeros = where(is_zero, x, 0);
  const Value zero = where(equal(other_zeros, 1), sum(zeros, axes) - zeros, 0);
  // A zero wins over a rest that has overflowed.
  const Value finite = where(equal(other_zeros, 0), rest, where(equal(abs(rest), INFINITY), 0, rest) * zero);
  const Value unbounded = where(count_others(is_infinite) > 0, number_like(x, INFINITY), 1);
  return finite * where(count_others(is_nan(x)) > 0, NAN, unbounded);
}

// Reorders [first..., second..., third...] as [first..., third..., second...].
Value swap_groups(Value x, size_t first_axes, size_t second_axes) {
  Axes order = all_axes(x);
  const auto second = order.begin() + static_cast<ptrdiff_t>(first_axes);
  std::rotate(second, second + static_cast<ptrdiff_t>(second_axes), order.end());
  return permute(x, order);
}

struct Rules {
  const GradientRequest& request;
  Value g = request.gradient;
  Value x = request.inputs[0];

  Gradients operator()(const prim::Map& map) const { return map_rule(map.function, request); }
  Gradients operator()(const prim::Convert& /*convert*/) const { return {g}; }
  Gradients operator()(const prim::Materialize& /*materialize*/) const { return {g}; }
  Gradients operator()(const prim::Decomposable& /*fused*/) const { return {g}; }
  Gradients operator()(const prim::Alias& alias) const { return alias.rule ? (*alias.rule)(request) : Gradients{g}; }
  Gradients operator()(const prim::Reshape& /*reshape*/) const { return {reshape(g, x.shape())}; }
  Gradients operator()(const prim::View& view) const { return {view_adjoint(g, view.axes, x.shape())}; }
  Gradients operator()(const prim::Captured& /*captured*/) const { return {g}; }
  Gradients operator()(const prim::Cumulative& totals) const {
    ensure(totals.function == Function::Add, "an op that takes running products states its gradient");
    return {flip(cumsum(flip(g, 1), 1), 1)};
  }
  Gradients operator()(const prim::Gather& /*gather*/) const {
    return {scatter_add(g, request.inputs[1], 1, x.dim(1))};
  }
  Gradients operator()(const prim::Scatter& scatter) const {
    ensure(scatter.function == Function::Add, "an op that scatters by another function than Add states its gradient");
    return {gather(g, request.inputs[1], 1)};
  }

  Gradients operator()(const prim::UpdateSlice& update) const {
    const Value start = request.inputs[prim::UpdateSlice::kStart];
    const Value places = broadcast(start + convert(positions_along(x, update.axis), DType::I64), x.shape());
    return {gather(g, places, update.axis),
            with_slice(g, fill(g.graph(), g.dtype(), x.shape(), {}), start, update.axis)};
  }

  Gradients operator()(const prim::Reduce& reduction) const {
    if (reduction.function == Function::Add) return {broadcast(g, x.shape())};
    if (reduction.function == Function::Mul) return {g * product_of_others(x, reduction.axes)};
    const Value ties = convert(equal(x, request.output), x.dtype());
    return {g / sum(ties, reduction.axes) * ties};
  }

  Gradients operator()(const prim::Contract& product) const {
    const Value a = request.inputs[0];
    const Value b = request.inputs[1];
    const size_t batch = product.batch_axes;
    const size_t rows = a.rank() - batch - product.depth_axes;
    const size_t columns = b.rank() - batch - product.depth_axes;
    const Value operand = convert(g, a.dtype());
    return {contract(operand, swap_groups(b, batch, columns), batch, columns),
            contract(swap_groups(operand, batch, rows), swap_groups(a, batch, rows), batch, rows)};
  }

  Gradients operator()(const prim::Concat& concat) const {
    Gradients parts;
    int64_t start = 0;
    for (const Value part : request.inputs) {
      parts.push_back(slice(g, concat.axis, start, part.shape()[concat.axis]));
      start += part.shape()[concat.axis];
    }
    return parts;
  }

  // No gradient comes to these. They have no arguments, or take or give integers, or the op that builds them states a
  // rule. A loop is differentiated as a whole.
  template <class P>
  requires LoweredByLoop<P> || OneOf<P, prim::Input, prim::Constant, prim::Fill, prim::Iota, prim::CheckIndex,
                                     prim::Cancel, prim::Top, prim::Dequantise, prim::Eliminate, prim::Substitute,
                                     prim::Fourier, prim::Attention, prim::AttentionBack, prim::Result>
      Gradients operator()(const P& /*primitive*/) const {
    fail_system("internal error: {} has no gradient rule", P::kTraits.name);
  }
};

}  // namespace

std::vector<Value> input_gradients(const GradientRequest& request) {
  return std::visit(Rules{request}, request.output.node().primitive);
}

}  // namespace gradc::autodiff
