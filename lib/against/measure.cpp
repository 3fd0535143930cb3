#include "against/measure.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "numerics/compare.h"
#include "numerics/estimate.h"
#include "numerics/scales.h"
#include "support/hashes.h"

namespace gradc::against {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kSamples = 512;
constexpr size_t kFirstLook = 24;  // Samples, after which a hopeless pair is dropped.
constexpr int64_t kPiece = 1 << 14;

constexpr double kHighestMask = -9.7e3;
constexpr double kHighestOfLowest = -6.3e4;  // Near the lowest f16.
constexpr double kLowestNumber = -1e30;      // Nothing but a mask goes below it.

// Runtimes hide a score with -inf, the lowest number of their dtype, or a power of ten. Rounding and jitter move those.
bool may_be_mask(double x) {
  if (!(x <= kHighestMask)) return false;
  if (x <= kLowestNumber || (x <= kHighestOfLowest && x >= -0x1p16)) return true;
  const double share = -x / std::pow(10.0, std::round(std::log10(-x)));
  return share > 0.97 && share < 1.005;
}

// Two near -1e4 are compared, since f32 keeps the scores beneath such a mask.
bool are_both_masks(double a, double b) {
  return std::min(a, b) <= kHighestOfLowest && (a == b || (may_be_mask(a) && may_be_mask(b)));
}

// As opposed to two numbers of a size, which only look like masks.
bool are_unlike_masks(double a, double b) {
  return are_both_masks(a, b) && (std::max(a, b) <= kLowestNumber || std::min(a, b) < 1.5 * std::max(a, b));
}

// So that a large tensor is never held as doubles.
template <class Visit>
void for_each_piece(int64_t size, Visit visit) {
  for (int64_t first = 0; first < size; first += kPiece) visit(first, std::min(kPiece, size - first));
}

Tensor flat(const Tensor& tensor) { return tensor.decoded().reshaped({tensor.size()}); }

}  // namespace

std::vector<double> reals_of(const Tensor& tensor) {
  if (tensor.dtype() != DType::F32) return tensor.reals();
  const auto* first = reinterpret_cast<const float*>(tensor.bytes().data());
  return {first, first + tensor.size()};
}

double Difference::strict_error() const { return differs_in_range() ? kInfinity : error; }

bool is_left_out(double ours, double theirs) {
  return !std::isfinite(ours) || !std::isfinite(theirs) || are_both_masks(ours, theirs);
}

Difference difference_of(const Tensor& ours, const Tensor& theirs) {
  if (ours.size() != theirs.size()) return {.error = kInfinity};
  Difference result;
  double gaps = 0;
  double our_squares = 0;
  double their_squares = 0;
  const Tensor our_elements = flat(ours);
  const Tensor their_elements = flat(theirs);
  for_each_piece(ours.size(), [&](int64_t first, int64_t count) {
    const std::vector<double> a = reals_of(our_elements.rows(first, count));
    const std::vector<double> b = reals_of(their_elements.rows(first, count));
    for (size_t i = 0; i < a.size(); ++i) {
      if (are_both_masks(a[i], b[i])) continue;
      if (std::isfinite(a[i]) && std::isfinite(b[i])) {
        gaps += (a[i] - b[i]) * (a[i] - b[i]);
        our_squares += a[i] * a[i];
        their_squares += b[i] * b[i];
        ++result.compared;
      } else if (std::isfinite(a[i])) {
        ++result.only_ours_finite;
      } else if (std::isfinite(b[i])) {
        ++result.only_theirs_finite;
      } else if (numerics::real_distance(a[i], b[i]) > 0) {
        ++result.unlike_non_finite;
      }
    }
  });
  if (gaps > 0)
    result.error = std::isfinite(gaps) ? std::sqrt(gaps / (their_squares > 0 ? their_squares : our_squares)) : 1;
  // A double drops the last digits of a large integer.
  if (gaps == 0 && ours.dtype() == DType::I64 && theirs.dtype() == DType::I64 &&
      !std::ranges::equal(ours.bytes(), theirs.bytes()))
    result.error = std::numeric_limits<double>::epsilon();
  return result;
}

std::vector<int64_t> stray_positions(const Tensor& ours, const Tensor& theirs, DType dtype) {
  const double rtol = numerics::default_rtol(dtype);
  const double underflow = numerics::precision_of(dtype).tiny;
  std::optional<numerics::Scales> scales;
  std::vector<int64_t> positions;
  const Tensor our_elements = flat(ours);
  const Tensor their_elements = flat(theirs);
  for_each_piece(ours.size(), [&](int64_t first, int64_t count) {
    const std::vector<double> a = reals_of(our_elements.rows(first, count));
    const std::vector<double> b = reals_of(their_elements.rows(first, count));
    for (int64_t i = 0; i < count; ++i) {
      const double excess = std::abs(a[i] - b[i]) - rtol * std::abs(b[i]);
      if (!std::isfinite(excess) || excess <= underflow || are_unlike_masks(a[i], b[i])) continue;
      if (!scales) scales.emplace(theirs, dtype);
      if (excess > rtol * scales->at(first + i)) positions.push_back(first + i);
    }
  });
  return positions;
}

double gap_at(const Tensor& a, const Tensor& b, std::span<const int64_t> positions) {
  numerics::RootMeanSquare gaps;
  for (const int64_t position : positions) {
    if (const double gap = a.at(position).real - b.at(position).real; std::isfinite(gap)) gaps.add(gap);
  }
  return gaps.value();
}

double distance_between(std::span<const double> a, std::span<const double> b, double limit) {
  double total = 0;
  size_t counted = 0;
  const double most = limit * static_cast<double>(a.size());
  for (size_t i = 0; i < a.size(); ++i) {
    if ((a[i] == 0 && b[i] == 0) || are_both_masks(a[i], b[i])) continue;
    const int finite = (std::isfinite(a[i]) ? 1 : 0) + (std::isfinite(b[i]) ? 1 : 0);
    if (finite == 0) continue;
    total += finite == 1 ? 1 : std::abs(a[i] - b[i]) / (std::abs(a[i]) + std::abs(b[i]));
    ++counted;
    if (total > most || (counted == kFirstLook && total > (1.3 * limit + 0.1) * kFirstLook)) return kUnrelated;
  }
  return counted == 0 ? kUnrelated : total / static_cast<double>(counted);
}

std::vector<int64_t> sample_positions(int64_t size) {
  std::vector<int64_t> positions(std::min(size, kSamples));
  std::iota(positions.begin(), positions.end(), 0);
  for (size_t i = 0; i < positions.size(); ++i) {
    const uint64_t random = splitmix64(0, i);
    // Even all of a small tensor are shuffled, so that the first few stand for the rest.
    if (size <= kSamples) std::swap(positions[i], positions[random % (i + 1)]);
    if (size > kSamples) positions[i] = static_cast<int64_t>(random % static_cast<uint64_t>(size));
  }
  return positions;
}

std::vector<double> samples_at(const Tensor& tensor, std::span<const int64_t> positions) {
  std::vector<double> samples(positions.size());
  if (tensor.dtype() == DType::F32) {
    const auto* elements = reinterpret_cast<const float*>(tensor.bytes().data());
    std::ranges::transform(positions, samples.begin(), [&](int64_t position) { return elements[position]; });
  } else {
    std::ranges::transform(positions, samples.begin(), [&](int64_t position) { return tensor.at(position).real; });
  }
  return samples;
}

std::vector<double> samples_of(const Tensor& tensor) { return samples_at(tensor, sample_positions(tensor.size())); }

bool has_non_finite(const Tensor& tensor) {
  return !std::ranges::all_of(reals_of(tensor), [](double x) { return std::isfinite(x); });
}

double largest_finite_magnitude(const Tensor& tensor) {
  double largest = 0;
  for (const double x : reals_of(tensor)) largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
  return largest;
}

}  // namespace gradc::against
