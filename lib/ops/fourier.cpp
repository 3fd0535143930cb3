// A length with a large prime factor becomes a convolution of a length that has none (Bluestein).
#include "ops/fourier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <vector>

#include "ops/families.h"
#include "ops/fourier_products.h"
#include "ops/limits.h"
#include "ops/op_call.h"
#include "ops/shapes.h"
#include "support/error.h"
#include "support/roots_of_unity.h"

namespace gradc {
namespace {

// `a` is [outer, samples, inner, parts], and `b` is complex. The other part of each number is read from a shifted copy
// of `a`, since loads that are contiguous are far faster than those that turn each pair round.
Value complex_product(Value a, Value b) {
  if (a.dim(3) == 1) return a * b;
  const Value real = slice(b, b.rank() - 1, 0, 1);
  const Value imaginary = slice(b, b.rank() - 1, 1, 1);
  const auto pairs = [&](Value first, Value second) { return concat({first, second}, b.rank() - 1); };
  const Value lines = reshape(a, {a.dim(0), a.dim(1) * a.dim(2) * 2});
  const auto shifted = [&](int64_t by) { return reshape(slice(lines, 1, by, lines.dim(1)), a.shape()); };
  const Value is_real = complex_table(a, {a.dim(1), 1}, [](int64_t) { return std::complex(1.0, 0.0); });
  return a * pairs(real, real) + where(is_real > 0, shifted(1), shifted(-1)) * pairs(-imaginary, imaginary);
}

// Here and below, x is [outer, samples, inner, parts].
Value transform_directly(Value x, const Fourier& how) {
  return make_node(prim::Fourier{how.length, how.is_inverse, how.scale, fourier_by_products}, {x}, x.dtype(),
                   {x.dim(0), how.results, x.dim(2), how.parts});
}

// Since 2 j k = j^2 + k^2 - (k - j)^2, the transform is a convolution between two products with a chirp.
Value transform_by_convolution(Value x, const Fourier& how) {
  const int64_t reach = x.dim(1) + how.results - 1;
  const auto eighth = std::max<int64_t>(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(reach))) / 8, 1);
  const int64_t length = ceil_div(reach, eighth) * eighth;
  const auto chirp = [&](int64_t j) { return root_of_unity(how.is_inverse ? j * j : -j * j, 2 * how.length); };
  const auto chirps = [&](int64_t count) { return complex_table(x, {count, 1}, chirp); };
  const Value filter = complex_table(x, {1, length, 1}, [&](int64_t j) {
    return std::conj(chirp(j < how.results ? j : length - j)) * (how.scale / static_cast<double>(length));
  });
  const auto spectrum = [&](Value signal) { return transform_directly(signal, {length, length}); };
  const Value product = complex_product(spectrum(complex_product(x, chirps(x.dim(1)))), spectrum(filter));
  const Value convolved = transform_directly(product, {length, how.results, true});
  return slice(complex_product(convolved, chirps(how.results)), 3, 0, how.parts);
}

// The gradient is the opposite transform, with samples and results exchanged.
Value transform_lines(Value x, const Fourier& how) {
  const bool has_large_factor = how.length > 1 && prime_factors(how.length).back() > prim::Fourier::kLargestFactor;
  const Value y = has_large_factor ? transform_by_convolution(x, how) : transform_directly(x, how);
  const Fourier adjoint{how.length, x.dim(1), !how.is_inverse, how.scale, x.dim(3)};
  return with_gradient(y, {x}, [adjoint](const GradientRequest& request) {
    return std::vector{transform_lines(request.gradient, adjoint)};
  });
}

void require_points(int64_t length) {
  if (length < 1) fail("a transform needs at least 1 point, not {}", length);
  require_table(length, "points");
}

// The arguments and attributes that the four ops share.
struct Signal {
  Signal(OpCall& call, bool is_complex) : x(is_complex ? call[0] : unsqueeze(call[0], call[0].rank())) {
    require_rank(call[0], "x", is_complex ? 2 : 1);
    if (is_complex && x.dim(-1) != 2)
      fail("x has shape {}, but complex numbers need a last axis of 2", format_shape(x.shape()));
    axis = within("attribute 'axis'", [&] { return resolve_axis(call.integer("axis"), x.rank() - 1); });
    length = call.has("n") ? call.integer("n") : x.shape()[axis];
  }

  Value x;
  size_t axis;
  int64_t length;
};

double scale_for(OpCall& call, int64_t length, bool is_inverse) {
  const std::string norm = call.choice("norm");
  if (norm == "ortho") return 1 / std::sqrt(static_cast<double>(length));
  return (norm == "backward") == is_inverse ? 1 / static_cast<double>(length) : 1;
}

Value build_fft(OpCall& call, bool is_inverse) {
  const auto [x, axis, length] = Signal(call, true);
  return fourier_transform(x, axis, {length, length, is_inverse, scale_for(call, length, is_inverse)});
}

Value build_rfft(OpCall& call) {
  const auto [x, axis, length] = Signal(call, false);
  return fourier_transform(x, axis, {length, length / 2 + 1, false, scale_for(call, length, false)});
}

Value build_irfft(OpCall& call) {
  const auto [x, axis, given] = Signal(call, true);
  const int64_t length = call.has("n") ? given : 2 * (given - 1);
  return squeeze(real_signal_of(x, axis, length, scale_for(call, length, true)), {x.rank() - 1});
}

}  // namespace

Value fourier_transform(Value x, size_t axis, const Fourier& how) {
  require_points(how.length);
  const int64_t samples = std::clamp<int64_t>(x.shape()[axis], 1, how.length);
  const Shape outer = part_of(x.shape(), 0, axis);
  const Shape inner = part_of(x.shape(), axis + 1, x.rank() - 1);
  const Value lines =
      reshape(slice(widen(x), axis, 0, samples), {element_count(outer), samples, element_count(inner), x.dim(-1)});
  return reshape(transform_lines(lines, how), joined({outer, {how.results}, inner, {how.parts}}));
}

// A frequency counts twice, for its mirror image. One that is its own image counts once, and is real.
Value real_signal_of(Value x, size_t axis, int64_t length, double scale) {
  require_points(length);
  const Value half = slice(x, axis, 0, std::min(x.shape()[axis], length / 2 + 1));
  const Value weights = complex_table(
      widen(x), joined({{half.shape()[axis]}, Shape(x.rank() - 2 - axis, 1)}),
      [&](int64_t k) { return k == 0 || 2 * k == length ? std::complex(1.0, 0.0) : std::complex(2.0, 2.0); });
  return fourier_transform(where(weights > 0, weights * half, 0), axis, {length, length, true, scale, 1});
}

std::vector<Op> fourier_ops() {
  const std::vector<Attribute> attributes = {{"n", AttributeType::Integer},
                                             {"axis", AttributeType::Integer, "-1"},
                                             one_of("norm", "\"backward\"", {"backward", "forward", "ortho"})};
  return {
      {"fft", "x", attributes, Typing::Float,
       "The Fourier transform of complex x[..., 2], cut or padded to n points. The axis of 2 is not counted by axis.",
       [](OpCall& call) { return build_fft(call, false); }},
      {"ifft", "x", attributes, Typing::Float, "The inverse of fft.",
       [](OpCall& call) { return build_fft(call, true); }},
      {"rfft", "x", attributes, Typing::Float,
       "The first n // 2 + 1 frequencies of a real x, with a new last axis of 2.", build_rfft},
      {"irfft", "x", attributes, Typing::Float,
       "The inverse of rfft: n real numbers, by default 2 * (frequencies - 1).", build_irfft},
  };
}

}  // namespace gradc
