// There is a product with small tables for each factor of the length (Cooley and Tukey).
#include "ops/fourier_products.h"

#include <algorithm>
#include <complex>
#include <utility>
#include <vector>

#include "graph/views.h"
#include "ops/fourier.h"
#include "ops/permutation.h"
#include "support/roots_of_unity.h"

namespace gradc {
namespace {

constexpr int64_t kMostDirectWork = 80;  // Multiply-adds for each point, up to which one product beats several.
constexpr int64_t kUsualRadix = 16;      // Smaller products wait for memory, and larger ones for arithmetic.

// Factors of about equal size, the largest last, as few as leave them no larger than they need be.
std::vector<int64_t> radices_of(int64_t length) {
  const std::vector<int64_t> primes = prime_factors(length);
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
      const auto unit = next_digit(parts) == 0 ? std::complex(scale, 0.0) : std::complex(0.0, scale);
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

}  // namespace

Value fourier_by_products(const prim::Fourier& transform, Value x, const Shape& result) {
  const Fourier how{transform.length, result[1], transform.is_inverse, transform.scale, result[3]};
  const bool is_small = how.length <= prim::Fourier::kLargestFactor &&
                        x.dim(1) * x.dim(3) * how.results * how.parts <= kMostDirectWork * how.length;
  const Stages stages(how, is_small ? std::vector{how.length} : radices_of(how.length));
  const Value y = stages.transform(around_axis(move_axis(x, 1, 2), 2));
  return move_axis(reshape(y, {result[0], result[2], how.results, how.parts}), 2, 1);
}

}  // namespace gradc
