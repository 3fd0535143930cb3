#include "regression/value_summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "support/error.h"
#include "support/hashes.h"

namespace gradc::regression {
namespace {

constexpr double kExtreme = 1e8;
constexpr int64_t kDecodedAtOnce = int64_t{1} << 20;  // Elements of a tensor in blocks.

double extreme_code(double x) {
  if (std::isnan(x)) return 2000;
  return std::copysign(std::isinf(x) ? 1000 : std::log(std::abs(x)), x);
}

// Digits past these would only make the file longer.
double with_digits_of(DType dtype, double x) {
  return dtype == DType::F64 || !is_float(dtype) ? x : std::strtod(fmt::format("{:.8e}", x).c_str(), nullptr);
}

}  // namespace

void ValueSummary::measure(const Tensor& value) {
  dtype = value.dtype();
  shape = value.shape();
  uint64_t position = 0;
  double squares = 0;
  double extreme_count = 0;
  const auto add = [&](const Tensor& part) {
    for (int64_t i = 0; i < part.size(); ++i) {
      const double x = part.at(i).real;
      const uint64_t bits = splitmix64(0, position++);
      // Unequal sizes keep two changes in one sum from cancelling.
      const double weight = (0.5 + static_cast<double>(bits >> 11) * 0x1p-53) * ((bits & 8) != 0 ? 1 : -1);
      if (std::abs(x) < kExtreme) {
        sketch[bits % sketch.size()] += weight * x;
        squares += x * x;
      } else {
        extremes += weight * extreme_code(x);
        ++extreme_count;
      }
    }
  };
  if (value.format() && shape.size() > 1 && value.size() > 0) {
    const int64_t rows = std::max<int64_t>(kDecodedAtOnce / (value.size() / shape[0]), 1);
    for (int64_t row = 0; row < shape[0]; row += rows) add(value.rows(row, std::min(rows, shape[0] - row)).decoded());
  } else {
    add(value);
  }
  const double root_of_count = std::sqrt(static_cast<double>(std::max<int64_t>(value.size(), 1)));
  rms = with_digits_of(dtype, std::sqrt(squares) / root_of_count);
  for (double& sum : sketch) sum = with_digits_of(dtype, sum / root_of_count);
  extremes /= std::sqrt(std::max(extreme_count, 1.0));
}

Json ValueSummary::to_json() const {
  Json json = Json::Object{{"name", name}, {"kind", kind}};
  if (is_node()) json.set("op", op);
  if (is_node()) json.set("is", definition);
  json.set("dtype", name_of(dtype));
  json.set("shape", Json::Array(shape.begin(), shape.end()));
  json.set("rms", rms);
  json.set("sketch", Json::Array(sketch.begin(), sketch.end()));
  if (extremes != 0) json.set("extremes", extremes);
  return json;
}

ValueSummary ValueSummary::from_json(const Json& json) {
  const auto finite = [](const Json& number) {
    if (!std::isfinite(number.as_number())) fail("a number is not finite");
    return number.as_number();
  };
  ValueSummary summary{json.at("name").as_string(), json.at("kind").as_string()};
  if (summary.is_node()) summary.op = json.at("op").as_string();
  if (summary.is_node()) summary.definition = json.at("is").as_string();
  summary.dtype = parse_dtype(json.at("dtype").as_string());
  for (const Json& size : json.at("shape").as_array()) summary.shape.push_back(size.as_integer());
  summary.rms = finite(json.at("rms"));
  const Json::Array& sums = json.at("sketch").as_array();
  if (sums.size() != summary.sketch.size()) fail("a sketch has {} numbers, not {}", summary.sketch.size(), sums.size());
  std::ranges::transform(sums, summary.sketch.begin(), finite);
  if (const Json* sum = json.find("extremes")) summary.extremes = finite(*sum);
  return summary;
}

double change_between(const ValueSummary& a, const ValueSummary& b) {
  double distance = 0;
  for (size_t i = 0; i < a.sketch.size(); ++i) distance = std::hypot(distance, a.sketch[i] - b.sketch[i]);
  const double scale = std::max(a.rms, b.rms);
  const double of_extremes = std::min(std::abs(a.extremes - b.extremes), 1.0);
  return std::max({scale > 0 ? distance / scale : 0, of_extremes, a.has_type_of(b) ? 0.0 : 1.0});
}

}  // namespace gradc::regression
