// A size that is integer arithmetic on dimensions, such as "4 * width".
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "support/expression.h"
#include "tensor/shape.h"

namespace gradc {

class Formula {
 public:
  // Nothing for any other text, which may then be the name of a dimension. A name in `declared` is never arithmetic.
  static std::optional<Formula> parse(std::string_view text, const Dims& declared);

  std::set<std::string> names() const;
  int64_t evaluate(const Dims& dims) const;
  // The one value of `name` that gives `size`, for a formula that grows with it.
  std::optional<int64_t> solve(const std::string& name, int64_t size, Dims dims) const;
  // Its text, with what `replace` gives for each name that it knows.
  std::string substitute(const std::function<std::optional<std::string>(const std::string&)>& replace) const;

 private:
  Formula(std::string_view text, Expression terms) : text_(text), terms_(std::move(terms)) {}

  std::string text_;
  Expression terms_;
};

// `a symbol b` as Python has it, or nothing where that is not an integer of 64 bits.
std::optional<int64_t> integer_arithmetic(std::string_view symbol, int64_t a, int64_t b);

// A name or a formula, as it is written inside another formula.
std::string as_factor(const std::string& text, const Dims& declared);

// `text`, and the names in it if it may be a formula.
std::set<std::string> dimensions_in(const std::string& text);

}  // namespace gradc
