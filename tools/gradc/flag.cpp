#include "flag.h"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "tensor/shape.h"

namespace gradc::cli {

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

}  // namespace gradc::cli
