// One flag of a command: where its value goes, its help, and the rules that CLI11 holds it to.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "support/error.h"
#include "support/json.h"
#include "support/text.h"

namespace gradc::cli {

struct Flag {
  using Target = std::variant<bool*, int*, int64_t*, uint64_t*, double*, std::optional<int64_t>*,
                              std::optional<double>*, std::string*, std::vector<std::string>*>;
  struct Range {
    double lowest;
    double highest;
    std::string wording;  // Follows "--flag takes".
  };

  std::string name;  // "--device", or "GRAPH" for a required positional argument.
  Target target;     // A bool takes no value, and a vector may be given again.
  std::string value_name;
  std::string help;
  std::vector<Range> ranges{};
  std::vector<std::string> needed{};
  std::vector<std::string> excluded{};

  // Each returns the flag with one more rule. Both ends of a range are allowed, and NaN is not.
  Flag between(double lowest, double highest, const std::string& wording = "") &&;
  Flag at_least(double lowest) &&;  // A whole number is also at most 2^40, as every count is.
  Flag needs(std::string other) &&;
  Flag excludes(std::string other) &&;

  bool is_positional() const { return !name.starts_with('-'); }
  bool takes_value() const { return !std::holds_alternative<bool*>(target); }
  bool repeats() const { return std::holds_alternative<std::vector<std::string>*>(target); }

  void set_words(const std::vector<std::string>& words) const;  // One for each time that it is given.

  // As a checkpoint remembers it. An optional number that has none is null.
  Json value() const;
  bool has_value() const;  // It is not null, false or empty.
  void set_value(const Json& saved) const;
};

std::vector<Flag> operator+(std::vector<Flag> first, const std::vector<Flag>& second);

// Between "--clip-norm" and a checkpoint's "clip_norm".
std::string key_of(const std::string& flag);
std::string command_line_name(OptionKey key);

// CLI11's own conversions would read 010 as octal.
template <class Number>
Number parse_number(const std::string& flag, const std::string& text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size()) {
    const char* wanted = std::is_unsigned_v<Number> ? "a whole number, 0 or more" : "a whole number";
    fail("{} takes {}, not {}", flag, std::is_floating_point_v<Number> ? "a number" : wanted, in_quotes(text));
  }
  return number;
}

}  // namespace gradc::cli
