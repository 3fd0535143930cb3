// How far apart two tensors of one size are. Shapes are ignored, and dtypes may differ.
#pragma once

#include <span>
#include <vector>

#include "tensor/tensor.h"

namespace gradc::against {

// The elements as doubles, without a call for each where the dtype allows.
std::vector<double> reals_of(const Tensor& tensor);

struct Difference {
  // The root mean square of the difference over that of `theirs`, among elements that are finite on both sides and are
  // not both a mask. Infinite if the sizes differ.
  double error = 0;
  int64_t compared = 0;
  int64_t only_ours_finite = 0;
  int64_t only_theirs_finite = 0;
  int64_t unlike_non_finite = 0;  // Such as NaN against an infinity.

  bool differs_in_range() const { return only_ours_finite + only_theirs_finite + unlike_non_finite > 0; }
  double strict_error() const;  // Infinite if it differs in range.
};

Difference difference_of(const Tensor& ours, const Tensor& theirs);

// Whether the two would be left out of a Difference.
bool is_left_out(double ours, double theirs);

// The positions of the elements that are out of tolerance for `dtype`, at the scale of their neighbours. A few of them,
// or small ones beside large ones, are lost in a Difference.
std::vector<int64_t> stray_positions(const Tensor& ours, const Tensor& theirs, DType dtype);
// The root mean square of the difference at those positions, where both are finite.
double gap_at(const Tensor& a, const Tensor& b, std::span<const int64_t> positions);

// Distances say whether two values are the same one, which a few huge elements must not decide. So a distance is the
// mean of abs(a - b) / (abs(a) + abs(b)) over samples. Unrelated values are about 0.7 apart, or 0.4 if all are
// positive.
constexpr double kUnrelated = 1;
// It may stop early, and give kUnrelated, if the distance is clearly over `limit`.
double distance_between(std::span<const double> a, std::span<const double> b, double limit = kUnrelated);

// The flat positions at which a tensor of this size is sampled.
std::vector<int64_t> sample_positions(int64_t size);
std::vector<double> samples_at(const Tensor& tensor, std::span<const int64_t> positions);
std::vector<double> samples_of(const Tensor& tensor);

bool has_non_finite(const Tensor& tensor);
double largest_finite_magnitude(const Tensor& tensor);

}  // namespace gradc::against
