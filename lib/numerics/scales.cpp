#include "numerics/scales.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <limits>

namespace gradc::numerics {
namespace {

constexpr int kLeastExponent = DBL_MIN_EXP - DBL_MANT_DIG;
constexpr int kBandGap = 5;  // In binary exponents: neighbouring bands are at least 16 times apart.
// Fewer elements than this are often small by chance, and so is a group within this factor of the whole.
constexpr int64_t kFewestInGroup = 3;
constexpr double kChanceFactor = 8;

bool has_size(double value) { return value != 0 && std::isfinite(value); }

}  // namespace

void RootMeanSquare::add(double number) {
  if (std::abs(number) < largest_) {
    const double ratio = number / largest_;
    squares_ += ratio * ratio;
    ++count_;
    return;
  }
  RootMeanSquare one;
  one.largest_ = std::abs(number);
  one.squares_ = 1;
  one.count_ = 1;
  add(one);
}

void RootMeanSquare::add(const RootMeanSquare& other) {
  count_ += other.count_;
  if (other.largest_ == 0) return;
  const bool grows = other.largest_ > largest_;
  const double ratio = grows ? largest_ / other.largest_ : other.largest_ / largest_;
  squares_ = grows ? squares_ * ratio * ratio + other.squares_ : squares_ + other.squares_ * ratio * ratio;
  largest_ = std::max(largest_, other.largest_);
}

double RootMeanSquare::value() const {
  return count_ == 0 ? 0 : largest_ * std::sqrt(squares_ / static_cast<double>(count_));
}

Scales::Scales(const Tensor& values, DType precision)
    : values_(values), width_(values.size()), least_mask_(std::numeric_limits<double>::infinity()) {
  const std::map<double, RootMeanSquare> bands = find_bands();
  RootMeanSquare rest;
  for (int64_t i = 0; i < values.size(); ++i) {
    if (const double value = values.real_at(i); std::isfinite(value) && !is_mask(value)) rest.add(value);
  }
  // A mask beside nothing but zeros is there to be added to ordinary numbers.
  whole_ = rest.largest() == 0 && std::isfinite(least_mask_) ? 1 : rest.value();
  // What is left when the largest elements cancel cannot be told from a small value.
  floor_ = std::min(rest.largest() * (is_narrow(precision) ? 0.25 : 0.01), 1.0);
  for (const auto& [start, band] : bands) bands_[start] = limit_for(band);
  measure_rows_and_columns();
}

std::map<double, RootMeanSquare> Scales::find_bands() {
  std::vector<RootMeanSquare> by_exponent(DBL_MAX_EXP - kLeastExponent);
  bool has_zeros = false;
  for (int64_t i = 0; i < values_.size(); ++i) {
    const double value = values_.real_at(i);
    has_zeros |= value == 0;
    if (has_size(value)) by_exponent[std::ilogb(value) - kLeastExponent].add(value);
  }
  std::map<double, RootMeanSquare> bands;
  int previous = 0;
  for (int exponent = kLeastExponent; exponent < DBL_MAX_EXP; ++exponent) {
    const RootMeanSquare& sizes = by_exponent[exponent - kLeastExponent];
    if (sizes.count() == 0) continue;
    if (bands.empty() || exponent - previous >= kBandGap) {
      const bool stands_above = has_zeros || !bands.empty();
      if (stands_above && sizes.largest() >= kLeastMask) {
        least_mask_ = std::ldexp(1.0, exponent);
        break;
      }
      bands[std::ldexp(1.0, exponent)] = {};
    }
    bands.rbegin()->second.add(sizes);
    previous = exponent;
  }
  return bands;
}

void Scales::measure_rows_and_columns() {
  for (const int64_t extent : values_.shape()) width_ = extent > 1 ? extent : width_;
  if (width_ == values_.size()) return;
  std::vector<RootMeanSquare> columns(width_);
  for (int64_t start = 0; start < values_.size(); start += width_) {
    RootMeanSquare row;
    for (int64_t column = 0; column < width_; ++column) {
      const double value = values_.real_at(start + column);
      if (!has_size(value) || is_mask(value)) continue;
      row.add(value);
      columns[column].add(value);
    }
    rows_.push_back(limit_for(row));
  }
  for (const RootMeanSquare& column : columns) columns_.push_back(limit_for(column));
}

double Scales::limit_for(const RootMeanSquare& group) const {
  return group.count() < kFewestInGroup ? whole_ : std::max(kChanceFactor * group.value(), floor_);
}

bool Scales::is_mask(double value) const { return std::abs(value) >= least_mask_; }

double Scales::at(int64_t index) const {
  double scale = whole_;
  if (const double value = values_.real_at(index); has_size(value) && !is_mask(value)) {
    scale = std::min(scale, std::prev(bands_.upper_bound(std::abs(value)))->second);
  }
  return rows_.empty() ? scale : std::min({scale, rows_[index / width_], columns_[index % width_]});
}

}  // namespace gradc::numerics
