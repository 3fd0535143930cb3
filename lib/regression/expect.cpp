#include "regression/expect.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "model/graph_body.h"
#include "model/realize.h"
#include "model/tensor_spec.h"
#include "runtime/device_pool.h"
#include "support/text.h"
#include "tensor_io/tensor_file.h"

namespace gradc::regression {
namespace {

constexpr const char* kNoGradients = "the call gave no gradients; does the step lack \"grad\": true?";

using TensorIndex = std::unordered_map<std::string_view, const Tensor*>;

TensorIndex index_by_name(const NamedTensors& tensors) {
  TensorIndex index;
  for (const auto& [name, tensor] : tensors) index.emplace(name, &tensor);
  return index;
}

std::string hint_among(const std::string& name, const NamedTensors& tensors) {
  std::vector<std::string_view> names;
  for (const auto& named : tensors) names.push_back(named.first);
  return suggestion(name, names);
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// The expected values, in the result's shape only where they give none of their own.
Tensor expected_values(const std::string& key, const TensorSpec& spec, const Tensor& got, const Dims& dims) {
  if (std::holds_alternative<source::None>(spec.source)) fail("it needs \"data\" or \"file\"");
  const Shape shape = spec.shape ? resolve_extents(*spec.shape, dims) : got.shape();
  if (const auto* number = std::get_if<source::Number>(&spec.source)) {
    return Tensor::filled(fits_exactly(number->value, DType::I64) && !is_float(got.dtype()) ? DType::I64 : DType::F64,
                          shape, number->value);
  }
  if (const auto* data = std::get_if<source::Data>(&spec.source); data != nullptr && !spec.shape) {
    const bool is_flat = data->values.shape().size() <= 1;
    return is_flat && data->values.size() == got.size() ? data->values.reshaped(shape) : data->values;
  }
  if (const auto* file = std::get_if<source::File>(&spec.source); file != nullptr && !spec.shape) {
    const Tensor values = read_tensor(file->path, key, file->key);
    // A CSV cannot tell a vector from a column.
    const bool same = file->path.extension() == ".csv" && without_ones(values.shape()) == without_ones(shape);
    return same ? values.reshaped(shape) : values;
  }
  DimBinder binder{dims};
  return realize_table(spec, {key, Role::Constant, got.dtype(), {shape.begin(), shape.end()}}, binder, 0).values;
}

// Holds every i64 as well as every f64.
long double widened(Scalar value) { return is_whole(value) ? static_cast<long double>(value.integer) : value.real; }

Scalar range_end(const Json& entry, std::string_view key, double otherwise) {
  const Json* end = entry.find(key);
  const Scalar value = end != nullptr ? within(key, [&] { return parse_scalar(*end); }) : Scalar::of_real(otherwise);
  if (std::isnan(value.real)) fail("\"{}\" cannot be NaN", key);
  return value;
}

// Describes the elements that lie outside the range, as NaN does. No tolerance applies.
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

std::string describe(const StatBound& bound) {
  if (bound.min == bound.max) return std::to_string(bound.min);
  if (bound.max == StatBound{}.max) return fmt::format("at least {}", bound.min);
  return bound.min == 0 ? fmt::format("at most {}", bound.max) : fmt::format("{} to {}", bound.min, bound.max);
}

}  // namespace

const Json& member_or_empty(const Json& json, std::string_view key) {
  static const Json empty = Json::Object{};
  const Json* member = json.find(key);
  return member != nullptr ? *member : empty;
}

bool is_value_range(const Json& entry) {
  return entry.is_object() && (entry.find("min") != nullptr || entry.find("max") != nullptr);
}

StatBound StatBound::parse(const Json& json) {
  if (!json.is_object()) return {json.as_integer(), json.as_integer()};
  json.allow_keys({"min", "max", "devices"});
  const Json* min = json.find("min");
  const Json* max = json.find("max");
  if (min == nullptr && max == nullptr) fail("it needs \"min\" or \"max\"");
  StatBound bound;
  if (min != nullptr) bound.min = min->as_integer();
  if (max != nullptr) bound.max = max->as_integer();
  if (const Json* devices = json.find("devices")) bound.devices = parse_device_kinds(*devices);
  return bound;
}

bool StatBound::applies_to(const std::string& device) const {
  return devices.empty() || std::ranges::count(devices, kind_of_device(device)) > 0;
}

Expectation::Expectation(const Json& step, const Model& model, numerics::GivenTolerance tolerance, Noise noise)
    : expect_(member_or_empty(step, "expect")), model_(model), tolerance_(tolerance), noise_(std::move(noise)) {
  if (const Json* rtol = step.find("rtol")) tolerance_.rtol = within("rtol", [&] { return rtol->as_number(); });
  if (const Json* atol = step.find("atol")) tolerance_.atol = within("atol", [&] { return atol->as_number(); });
  tolerance_.validate();
  within("expect", [&] {
    expect_.allow_keys({"outputs", "gradients", "file", "stats", "error", "about"});
    if (!wants_error()) return;
    within("error", [&] { expect_.at("error").as_string(); });
    for (const std::string_view key : {"outputs", "gradients", "file", "stats"}) {
      if (expect_.find(key) != nullptr) fail("a step that ends in an error has no \"{}\" to check", key);
    }
  });
}

bool Expectation::is_blank() const {
  return std::ranges::all_of(expect_.as_object(), [](const auto& member) {
    return member.first == "about" || (member.second.is_object() && member.second.as_object().empty());
  });
}

bool Expectation::checks(const StepOutcome& outcome) const {
  const auto members = [&](std::string_view key) -> auto& { return member_or_empty(expect_, key).as_object(); };
  const auto binds = [&](const auto& stat) { return StatBound::parse(stat.second).applies_to(outcome.result.device); };
  return wants_error() || expect_.find("file") != nullptr || !members("outputs").empty() ||
         !members("gradients").empty() || (outcome.has_usual_stats && std::ranges::any_of(members("stats"), binds));
}

std::vector<std::string> Expectation::unmet(const StepOutcome& outcome) const {
  if (wants_error()) {
    const std::string& part = expect_.at("error").as_string();
    if (!outcome.error) return {fmt::format("expected an error with {}, but the step succeeded", in_quotes(part))};
    const std::string_view message = outcome.error->what();
    if (message.find(part) != std::string_view::npos) return {};
    return {fmt::format("expected an error with {}, but got: {}", in_quotes(part), message)};
  }
  if (outcome.error) throw Error(*outcome.error);
  return within("expect", [&] {
    std::vector<std::string> lines;
    within("outputs", [&] { check_tensors(false, outcome, lines); });
    within("gradients", [&] { check_tensors(true, outcome, lines); });
    std::ranges::move(within("file", [&] { return unmet_file(outcome.result); }), std::back_inserter(lines));
    if (outcome.has_usual_stats) within("stats", [&] { check_stats(outcome.result, lines); });
    return lines;
  });
}

std::optional<std::string> Expectation::difference(const std::string& key, const Tensor& got,
                                                   const Tensor& want) const {
  // Decimal digits stand for the nearest value of the result's dtype.
  const Tensor rounded = is_float(got.dtype()) ? want.converted(got.dtype()) : want;
  const numerics::Comparison comparison =
      numerics::compare_with_expected(got, rounded, tolerance_, [&] { return noise_(key); });
  return comparison.passed() ? std::nullopt : std::optional(comparison.describe());
}

std::optional<std::string> Expectation::unmet_tensor(const std::string& key, const Json& entry, const Tensor& got,
                                                     const Dims& dims) const {
  if (is_value_range(entry)) return unmet_range(entry, got);
  const TensorSpec spec = parse_tensor_spec(entry, model_.path.parent_path());
  if (spec.dtype && spec.dtype != got.dtype()) {
    return fmt::format("got dtype {}, want {}", name_of(got.dtype()), name_of(*spec.dtype));
  }
  return difference(key, got, expected_values(key, spec, got, dims));
}

void Expectation::check_tensors(bool gradients, const StepOutcome& outcome, std::vector<std::string>& lines) const {
  const NamedTensors& tensors = gradients ? outcome.result.gradients : outcome.result.outputs;
  const TensorIndex index = index_by_name(tensors);
  for (const auto& member : member_or_empty(expect_, gradients ? "gradients" : "outputs").as_object()) {
    const std::string& name = member.first;
    const auto found = index.find(name);
    std::optional<std::string> fault;
    if (gradients && member.second.is_null()) {
      model_.symbol(name);  // A misspelt name has no gradient either.
      if (!outcome.has_gradients) fault = kNoGradients;
      if (found != index.end()) fault = "there is one, but none was expected";
    } else if (found == index.end()) {
      fault = gradients && tensors.empty() ? kNoGradients : "the call did not give it" + hint_among(name, tensors);
    } else {
      fault = within(in_quotes(name), [&] {
        return unmet_tensor(gradients ? "grad." + name : name, member.second, *found->second, outcome.dims);
      });
    }
    if (fault) lines.push_back(fmt::format("{} {}: {}", gradients ? "gradient" : "output", in_quotes(name), *fault));
  }
}

std::vector<std::string> Expectation::unmet_file(const CallResult& result) const {
  const Json* file = expect_.find("file");
  if (file == nullptr) return {};
  const NamedTensors wanted = read_tensors(model_.path.parent_path() / file->as_string());
  if (wanted.empty()) fail("{} holds no tensors", in_quotes(file->as_string()));
  const NamedTensors results = result.tensors();
  TensorIndex index = index_by_name(results);
  if (results.size() == 1) index.emplace("", &results[0].second);  // A lone .npy names no member.
  std::vector<std::string> lines;
  for (const auto& [key, want] : wanted) {
    const auto found = index.find(key);
    const std::optional<std::string> fault =
        found == index.end() ? "the call did not give it" + hint_among(key, results)
                             : difference(key.empty() ? results[0].first : key, *found->second, want);
    if (fault) lines.push_back(fmt::format("{} in {}: {}", in_quotes(key), printable(file->as_string()), *fault));
  }
  return lines;
}

void Expectation::check_stats(const CallResult& result, std::vector<std::string>& lines) const {
  const Json& bounds = member_or_empty(expect_, "stats");
  std::vector<std::string_view> names;
  for (const auto& stat : result.stats.named()) {
    names.push_back(stat.first);
    const Json* json = bounds.find(stat.first);
    if (json == nullptr) continue;
    const StatBound bound = within(stat.first, [&] { return StatBound::parse(*json); });
    if (bound.applies_to(result.device) && !bound.allows(stat.second)) {
      lines.push_back(fmt::format("stat {}: got {}, want {}", stat.first, stat.second, describe(bound)));
    }
  }
  bounds.allow_keys(names);
}

}  // namespace gradc::regression
