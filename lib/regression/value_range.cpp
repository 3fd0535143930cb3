#include "regression/value_range.h"

#include <cmath>

#include "model/tensor_spec.h"
#include "numerics/compare.h"
#include "support/error.h"

namespace gradc::regression {
namespace {

// Holds every i64 as well as every f64.
long double widened(Scalar value) { return is_whole(value) ? static_cast<long double>(value.integer) : value.real; }

Scalar range_end(const Json& entry, std::string_view key, double otherwise) {
  const Json* end = entry.find(key);
  const Scalar value = end != nullptr ? within(key, [&] { return parse_scalar(*end); }) : Scalar::of_real(otherwise);
  if (std::isnan(value.real)) fail("\"{}\" cannot be NaN", key);
  return value;
}

}  // namespace

bool is_value_range(const Json& entry) {
  return entry.is_object() && (entry.find("min") != nullptr || entry.find("max") != nullptr);
}

std::optional<std::string> unmet_range(const Json& entry, const Tensor& got) {
  entry.allow_keys({"min", "max", "about"});
  const Scalar min = range_end(entry, "min", -HUGE_VAL);
  const Scalar max = range_end(entry, "max", HUGE_VAL);
  const std::string low = format_scalar(DType::F64, min);
  const std::string high = format_scalar(DType::F64, max);
  if (widened(min) > widened(max)) fail("\"min\" is {}, which is more than \"max\", {}", low, high);
  if (got.size() == 0) return "it has no elements to hold to the range";

  // Decimal digits stand for the nearest value of the result's dtype, unless that is 0 or infinity.
  const auto is_end = [&](Scalar value) {
    return is_float(got.dtype()) && std::isfinite(value.real) && value.real != 0 &&
           (value.real == min.cast_to(got.dtype()).real || value.real == max.cast_to(got.dtype()).real);
  };
  int64_t outside = 0;
  int64_t first = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    const Scalar value = got.at(i);
    if ((widened(min) <= widened(value) && widened(value) <= widened(max)) || is_end(value)) continue;
    if (outside++ == 0) first = i;
  }
  if (outside == 0) return std::nullopt;
  const std::string wanted = entry.find("max") == nullptr   ? "at least " + low
                             : entry.find("min") == nullptr ? "at most " + high
                                                            : low + " to " + high;
  const std::string found = fmt::format("got {}, want {}", format_scalar(got.dtype(), got.at(first)), wanted);
  if (got.size() == 1) return found;
  return fmt::format("{} of {} elements out of range; the first is at {}: {}", outside, got.size(),
                     format_shape(numerics::unravel_index(first, got.shape())), found);
}

}  // namespace gradc::regression
