// How large a tensor's values are around each element, which is what an absolute tolerance should be a part of.
//
// One root mean square would not do: a mask of -1e9, or one large row, would excuse any error in the rest.
#pragma once

#include <map>
#include <vector>

#include "tensor/tensor.h"

namespace gradc::numerics {

constexpr double kLeastMask = 4096;

// The root mean square of some numbers, whose squares need not be in range.
class RootMeanSquare {
 public:
  void add(double number);
  void add(const RootMeanSquare& other);

  double value() const;
  double largest() const { return largest_; }
  int64_t count() const { return count_; }

 private:
  double largest_ = 0;
  double squares_ = 0;  // In units of the largest.
  int64_t count_ = 0;
};

class Scales {
 public:
  // `precision` is the dtype whose rounding the values have been through.
  Scales(const Tensor& values, DType precision);

  // The root mean square of the finite elements that are not masks.
  double whole() const { return whole_; }
  // That, or less for an element whose row, column or band of sizes is far smaller.
  double at(int64_t index) const;
  // Masks are large values that stand far above the rest.
  bool is_mask(double value) const;

 private:
  std::map<double, RootMeanSquare> find_bands();
  void measure_rows_and_columns();
  double limit_for(const RootMeanSquare& group) const;

  Tensor values_;
  int64_t width_;
  double least_mask_;
  double whole_ = 0;
  double floor_ = 0;
  // The greatest scale that each group allows. They leave out zeros, which tell nothing of a scale.
  std::map<double, double> bands_;  // By the power of two that each starts at.
  std::vector<double> rows_;
  std::vector<double> columns_;
};

}  // namespace gradc::numerics
