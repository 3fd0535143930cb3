#include "flag.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tensor/shape.h"

namespace gradc::cli {
namespace {

struct ValueReader {
  Json operator()(std::vector<std::string>* target) const { return Json::Array(target->begin(), target->end()); }
  Json operator()(uint64_t* target) const { return std::to_string(*target); }
  template <class Number>
  Json operator()(std::optional<Number>* target) const {
    return *target ? Json(**target) : Json();
  }
  template <class Plain>
  Json operator()(Plain* target) const {
    return *target;
  }
};

struct ValueSetter {
  const Json& value;

  void operator()(bool* target) const { *target = value.as_bool(); }
  void operator()(int* target) const { *target = static_cast<int>(value.as_integer()); }
  void operator()(int64_t* target) const { *target = value.as_integer(); }
  void operator()(double* target) const { *target = value.as_number(); }
  void operator()(uint64_t* target) const { *target = parse_number<uint64_t>("it", value.as_string()); }
  // A list is one word with commas, as --betas is.
  void operator()(std::string* target) const {
    std::vector<std::string> parts;
    if (value.is_array()) std::ranges::transform(value.as_array(), std::back_inserter(parts), &Json::dump);
    *target = value.is_array() ? join(parts, ",") : value.as_string();
  }
  void operator()(std::vector<std::string>* target) const {
    for (const Json& word : value.as_array()) target->push_back(word.as_string());
  }
  template <class Number>
  void operator()(std::optional<Number>* target) const {
    if (!value.is_null()) (*this)(&target->emplace());
  }
};

}  // namespace

Flag Flag::between(double lowest, double highest, const std::string& wording) && {
  ranges.push_back({lowest, highest, wording.empty() ? fmt::format("{} to {}", lowest, highest) : wording});
  return std::move(*this);
}

Flag Flag::at_least(double lowest) && {
  const bool is_real =
      std::holds_alternative<double*>(target) || std::holds_alternative<std::optional<double>*>(target);
  if (!is_real) ranges.push_back({-INFINITY, kMaxElements, "at most 2^40"});
  return std::move(*this).between(lowest, INFINITY, fmt::format("{} or more", lowest));
}

Flag Flag::needs(std::string other) && {
  needed.push_back(std::move(other));
  return std::move(*this);
}

Flag Flag::excludes(std::string other) && {
  excluded.push_back(std::move(other));
  return std::move(*this);
}

Json Flag::value() const { return std::visit(ValueReader{}, target); }

bool Flag::has_value() const {
  const Json now = value();
  if (now.is_bool()) return now.as_bool();
  return now.is_array() ? !now.as_array().empty() : now.is_string() ? !now.as_string().empty() : !now.is_null();
}

void Flag::set_value(const Json& saved) const {
  within(name, [&] { std::visit(ValueSetter{saved}, target); });
  check_ranges(*this);
}

std::string key_of(const std::string& flag) {
  std::string key = flag.substr(2);
  std::ranges::replace(key, '-', '_');
  return key;
}

std::string command_line_name(OptionKey key) {
  if (key.text == Option::FindNonFinite.text) return "gradc run --check-finite";
  if (key.text == Option::ListOnnxOps.text) return "gradc ops --onnx";
  if (key.text == Option::WriteBaseline.text) return "gradc bench --json";
  std::string flag = fmt::format("--{}", key.text);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

}  // namespace gradc::cli
