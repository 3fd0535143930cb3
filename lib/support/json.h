// A JSON value that keeps the order of its keys and the line that it came from.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace gradc {

class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;

  Json() = default;
  Json(bool value) : value_(value) {}
  template <std::integral Integer>
  Json(Integer value) : value_(static_cast<int64_t>(value)) {}
  Json(double value) : value_(value) {}
  Json(const char* value) : value_(std::string(value)) {}
  Json(std::string_view value) : value_(std::string(value)) {}
  Json(std::string value) : value_(std::move(value)) {}
  Json(Array value) : value_(std::move(value)) {}
  Json(Object value) : value_(std::move(value)) {}

  bool is_null() const { return std::holds_alternative<std::monostate>(value_); }
  bool is_bool() const { return std::holds_alternative<bool>(value_); }
  bool is_string() const { return std::holds_alternative<std::string>(value_); }
  bool is_array() const { return std::holds_alternative<Array>(value_); }
  bool is_object() const { return std::holds_alternative<Object>(value_); }
  bool is_number() const;   // The strings "nan", "inf" and "-inf" too.
  bool is_integer() const;  // 4.0 too.

  // Each fails with "expected a list, not the number 3" or the like.
  bool as_bool() const;
  int64_t as_integer() const;
  double as_number() const;
  const std::string& as_string() const;
  const Array& as_array() const;
  const Object& as_object() const;
  Array& as_array();
  Object& as_object();

  // Members of an object, in time linear in their count.
  const Json* find(std::string_view key) const;
  const Json& at(std::string_view key) const;
  Json& set(std::string_view key, Json value);  // A null value becomes an object first.
  // Fails on any other key, and suggests the nearest.
  void allow_keys(const std::vector<std::string_view>& keys) const;

  // One line with a space after each colon and comma. Numbers round-trip, and the non-finite ones become strings.
  std::string dump() const;

  // Where it stood in the UTF-8 text that it was parsed from. All zero if it was not.
  struct Place {
    int line = 0;
    uint32_t begin = 0;
    uint32_t end = 0;
  } place{};
  int line() const { return place.line; }

 private:
  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> value_;
};

// Refuses duplicate keys. Errors give the line and column.
Json parse_json(std::string_view text);

// UTF-8 text with spaces in place of its comments. Every byte keeps its position.
std::string blank_comments(std::string text);

}  // namespace gradc
