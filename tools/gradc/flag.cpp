#include "flag.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/overloaded.h"
#include "tensor/shape.h"

namespace gradc::cli {
namespace {

// Not CLI::Range, which says "Value 0 not in range 1.000000 to inf", and lets NaN pass.
void check_ranges(const Flag& flag, auto number) {
  const auto real = static_cast<double>(number);
  for (const Flag::Range& range : flag.ranges) {
    if (!(real >= range.lowest && real <= range.highest)) fail("{} takes {}, not {}", flag.name, range.wording, number);
  }
}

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

void Flag::set_words(const std::vector<std::string>& words) const {
  for (const std::string& word : words) {
    if (!repeats() && word != words[0])
      fail("{} is given twice, as {} and {}: give it once", name, in_quotes(words[0]), in_quotes(word));
  }
  const auto parse = [&]<class Number>(Number* number) {
    *number = parse_number<Number>(name, words[0]);
    check_ranges(*this, *number);
  };
  visit_cases(
      target, [](bool* is_on) { *is_on = true; }, [&](std::string* word) { *word = words[0]; },
      [&](std::vector<std::string>* list) { *list = words; },
      [&]<class Number>(std::optional<Number>* number) { parse(&number->emplace()); }, parse);
}

Json Flag::value() const {
  return visit_cases(
      target, [](std::vector<std::string>* list) -> Json { return Json::Array(list->begin(), list->end()); },
      [](uint64_t* number) -> Json { return std::to_string(*number); },
      []<class Number>(std::optional<Number>* number) { return *number ? Json(**number) : Json(); },
      [](auto* plain) -> Json { return *plain; });
}

bool Flag::has_value() const {
  const Json now = value();
  if (now.is_bool()) return now.as_bool();
  return now.is_array() ? !now.as_array().empty() : now.is_string() ? !now.as_string().empty() : !now.is_null();
}

void Flag::set_value(const Json& saved) const {
  within(name, [&] { std::visit(ValueSetter{saved}, target); });
  if (const Json now = value(); now.is_number()) check_ranges(*this, now.as_number());
}

std::vector<Flag> operator+(std::vector<Flag> first, const std::vector<Flag>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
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
