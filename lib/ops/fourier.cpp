// A transform is a few products with small tables, one for each factor of its length (Cooley and Tukey). A length with
// a large prime factor becomes a convolution of a length that has none (Bluestein).
#include "ops/fourier.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "ops/families.h"
#include "ops/limits.h"
#include "ops/op_call.h"
#include "ops/shapes.h"
#include "support/error.h"

namespace gradc {
namespace {

using Complex = std::complex<double>;

constexpr int64_t kLongestDirect = 64;       // Up to this length, one product beats two and a transposition.
constexpr int64_t kUsualRadix = 32;          // Smaller products would wait for memory.
constexpr int64_t kLargestRadix = 256;       // Past this, a prime is cheaper as a convolution.
constexpr int64_t kLargestMerged = 1 << 18;  // Numbers in a stage's tables, if they are to hold its twiddle factors.

// exp(2 pi i turns / period). Whole quarter turns are exact.
Complex root_of_unity(int64_t turns, int64_t period) {
  constexpr std::array<Complex, 4> kQuarters = {{{1, 0}, {0, 1}, {-1, 0}, {0, -1}}};
  const int64_t quarters = 4 * (turns % period + period);
  const double rest = static_cast<double>(quarters % period) / static_cast<double>(period);
  return kQuarters[quarters / period % 4] * std::polar(1.0, rest * std::numbers::pi / 2);
}

// [shape..., 2], from the number at each row-major position.
template <class At>
Value complex_table(Value like, const Shape& shape, const At& at) {
  Tensor table(like.dtype(), joined({shape, {2}}));
  for (int64_t i = 0; i < table.size() / 2; ++i) {
    const Complex number = at(i);
    table.set(2 * i, Scalar::of_real(number.real()));
    table.set(2 * i + 1, Scalar::of_real(number.imag()));
  }
  return constant(like.graph(), table);
}

// `a` may be real.
Value complex_product(Value a, Value b) {
  const size_t last = a.rank() - 1;
  const Value real = slice(a, last, 0, 1) * b;
  if (a.dim(-1) == 1) return real;
  const Value turned = flip(b, b.rank() - 1) * constant(a.graph(), Tensor::of_reals(a.dtype(), {2}, {-1, 1}));
  return real + slice(a, last, 1, 1) * turned;
}

// Factors of about equal size, the largest last, as few as leave them no larger than they need be.
std::vector<int64_t> radices_of(int64_t length) {
  if (length <= kLongestDirect) return {length};
  std::vector<int64_t> primes;
  for (int64_t factor = 2; factor * factor <= length; ++factor) {
    for (; length % factor == 0; length /= factor) primes.push_back(factor);
  }
  if (length > 1) primes.push_back(length);
  for (size_t count = 1;; ++count) {
    std::vector<int64_t> radices(count, 1);
    for (auto prime = primes.rbegin(); prime != primes.rend(); ++prime) *std::ranges::min_element(radices) *= *prime;
    std::ranges::sort(radices);
    const auto fits = [&](int64_t radix) { return radix <= kUsualRadix || std::ranges::binary_search(primes, radix); };
    if (std::ranges::all_of(radices, fits)) return radices;
  }
}

// y[span, rows..., samples, parts] -> [span, rows..., results, parts]. It transforms the samples, which lie `span`
// apart in a signal of how.length, and turns each result by the twiddle factor for its place in the span.
Value fourier_stage(Value y, const Fourier& how) {
  const int64_t span = y.dim(0);
  const int64_t samples = y.dim(-2);
  const int64_t parts = y.dim(-1);
  const int64_t sign = how.is_inverse ? 1 : -1;
  const bool merges = span == 1 || span * samples * parts * how.results * 2 <= kLargestMerged;
  // For each place and sample, what its real part and its imaginary part add to each result.
  const Shape sizes = {merges ? span : 1, samples, parts, how.results};
  const Value table = complex_table(y, sizes, [&](int64_t i) {
    const int64_t row = i / how.results;
    const int64_t position = row / parts % samples * span + row / parts / samples;
    const Complex unit = row % parts == 0 ? Complex(how.scale, 0) : Complex(0, how.scale);
    return unit * root_of_unity(sign * position * (i % how.results), how.length);
  });
  const Value weights = permute(slice(table, 4, 0, how.parts), {0, 3, 4, 1, 2});
  if (merges) return contract(y, weights, 1, 2);
  const Shape places = joined({{span}, Shape(y.rank() - 3, 1), {how.results}});
  return complex_product(contract(y, squeeze(weights, {0}), 0, 2), complex_table(y, places, [&](int64_t i) {
                           return root_of_unity(sign * (i / how.results) * (i % how.results), how.length);
                         }));
}

// x[batch, samples, parts]. The first stage skips the samples that are padding, and the last the results that are not
// wanted, so a real signal takes about half the work of a complex one.
Value transform_by_stages(Value x, const Fourier& how, const std::vector<int64_t>& radices) {
  const int64_t batch = x.dim(0);
  int64_t span = how.length / radices[0];
  const int64_t samples = ceil_div(x.dim(1), span);
  Value y = permute(reshape(slice(x, 1, 0, samples * span), {batch, samples, span, x.dim(2)}), {2, 0, 1, 3});
  // Each stage adds an axis for one more digit of the results' positions, from the least significant on.
  for (size_t stage = 0; stage + 1 < radices.size(); ++stage) {
    y = fourier_stage(y, {span * radices[stage], radices[stage], how.is_inverse});
    span /= radices[stage + 1];
    y = move_axis(reshape(y, joined({{radices[stage + 1], span}, part_of(y.shape(), 1)})), 0, y.rank() - 1);
  }
  const int64_t place_value = how.length / radices.back();
  const int64_t digits = ceil_div(how.results, place_value);
  y = squeeze(fourier_stage(y, {radices.back(), digits, how.is_inverse, how.scale, how.parts}), {0});
  Axes order = all_axes(y);
  std::reverse(order.begin() + 1, order.end() - 1);
  return slice(reshape(permute(y, order), {batch, digits * place_value, how.parts}), 1, 0, how.results);
}

// Since 2 j k = j^2 + k^2 - (k - j)^2, the transform is a convolution between two products with a chirp.
Value transform_by_convolution(Value x, const Fourier& how) {
  const int64_t reach = x.dim(1) + how.results - 1;
  const auto eighth = std::max<int64_t>(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(reach))) / 8, 1);
  const int64_t length = ceil_div(reach, eighth) * eighth;
  const auto chirp = [&](int64_t j) { return root_of_unity(how.is_inverse ? j * j : -j * j, 2 * how.length); };
  const auto chirps = [&](int64_t count) { return complex_table(x, {count}, chirp); };
  const Value filter = complex_table(x, {1, length}, [&](int64_t j) {
    return std::conj(chirp(j < how.results ? j : length - j)) * (how.scale / static_cast<double>(length));
  });
  const std::vector<int64_t> radices = radices_of(length);
  const auto spectrum = [&](Value signal) { return transform_by_stages(signal, {length, length}, radices); };
  const Value product = complex_product(spectrum(complex_product(x, chirps(x.dim(1)))), spectrum(filter));
  const Value convolved = transform_by_stages(product, {length, how.results, true}, radices);
  return slice(complex_product(convolved, chirps(how.results)), 2, 0, how.parts);
}

// The gradient is the opposite transform, with samples and results exchanged.
Value transform_rows(Value x, const Fourier& how) {
  const std::vector<int64_t> radices = radices_of(how.length);
  const Value y =
      radices.back() > kLargestRadix ? transform_by_convolution(x, how) : transform_by_stages(x, how, radices);
  const Fourier adjoint{how.length, x.dim(1), !how.is_inverse, how.scale, x.dim(2)};
  return with_gradient(y, {x}, [adjoint](const GradientRequest& request) {
    return std::vector{transform_rows(request.gradient, adjoint)};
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
  const size_t last = x.rank() - 2;
  const int64_t samples = std::clamp<int64_t>(x.shape()[axis], 1, how.length);
  const Value rows = move_axis(slice(widen(x), axis, 0, samples), axis, last);
  const Value y = transform_rows(around_axis(rows, last), how);
  return move_axis(reshape(y, joined({part_of(rows.shape(), 0, last), {how.results, how.parts}})), last, axis);
}

// A frequency counts twice, for its mirror image. One that is its own image counts once, and is real.
Value real_signal_of(Value x, size_t axis, int64_t length, double scale) {
  require_points(length);
  const Value half = slice(x, axis, 0, std::min(x.shape()[axis], length / 2 + 1));
  const Value frequency = positions_along(half, axis);
  const Value is_own_image = equal(frequency, 0) | equal(2 * frequency, static_cast<double>(length));
  const Value real_part = where(equal(positions_along(half, x.rank() - 1), 0), half, 0);
  return fourier_transform(where(is_own_image, real_part, 2 * half), axis, {length, length, true, scale, 1});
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
