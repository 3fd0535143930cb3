// One flag of a command: where its value goes, its help, and the rules that CLI11 holds it to.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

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
};

// Fails if the flag has a value outside one of its ranges.
void check_ranges(const Flag& flag);

}  // namespace gradc::cli
