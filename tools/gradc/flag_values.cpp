#include "flag_values.h"

#include <algorithm>
#include <charconv>

#include "support/text.h"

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
  void operator()(uint64_t* target) const {
    const std::string& digits = value.as_string();
    std::from_chars(digits.data(), digits.data() + digits.size(), *target);
  }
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

Json value_of(const Flag& flag) { return std::visit(ValueReader{}, flag.target); }

void set_value(const Flag& flag, const Json& value) {
  within(flag.name, [&] { std::visit(ValueSetter{value}, flag.target); });
  check_ranges(flag);
}

}  // namespace gradc::cli
