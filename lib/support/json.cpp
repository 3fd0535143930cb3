#include "support/json.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

std::optional<double> non_finite_named(std::string_view text) {
  if (text == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (text == "inf") return std::numeric_limits<double>::infinity();
  if (text == "-inf") return -std::numeric_limits<double>::infinity();
  return std::nullopt;
}

[[noreturn]] void fail_expecting(std::string_view expected, const Json& json) {
  const std::string found = json.is_array()    ? "a list"
                            : json.is_object() ? "an object"
                            : json.is_string() ? "the text " + in_quotes(json.as_string())
                            : json.is_number() ? "the number " + json.dump()
                                               : json.dump();
  fail("expected {}, not {}", expected, found);
}

// Replaces bytes that are not UTF-8, which no JSON reader accepts, and escapes what a terminal would obey.
void append_string(const std::string& text, std::string& out) {
  const bool has_delete = text.find('\x7f') != std::string::npos;  // nlohmann escapes it only along with all non-ASCII.
  out += printable(nlohmann::json(text).dump(-1, ' ', has_delete, nlohmann::json::error_handler_t::replace));
}

void append_real(double value, std::string& out) {
  const std::string digits = std::isnan(value) ? "nan" : fmt::to_string(value);
  if (!std::isfinite(value)) {
    out += '"' + digits + '"';
  } else {
    // Other readers take "-0" for the integer 0.
    out += digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
  }
}

}  // namespace

bool Json::is_number() const {
  return std::holds_alternative<int64_t>(value_) || std::holds_alternative<double>(value_) ||
         (is_string() && non_finite_named(as_string()));
}

bool Json::is_integer() const {
  const auto* real = std::get_if<double>(&value_);
  // The low end is open because a literal just below it rounds to it.
  return real != nullptr ? *real == std::trunc(*real) && std::fabs(*real) < 0x1p63
                         : std::holds_alternative<int64_t>(value_);
}

bool Json::as_bool() const {
  if (!is_bool()) fail_expecting("true or false", *this);
  return std::get<bool>(value_);
}

int64_t Json::as_integer() const {
  if (!is_integer()) fail_expecting("an integer", *this);
  const auto* real = std::get_if<double>(&value_);
  return real != nullptr ? static_cast<int64_t>(*real) : std::get<int64_t>(value_);
}

double Json::as_number() const {
  if (const auto* real = std::get_if<double>(&value_)) return *real;
  if (const auto* integer = std::get_if<int64_t>(&value_)) return static_cast<double>(*integer);
  if (const auto named = is_string() ? non_finite_named(as_string()) : std::nullopt) return *named;
  fail_expecting("a number", *this);
}

const std::string& Json::as_string() const {
  if (!is_string()) fail_expecting("text in quotes", *this);
  return std::get<std::string>(value_);
}

const Json::Array& Json::as_array() const {
  if (!is_array()) fail_expecting("a list", *this);
  return std::get<Array>(value_);
}

const Json::Object& Json::as_object() const {
  if (!is_object()) fail_expecting("an object", *this);
  return std::get<Object>(value_);
}

Json::Array& Json::as_array() { return const_cast<Array&>(std::as_const(*this).as_array()); }
Json::Object& Json::as_object() { return const_cast<Object&>(std::as_const(*this).as_object()); }

const Json* Json::find(std::string_view key) const {
  const auto found = std::ranges::find(as_object(), key, &Object::value_type::first);
  return found != as_object().end() ? &found->second : nullptr;
}

const Json& Json::at(std::string_view key) const {
  const Json* member = find(key);
  if (member == nullptr) fail("the key {} is missing", in_quotes(key));
  return *member;
}

Json& Json::set(std::string_view key, Json value) {
  if (is_null()) value_ = Object{};
  if (const Json* member = find(key)) return const_cast<Json&>(*member) = std::move(value);
  return as_object().emplace_back(key, std::move(value)).second;
}

void Json::allow_keys(const std::vector<std::string_view>& keys) const {
  for (const auto& [name, value] : as_object()) {
    if (std::find(keys.begin(), keys.end(), name) != keys.end()) continue;
    std::string hint = suggestion(name, keys);
    if (hint.empty() && !keys.empty()) hint = " (the keys are " + join({keys.begin(), keys.end()}, ", ") + ")";
    fail("unknown key {}{}", in_quotes(name), hint);
  }
}

std::string Json::dump() const {
  std::string text;
  const auto append = [&text](const Json& json, const auto& self) -> void {
    const char* separator = "";
    if (json.is_array()) {
      text += '[';
      for (const Json& element : json.as_array()) {
        text += std::exchange(separator, ", ");
        self(element, self);
      }
      text += ']';
    } else if (json.is_object()) {
      text += '{';
      for (const auto& [key, member] : json.as_object()) {
        text += std::exchange(separator, ", ");
        append_string(key, text);
        text += ": ";
        self(member, self);
      }
      text += '}';
    } else if (json.is_string()) {
      append_string(json.as_string(), text);
    } else if (const auto* real = std::get_if<double>(&json.value_)) {
      append_real(*real, text);
    } else if (const auto* integer = std::get_if<int64_t>(&json.value_)) {
      text += std::to_string(*integer);
    } else {
      text += json.is_null() ? "null" : json.as_bool() ? "true" : "false";
    }
  };
  append(*this, append);
  return text;
}

}  // namespace gradc
