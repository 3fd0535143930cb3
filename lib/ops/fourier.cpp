// A transform is a few products with small tables, one for each factor of its length (Cooley and Tukey). A length with
// a large prime factor becomes a convolution of a length that has none (Bluestein).
#include "ops/fourier.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include <utility>
#include <vector>
#include "ops/families.h"
#include "ops/limits.h"
#include "ops/op_call.h"
#include "ops/permutation.h"
#include "ops/shapes.h"
#include "support/error.h"

namespace gradc {
namespace {

using Complex = std::complex<double>;

constexpr int64_t kMostDirectWork = 80;  // Multiply-adds for each point, up to which one product beats several.
constexpr int64_t kUsualRadix = 16;      // Smaller products wait for memory, and larger ones for arithmetic.
constexpr int64_t kLargestRadix = 127;   // Past this, a prime is cheaper as a convolution.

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

// The positions of samples and of results are both written with one digit for each radix. A sample's first digit is its
// most significant, and a result's its least. Each stage turns one digit of a sample into that of a result.
class Stages {
 public:
  Stages(const Fourier& how, std::vector<int64_t> radices) : how_(how), radices_(std::move(radices)) {}

  // x[batch, samples, parts]. The first stage skips samples that are padding, and the last skips unwanted results.
  Value transform(Value x) const {
    const int64_t batch = x.dim(0);
    const int64_t first_digits = ceil_div(x.dim(1), sample_place(0));
    Value y = reshape(slice(x, 1, 0, first_digits * sample_place(0)),
                      joined({{batch, first_digits}, part_of(radices_, 1), {x.dim(2)}}));
    for (size_t digit = 0; digit < radices_.size(); ++digit) y = stage(y, digit);
    Axes order = all_axes(y);
    std::reverse(order.begin() + 1, order.end() - 1);
    const int64_t computed = y.dim(-2) * result_place(radices_.size() - 1);
    return slice(reshape(permute(y, order), {batch, computed, how_.parts}), 1, 0, how_.results);
  }

 private:
  int64_t sample_place(size_t digit) const { return element_count(part_of(radices_, digit + 1)); }
  int64_t result_place(size_t digit) const { return element_count(part_of(radices_, 0, digit)); }

  // [picking digits..., samples, parts, results, 2]: what each part of a sample adds to each result.
  Value tables(Value y, size_t digit, const Axes& picking, int64_t results, double scale) const {
    Shape sizes;
    for (const size_t axis : picking) sizes.push_back(y.shape()[axis]);
    const int64_t samples = y.shape()[digit + 1];
    const int64_t parts = y.dim(-1);
    return complex_table(y, joined({sizes, {samples, parts, results}}), [&](int64_t index) {
      const auto next_digit = [&](int64_t radix) { return std::exchange(index, index / radix) % radix; };
      const int64_t result = next_digit(results) * result_place(digit);
      const Complex unit = next_digit(parts) == 0 ? Complex(scale, 0) : Complex(0, scale);
      const int64_t sample = next_digit(samples) * sample_place(digit);
      int64_t turns = sample * result;
      for (auto axis = picking.rbegin(); axis != picking.rend(); ++axis) {
        const size_t other = *axis - 1;
        turns +=
            next_digit(radices_[other]) * (other > digit ? sample_place(other) * result : result_place(other) * sample);
      }
      return unit * root_of_unity(how_.is_inverse ? turns : -turns, how_.length);
    });
  }

  // Of y[batch, digits..., parts].
  Value stage(Value y, size_t digit) const {
    const size_t count = radices_.size();
    const bool is_last = digit + 1 == count;
    // The twiddle factors are in the tables, so a stage has a table for each value of some other digits: the next, and
    // all the finished ones but the latest. That one lies innermost in memory, and so is left to the rows.
    Axes picking;
    Axes rows = {0};
    for (size_t other = 0; other < count; ++other) {
      if (other + 1 < digit || other == digit + 1) picking.push_back(other + 1);
      if (other > digit + 1) rows.push_back(other + 1);
    }
    if (digit > 0) rows.push_back(digit);
    const Axes order = joined({picking, rows, {digit + 1, count + 1}});
    const int64_t results = is_last ? ceil_div(how_.results, result_place(digit)) : radices_[digit];
    const size_t first = picking.size();
    Value weights =
        slice(tables(y, digit, picking, results, is_last ? how_.scale : 1), first + 3, 0, is_last ? how_.parts : 2);
    weights = move_axis(move_axis(weights, first, first + 3), first, first + 3);
    if (count == 1) return contract(y, weights, 0, 2);
    // A product is fastest if it is stored as it comes, and the reversal of digits if it reads the parts in two runs.
    const auto product = [&](Value by) { return materialize(contract(permute(y, order), by, first, 2)); };
    return undo_permute(is_last ? swap_last_axes(product(move_axis(weights, first, first + 1))) : product(weights),
                        order);
  }

  Fourier how_;
  std::vector<int64_t> radices_;
};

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
  const auto spectrum = [&](Value signal) { return Stages({length, length}, radices).transform(signal); };
  const Value product = complex_product(spectrum(complex_product(x, chirps(x.dim(1)))), spectrum(filter));
  const Value convolved = Stages({length, how.results, true}, radices).transform(product);
  return slice(complex_product(convolved, chirps(how.results)), 2, 0, how.parts);
}

// The gradient is the opposite transform, with samples and results exchanged.
Value transform_rows(Value x, const Fourier& how) {
  const bool is_small =
      how.length <= kLargestRadix && x.dim(1) * x.dim(2) * how.results * how.parts <= kMostDirectWork * how.length;
  const std::vector<int64_t> radices = radices_of(how.length);
  const Value y = is_small                         ? Stages(how, {how.length}).transform(x)
                  : radices.back() > kLargestRadix ? transform_by_convolution(x, how)
                                                   : Stages(how, radices).transform(x);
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
