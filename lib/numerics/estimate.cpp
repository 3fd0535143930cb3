#include "numerics/estimate.h"

#include <atomic>
#include <cfloat>
#include <cmath>

#include "backends/reference/evaluate.h"
#include "backends/reference/scalar.h"
#include "graph/matmul_precision.h"
#include "numerics/compare.h"
#include "numerics/quantised_rows.h"
#include "support/overloaded.h"
#include "support/threads.h"

namespace gradc::numerics {
namespace {

using reference::Array;
using reference::Number;

template <class Element>
Array generate(const Shape& shape, const Element& element) {
  Array result = Array::unfilled(DType::F64, shape);
  for_ranges(result.size(), 4, [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) result[i].real = element(i);
  });
  return result;
}

struct Interval {
  double middle;
  double radius;

  bool holds_zero() const { return radius > 0 && std::abs(middle) <= radius; }
};

// For a function that is monotonic between its poles and jumps, and so goes furthest at the corners.
double reach_at_corners(Function function, Interval a, Interval b, Number result) {
  const bool divides = function == Function::Div || function == Function::Rem;
  if ((divides && b.holds_zero()) || (function == Function::Pow && a.middle <= a.radius && b.radius > 0)) {
    return kUnbounded;
  }
  double furthest = 0;
  const auto visit = [&](double x, double y) {
    const double moved = reference::apply(function, DType::F64, {.real = x}, {.real = y}).real;
    furthest = std::max(furthest, real_distance(moved, result.real));
    if (function == Function::Rem && std::trunc(x / y) != std::trunc(a.middle / b.middle)) furthest = kUnbounded;
  };
  for (const double x : {a.middle - a.radius, a.middle + a.radius}) {
    visit(x, b.middle - b.radius);
    if (b.radius > 0) visit(x, b.middle + b.radius);
  }
  if (function == Function::Pow && a.holds_zero()) visit(0, b.middle);
  return furthest;
}

// How far a function of floats can move from `result` while its operands stay in their intervals. A comparison that can
// change is unbounded.
[[gnu::always_inline]] inline double reach(Function function, Interval a, Interval b, Number result) {
  if (a.radius == 0 && b.radius == 0) return 0;
  if (a.radius == kUnbounded || b.radius == kUnbounded) return kUnbounded;
  if (std::isfinite(result.real)) {
    using enum Function;
    if (function == Neg || function == Abs || function == Sin || function == Cos) return a.radius;
    if (function == Add || function == Sub) return a.radius + b.radius;
    if (function == Mul) return std::abs(a.middle) * b.radius + (std::abs(b.middle) + b.radius) * a.radius;
  }
  if (is_comparison(function)) return std::abs(a.middle - b.middle) <= a.radius + b.radius ? kUnbounded : 0;
  return reach_at_corners(function, a, b, result);
}

// A stored tensor is exact, but for the subnormals that a device may read as zero.
Estimate of_stored(Array value) {
  if (!is_float(value.dtype()) || value.dtype() == DType::F16) return {std::move(value)};
  const double tiny = precision_of(value.dtype()).tiny;
  const auto flushed = [&](int64_t i) {
    const double size = std::abs(value[i].real);
    return size < tiny ? size : 0;
  };
  std::atomic<bool> any = false;
  for_ranges(value.size(), 1, [&](int64_t first, int64_t end) {
    bool found = false;  // With no branch, since the zeros after a ReLU would defeat prediction.
    for (int64_t i = first; i < end; ++i) found |= (std::abs(value[i].real) < tiny) & (value[i].real != 0);
    if (found) any = true;
  });
  return {value, any ? generate(value.shape(), flushed) : Array()};
}

// Until it is compiled, a number in a graph may have more digits than its dtype.
Estimate of_number(const Array& value) {
  if (!is_float(value.dtype()) || value.size() == 0) return {value};
  const double error = real_distance(Scalar::of_real(value[0].real).cast_to(value.dtype()).real, value[0].real);
  return error == 0 ? of_stored(value) : Estimate{value, generate(value.shape(), [&](int64_t) { return error; })};
}

Array bound_or_zeros(const Estimate& x) { return x.is_exact() ? Array(DType::F64, x.value.shape()) : x.bound; }

// Finds the bound of one node, whose value is known.
struct Bounder {
  const Graph& graph;
  NodeId id;
  const Node& node;
  const std::vector<Estimate>& args;
  const std::vector<Array>& values;
  const Array& value;
  bool half_products;
  std::vector<Overflow>& overflows;

  bool args_are_exact() const { return std::ranges::all_of(args, &Estimate::is_exact); }

  // The node's own primitive, or another of its shape, over f64s.
  Array applied(const std::vector<Array>& operands) const { return applied(node.primitive, operands); }
  Array applied(Primitive primitive, const std::vector<Array>& operands) const {
    return reference::evaluate_node({std::move(primitive), {}, DType::F64, node.shape}, operands);
  }

  // Adds the node's own rounding to the bound that `inherited` gives for each element.
  template <class Inherited>
  Array rounded(double ulps, const Inherited& inherited) const {
    const Precision precision = precision_of(node.dtype);
    std::atomic<int64_t> overflow = value.size();
    Array bound = generate(node.shape, [&](int64_t i) {
      const double size = std::abs(value[i].real);
      double error = inherited(i);
      if (!(error < kUnbounded)) return kUnbounded;
      if (!std::isfinite(size) || ulps == 0) return error;
      for (int64_t first = overflow; size > precision.largest && i < first;) overflow.compare_exchange_weak(first, i);
      if (size + error > 0) error += ulps * precision.epsilon * (size + error) + precision.tiny;
      return size + error > precision.largest ? kUnbounded : error;
    });
    if (overflow < value.size()) overflows.push_back({id, overflow, value[overflow].real});
    return bound;
  }

  Array summed(const Array& magnitude, const Estimate& inherited) const {
    const int64_t terms = terms_of(node, values[0].shape());
    const Precision precision = precision_of(node.dtype);
    return rounded(1, [&](int64_t i) {
      const double error = inherited.bound_at(i);
      if (!std::isfinite(value[i].real)) return error;
      const bool may_overflow = magnitude[i].real > precision.largest && std::abs(value[i].real) <= precision.largest;
      return may_overflow ? kUnbounded : error + precision.of_sum(terms, magnitude[i].real, value[i].real);
    });
  }

  // For a node that adds up elements of its first argument.
  Array linear() const {
    const auto over = [&](const Array& first) { return applied({first, values.back()}); };
    const Array inherited = args[0].is_exact() ? Array() : over(args[0].bound);
    return is_float(node.dtype) ? summed(over(magnitudes(args[0])), {value, inherited}) : inherited;
  }

  // For a node that only moves its arguments' elements, as `primitive` does their bounds.
  Array moved(const Primitive& primitive) const {
    if (args_are_exact()) return {};
    std::vector<Array> bounds;
    std::ranges::transform(args, std::back_inserter(bounds), bound_or_zeros);
    return applied(primitive, bounds);
  }

  template <OneOf<prim::Input, prim::Constant, prim::Iota> P>
  Array operator()(const P& /*leaf*/) const {
    return of_stored(value).bound;
  }
  template <OneOf<prim::Reshape, prim::Materialize, prim::Concat, prim::Decomposable, prim::Alias, prim::Carried,
                  prim::Captured, prim::Last, prim::Stack>
                P>
  Array operator()(const P& primitive) const {
    return moved(primitive);
  }
  template <OneOf<prim::CheckIndex, prim::Cancel> P>
  Array operator()(const P& /*check*/) const {
    return args[0].bound;
  }
  Array operator()(const prim::Fill& /*fill*/) const { return of_number(value).bound; }
  Array operator()(const prim::View& view) const { return moved(prim::View{view.axes, {}}); }
  Array operator()(const prim::Cumulative& totals) const {
    return totals.function == Function::Mul && is_float(node.dtype) ? multiplied() : counted(prim::Cumulative{});
  }
  template <OneOf<prim::Loop, prim::LoopEnd> P>
  Array operator()(const P& /*control*/) const {
    return {};
  }
  Array operator()(const prim::Element& /*element*/) const {
    return args[0].is_exact() ? Array() : applied({args[0].bound, values[1]});
  }
  Array operator()(const prim::Dequantise& /*blocks*/) const {
    if (!args[0].is_exact()) return generate(node.shape, [](int64_t) { return kUnbounded; });
    return is_narrow(node.dtype) ? rounded(1, [](int64_t) { return 0.0; }) : of_stored(value).bound;
  }
  Array operator()(const prim::UpdateSlice& /*update*/) const {
    using enum prim::UpdateSlice::Operand;
    if (args[kStart].bound_at(0) > 0) return generate(node.shape, [](int64_t) { return kUnbounded; });
    if (args_are_exact()) return {};
    return applied({bound_or_zeros(args[kUpdate]), bound_or_zeros(args[kBase]), values[kStart]});
  }
  Array operator()(const prim::Eliminate& how) const { return with_rounding(elimination_bound(how, args[0])); }
  Array operator()(const prim::Substitute& triangle) const {
    return with_rounding(substitution_bound(triangle, args[0], args[1], value));
  }
  // Its decomposition is made of products.
  Array operator()(const prim::Fourier& how) const {
    const DType operands = half_products && node.dtype == DType::F32 ? DType::F16 : node.dtype;
    return with_rounding(fourier_bound(how, args[0], node.shape, precision_of(operands)));
  }

  // For a sum, or any total of integers, whose bounds `by_adding` adds up.
  Array counted(const Primitive& by_adding) const {
    if (is_float(node.dtype)) return linear();
    return args[0].is_exact() ? Array() : applied(by_adding, {args[0].bound, values.back()});
  }

  Array operator()(const prim::Map& map) const {
    const Function function = map.function;
    const bool on_floats = is_float(values.back().dtype());
    if (args_are_exact() && (!on_floats || traits_of(function).ulps == 0)) return {};
    if (function == Function::Where) return selected();
    const Estimate& a = args.front();
    const Estimate& b = args.back();
    if (!on_floats) return generate(node.shape, [&](int64_t i) { return a.bound_at(i) + b.bound_at(i); });
    if (is_comparison(function) && node.args[0] == node.args[1]) {
      return generate(node.shape, [&](int64_t i) { return a.bound_at(i) == kUnbounded ? kUnbounded : 0; });
    }
    const auto inherited = [&](int64_t i) {
      const Interval second = args.size() > 1 ? Interval{b.value[i].real, b.bound_at(i)} : Interval{0, 0};
      return reach(function, {a.value[i].real, a.bound_at(i)}, second, value[i]);
    };
    if (is_comparison(function)) return generate(node.shape, inherited);
    const Array bound = rounded(traits_of(function).ulps, inherited);
    if (function == Function::Add || function == Function::Sub) narrow_absorbed(bound);
    return bound;
  }

  // A sum in which an exact term absorbs the other, as a mask does a score, is that term on every device.
  void narrow_absorbed(const Array& bound) const {
    if (node.dtype != DType::F32) return;
    const auto narrow = [&](int64_t i) {
      const bool first_is_larger = std::abs(values[0][i].real) > std::abs(values[1][i].real);
      const Estimate& large = args[first_is_larger ? 0 : 1];
      const Estimate& small = args[first_is_larger ? 1 : 0];
      const double size = std::abs(large.value[i].real);
      if (large.bound_at(i) == 0 && size <= FLT_MAX &&
          std::abs(small.value[i].real) + small.bound_at(i) < size * 0x1p-25) {
        bound[i].real = std::abs(std::abs(value[i].real) - size);
      }
    };
    for_ranges(bound.size(), 2, [&](int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) narrow(i);
    });
  }

  Array selected() const {
    return generate(node.shape, [&](int64_t i) {
      if (args[0].bound_at(i) == 0) return args[values[0][i].integer != 0 ? 1 : 2].bound_at(i);
      const Number a = values[1][i];
      const Number b = values[2][i];
      const double apart =
          is_float(node.dtype) ? real_distance(a.real, b.real) : (a.integer == b.integer ? 0 : kUnbounded);
      return apart + std::max(args[1].bound_at(i), args[2].bound_at(i));
    });
  }

  Array operator()(const prim::Convert& conversion) const {
    const Estimate& x = args[0];
    const DType from = x.value.dtype();
    if (!is_float(node.dtype) && !is_float(from)) return x.bound;
    if (!is_float(from)) {
      const double most = from == DType::Bool ? 1 : kUnbounded;
      return rounded(from == DType::Bool ? 0 : 1, [&](int64_t i) { return std::min(x.bound_at(i), most); });
    }
    if (is_float(node.dtype) && size_of(node.dtype) > size_of(from)) return x.bound;
    if (is_float(node.dtype) && !conversion.rounds) return rounded(1, [&](int64_t i) { return x.bound_at(i); });
    // A device has rounded already where the reference has not.
    if (from == node.dtype && !is_narrow(from)) return rounded(1, [&](int64_t i) { return x.bound_at(i); });
    if (x.is_exact()) return of_stored(value).bound;
    return generate(node.shape, [&](int64_t i) {
      const double radius = x.bound_at(i);
      if (radius == 0 || radius == kUnbounded) return radius;
      const auto at = [&](double end) { return reference::convert({.real = end}, from, node.dtype, true); };
      const Number low = at(x.value[i].real - radius);
      const Number high = at(x.value[i].real + radius);
      if (is_float(node.dtype))
        return std::max(real_distance(low.real, value[i].real), real_distance(high.real, value[i].real));
      const bool may_be_zero = node.dtype == DType::Bool && std::abs(x.value[i].real) <= radius;
      return low.integer == high.integer && !may_be_zero ? 0 : kUnbounded;
    });
  }

  Array operator()(const prim::Reduce& reduction) const {
    const Estimate& x = args[0];
    if (!is_float(node.dtype)) {
      return x.is_exact() ? Array() : applied(prim::Reduce{Function::Add, reduction.axes}, {x.bound});
    }
    if (reduction.function == Function::Add) return linear();
    return reduction.function == Function::Mul ? multiplied() : extreme();
  }

  // For a node that takes the largest or the smallest of some elements of its first argument.
  Array extreme() const {
    const Estimate& x = args[0];
    if (x.is_exact()) return {};
    const auto end = [&](double side) {
      const Array moved = generate(x.value.shape(), [&](int64_t i) {
        return x.bound[i].real == kUnbounded ? NAN : x.value[i].real + side * x.bound[i].real;
      });
      return applied({moved, values.back()});
    };
    const Array low = end(-1);
    const Array high = end(1);
    return generate(node.shape, [&](int64_t i) {
      if (std::isnan(low[i].real)) return kUnbounded;
      return std::max(real_distance(low[i].real, value[i].real), real_distance(high[i].real, value[i].real));
    });
  }

  // In some order of the factors, a partial product may leave the range that the whole is in.
  Array multiplied() const {
    const Precision precision = precision_of(node.dtype);
    const Array factors = magnitudes(args[0]);
    const Array most = applied({factors, values.back()});
    const Array peak =
        applied({generate(factors.shape(), [&](int64_t i) { return std::max(factors[i].real, 1.0); }), values.back()});
    return rounded(static_cast<double>(terms_of(node, factors.shape())), [&](int64_t i) {
      const double size = std::abs(value[i].real);
      if (peak[i].real > precision.largest && size <= precision.largest) return kUnbounded;
      return real_distance(most[i].real, size) + precision.tiny * peak[i].real;
    });
  }

  Array operator()(const prim::Gather& /*gather*/) const {
    if (args_are_exact()) return {};
    const Estimate moved{value, args[0].is_exact() ? Array() : applied({args[0].bound, values[1]})};
    return generate(node.shape, [&](int64_t i) { return moved.bound_at(i) + args[1].bound_at(i); });
  }

  Array operator()(const prim::Scatter& scatter) const {
    for (int64_t i = 0; i < args[1].bound.size(); ++i) {
      if (args[1].bound[i].real > 0) return generate(node.shape, [](int64_t) { return kUnbounded; });
    }
    if (scatter.function == Function::Add || !is_float(node.dtype)) return counted(prim::Scatter{});
    return scatter.function == Function::Mul ? multiplied() : extreme();
  }

  Array operator()(const prim::Top& top) const {
    return args[0].is_exact() ? Array() : top_bound(top, args[0], node.shape);
  }

  Estimate as_operand(const Estimate& x) const {
    if (!half_products || x.value.dtype() != DType::F32) return x;
    const Precision half = precision_of(DType::F16);
    return {x.value, generate(x.value.shape(), [&](int64_t i) {
              const double size = std::abs(x.value[i].real) + x.bound_at(i);
              return size > half.largest ? kUnbounded : x.bound_at(i) + size * half.epsilon + half.tiny;
            })};
  }

  // The bound that a product inherits from its operands.
  Estimate inherited_from(const Estimate& a, const Array& left, const Estimate& b, const Array& right) const {
    const Estimate from_a{value, a.is_exact() ? Array() : applied({a.bound, right})};
    if (b.is_exact()) return from_a;
    const Array from_b = applied({left, b.bound});
    return {value, generate(node.shape, [&](int64_t i) { return from_a.bound_at(i) + from_b[i].real; })};
  }

  Array operator()(const prim::Contract& product) const {
    if (!is_float(node.dtype) && args_are_exact()) return {};
    const Estimate a = as_operand(args[0]);
    const Estimate b = as_operand(args[1]);
    const Array left = magnitudes(a);
    const Array right = magnitudes(b);
    const Estimate inherited = inherited_from(a, left, b, right);
    if (!is_float(node.dtype)) return inherited.bound;
    Array plain = summed(applied({left, right}), inherited);
    const auto partner = product.may_quantise ? partner_of_quantised(graph, node) : std::nullopt;
    if (!partner) return plain;
    const Array coarse = quantised_product(*partner);
    return generate(node.shape, [&](int64_t i) { return std::max(plain[i].real, coarse[i].real); });
  }

  // How far off the product is with one operand quantised, and how much further its sums may round.
  Array quantised_product(size_t partner) const {
    std::vector<Estimate> operands = args;
    operands[partner] = quantised(args[partner]);
    std::vector<Array> sizes = {magnitudes(operands[0]), magnitudes(operands[1])};
    const Estimate inherited = inherited_from(operands[0], sizes[0], operands[1], sizes[1]);
    const Array moved = applied({operands[0].value, operands[1].value});
    // A block's scale and its minimum are applied apart, so a small weight rounds as much as its large neighbours.
    sizes[1 - partner] = peaks_of_groups(sizes[1 - partner]);
    return summed(applied(sizes), {value, generate(node.shape, [&](int64_t i) {
                                     return real_distance(moved[i].real, value[i].real) + inherited.bound_at(i);
                                   })});
  }

  // Only a kernel's own check meets these, so their arguments are stored tensors.
  Array operator()(const prim::Attention& how) const { return with_rounding(attention_bound(how, values, value)); }
  Array operator()(const prim::AttentionBack& back) const {
    return with_rounding(attention_back_bound(back.forward, values));
  }
  Array operator()(const prim::Result& result) const {
    const Array& bound = args[0].bound.further_results.at(result.index - 1);
    return is_float(node.dtype) ? with_rounding(bound) : bound;
  }

  Array with_rounding(const Array& inherited) const {
    Array bound = rounded(1, [&](int64_t i) { return inherited[i].real; });
    bound.further_results = inherited.further_results;
    return bound;
  }
};

}  // namespace

Array magnitudes(const Estimate& x) {
  const bool floats = is_float(x.value.dtype());
  return generate(x.value.shape(), [&](int64_t i) {
    return std::abs(floats ? x.value[i].real : static_cast<double>(x.value[i].integer)) + x.bound_at(i);
  });
}

Precision precision_of(DType dtype) {
  switch (dtype) {
    // The reference rounds to f64 too, so its error counts along with the device's.
    case DType::F64: return {4 * DBL_EPSILON, DBL_MIN, DBL_MAX};
    case DType::F16: return {0x1p-10, 0x1p-24, 65504};
    case DType::BF16: return {0x1p-7, FLT_MIN, 0x1.fep127};
    default: return {FLT_EPSILON, FLT_MIN, FLT_MAX};
  }
}

// Each addition is off by a part of its partial sum. Those wander by the root of the count where signs are mixed, and
// climb evenly to the total where they are not.
double Precision::of_sum(int64_t terms, double magnitude, double total) const {
  if (magnitude == 0) return 0;
  const auto count = static_cast<double>(terms);
  const double likely = (2 * std::sqrt(count) + 2) * magnitude + count / 2 * std::abs(total);
  return epsilon * std::min(count * magnitude, likely) + count * tiny;
}

Estimates estimate(const Graph& graph, const std::vector<NodeId>& wanted, const reference::Given& given,
                   bool half_products, const std::function<void(NodeId, Estimate&)>& revise) {
  Estimates result;
  const auto stored = [&](NodeId id) {
    std::optional<Array> value = given(id);
    return value ? std::optional(of_stored(std::move(*value))) : std::nullopt;
  };
  result.values =
      reference::evaluate_each<Estimate>(graph, wanted, stored, [&](NodeId id, const std::vector<Estimate>& args) {
        std::vector<Array> values;
        std::ranges::transform(args, std::back_inserter(values), &Estimate::value);
        const Node& node = graph[id];
        const Array value = reference::evaluate_node(node, values);
        const Bounder bounder{graph, id, node, args, values, value, half_products, result.overflows};
        Estimate bounded{value, std::visit(bounder, node.primitive)};
        if (revise && !args.empty()) revise(id, bounded);
        return bounded;
      });
  return result;
}

}  // namespace gradc::numerics
