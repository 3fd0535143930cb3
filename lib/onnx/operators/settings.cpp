#include "onnx/operators/families.h"

#include <algorithm>

#include "ops/composites.h"
#include "support/error.h"

namespace gradc::onnx {
namespace {

Value argument_named(OpCall& call, std::string_view name) {
  const std::vector<Parameter> parameters = call.op().parameters();
  return call[std::ranges::find(parameters, name, &Parameter::name) - parameters.begin()];
}

}  // namespace

bool has_setting(OpCall& call, std::string_view name) { return argument_named(call, name) || call.has(name); }

std::vector<int64_t> integer_settings(OpCall& call, std::string_view name) {
  const Value given = argument_named(call, name);
  if (!given) return call.has(name) ? call.integers(name) : std::vector<int64_t>{};
  std::vector<int64_t> values = call.environment().known(given).integers();
  for (const int64_t value : values) {
    if (value > kMaxElements || value < -kMaxElements) fail("'{}': {} is past the limit of 2^40", name, value);
  }
  return values;
}

std::vector<int64_t> saturating_settings(OpCall& call, std::string_view name) {
  const Value given = argument_named(call, name);
  if (!given) return integer_settings(call, name);
  std::vector<int64_t> values = call.environment().known(given).integers();
  for (int64_t& value : values) value = std::clamp(value, -kMaxElements, kMaxElements);
  return values;
}

std::vector<double> real_settings(OpCall& call, std::string_view name) {
  if (const Value given = argument_named(call, name)) return call.environment().known(given).reals();
  return call.has(name) ? call.numbers(name) : std::vector<double>{};
}

int64_t integer_setting(OpCall& call, std::string_view name) {
  const std::vector<int64_t> values = integer_settings(call, name);
  require_count(name, values.size(), 1);
  return values[0];
}

Value scalar_setting(OpCall& call, std::string_view name, DType dtype) {
  if (const Value given = argument_named(call, name)) return convert(reshape(given, {}), compute_type(dtype));
  return call.has(name) ? fill(call.graph(), compute_type(dtype), {}, call.scalar(name, dtype)) : Value();
}

Axes axes_setting(OpCall& call, size_t rank) { return resolve_axes(integer_settings(call, "axes"), rank); }

DType dtype_attribute(OpCall& call, std::string_view name, DType fallback) {
  if (!call.has(name)) return fallback;
  const SmallType* small = small_type(call.text(name));
  return small != nullptr ? small->dtype : parse_dtype(call.text(name));
}

void require_count(std::string_view what, size_t given, size_t needed) {
  if (given != needed) fail("'{}' needs {} value{}, not {}", what, needed, needed == 1 ? "" : "s", given);
}

}  // namespace gradc::onnx
