#include "ops/op_call.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace gradc {

Json OpCall::attribute(std::string_view name) const {
  if (const Json* given = site_.attributes.find(name); given != nullptr && !given->is_null()) return *given;
  const Attribute* declared = op_.find_attribute(name);
  ensure(declared != nullptr, "an op reads only the attributes in its row");
  return declared->fallback.empty() ? Json() : parse_json(declared->fallback);
}

template <class Read>
auto OpCall::read(std::string_view name, Read convert) const {
  const Json value = attribute(name);
  return within(fmt::format("attribute '{}'", name), [&] { return convert(value); });
}

int64_t OpCall::resolve_integer(const Json& value) const {
  if (value.is_object() && value.find("dim") != nullptr) return resolve_integer(value.at("dim"));
  if (!value.is_string()) return value.as_integer();
  return size_of_dim(value.as_string(), environment_.dims());
}

// Limited so that sums of sizes, pads and strides cannot overflow.
int64_t OpCall::resolve_size(const Json& value) const {
  const int64_t size = resolve_integer(value);
  if (size > kMaxElements || size < -kMaxElements) fail("{} is past the limit of 2^40", size);
  return size;
}

int64_t OpCall::integer(std::string_view name) const {
  return read(name, [&](const Json& value) { return resolve_integer(value); });
}

double OpCall::number(std::string_view name) const { return scalar(name, DType::F64).real; }

Scalar OpCall::scalar(std::string_view name, DType dtype) const {
  return read(name, [&](const Json& value) {
    const bool is_dimension = !value.is_number() && (value.is_string() || value.is_object());
    Scalar number;
    if (value.is_bool()) {
      number = Scalar::of_integer(value.as_bool() ? 1 : 0);
    } else if (is_dimension || (!is_float(dtype) && value.is_integer())) {
      number = Scalar::of_integer(resolve_integer(value));
    } else {
      number = Scalar::of_real(value.as_number());
    }
    if (!fits_exactly(number, dtype)) fail("{} does not fit {}: cast the tensor", number.real, name_of(dtype));
    return number.cast_to(compute_type(dtype));
  });
}

bool OpCall::flag(std::string_view name) const {
  return read(name, [](const Json& value) { return value.is_integer() ? value.as_integer() != 0 : value.as_bool(); });
}

std::string OpCall::text(std::string_view name) const {
  return read(name, [](const Json& value) { return value.as_string(); });
}

std::string OpCall::choice(std::string_view name) const {
  return read(name, [&](const Json& value) {
    const std::vector<std::string_view>& choices = op_.find_attribute(name)->choices;
    const std::string& chosen = value.as_string();
    if (std::ranges::find(choices, chosen) == choices.end()) {
      fail("{} is not one of {}{}", in_quotes(chosen), join({choices.begin(), choices.end()}, ", "),
           suggestion(chosen, choices));
    }
    return chosen;
  });
}

std::vector<int64_t> OpCall::integers(std::string_view name) const {
  return read(name, [&](const Json& value) {
    if (!value.is_array()) return std::vector{resolve_size(value)};
    std::vector<int64_t> result;
    for (const Json& element : value.as_array()) result.push_back(resolve_size(element));
    return result;
  });
}

std::vector<int64_t> OpCall::integers(std::string_view name, size_t count, int64_t lowest) const {
  std::vector<int64_t> values = integers(name);
  if (values.size() == 1) values = std::vector<int64_t>(count, values.front());
  if (values.size() != count) fail("attribute '{}' needs 1 or {} integers, not {}", name, count, values.size());
  for (const int64_t value : values) {
    if (value < lowest) fail("attribute '{}' must be at least {}, not {}", name, lowest, value);
    if (value > INT32_MAX) fail("attribute '{}' must be below 2^31, not {}", name, value);
  }
  return values;
}

std::vector<double> OpCall::numbers(std::string_view name) const {
  if (!attribute(name).is_array()) return {number(name)};
  return read(name, [](const Json& value) {
    std::vector<double> result;
    for (const Json& element : value.as_array()) result.push_back(element.as_number());
    return result;
  });
}

std::vector<Padding> OpCall::paddings(std::string_view name) const {
  return read(name, [&](const Json& value) {
    std::vector<Padding> result;
    for (const Json& element : value.as_array()) {
      const Json::Array& pair = element.as_array();
      if (pair.size() != 2) fail("expected [before, after], not {} numbers", pair.size());
      result.push_back({resolve_size(pair[0]), resolve_size(pair[1])});
    }
    return result;
  });
}

size_t OpCall::axis(Value x, std::string_view name) const { return resolve_axis(integer(name), x.rank()); }

void require_rank(Value x, std::string_view role, size_t lowest, size_t highest) {
  if (x.rank() >= lowest && x.rank() <= highest) return;
  std::string wanted = highest == SIZE_MAX ? fmt::format("at least {}", lowest) : fmt::format("{}", lowest);
  if (highest != SIZE_MAX && highest != lowest) wanted += fmt::format(" to {}", highest);
  fail("{} has shape {}, but needs rank {}", role, format_shape(x.shape()), wanted);
}

void require_shape(Value x, std::string_view role, const Shape& shape) {
  if (x.shape() != shape) fail("{} has shape {}, but needs {}", role, format_shape(x.shape()), format_shape(shape));
}

}  // namespace gradc
