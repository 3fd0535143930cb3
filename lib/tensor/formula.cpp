#include "tensor/formula.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr std::string_view kArithmetic = "+-*/%";

bool is_integer_arithmetic(const Term& term) {
  return term.kind == Term::Kind::Name || (term.kind == Term::Kind::Literal && term.literal.is_integer()) ||
         (term.kind == Term::Kind::Operator && kArithmetic.find(term.text[0]) != std::string_view::npos);
}

std::optional<int64_t> integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0) return std::nullopt;
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1 && __builtin_mul_overflow(result, base, &result)) return std::nullopt;
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return std::nullopt;
  }
  return result;
}

}  // namespace

std::optional<int64_t> integer_arithmetic(std::string_view symbol, int64_t a, int64_t b) {
  int64_t result = 0;
  const auto unless = [&](bool fails) { return fails ? std::nullopt : std::optional(result); };
  if (symbol == "+") return unless(__builtin_add_overflow(a, b, &result));
  if (symbol == "-") return unless(__builtin_sub_overflow(a, b, &result));
  if (symbol == "*") return unless(__builtin_mul_overflow(a, b, &result));
  if (symbol == "**") return integer_power(a, b);
  if (b == 0 || (a == INT64_MIN && b == -1)) return std::nullopt;
  const bool rounds_up = a % b != 0 && (a < 0) != (b < 0);
  result = symbol == "%" ? a % b + (rounds_up ? b : 0) : a / b - (rounds_up ? 1 : 0);
  return unless(symbol == "/" && a % b != 0);
}

std::optional<Formula> Formula::parse(std::string_view text, const Dims& declared) {
  if (text.find_first_of(kArithmetic) == std::string_view::npos || declared.contains(text)) return std::nullopt;
  try {
    Expression terms = parse_expression(text);
    if (!std::ranges::all_of(terms, is_integer_arithmetic)) return std::nullopt;
    return Formula(text, std::move(terms));
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::set<std::string> Formula::names() const {
  std::set<std::string> found;
  for (const Term& term : terms_) {
    if (term.kind == Term::Kind::Name) found.insert(term.text);
  }
  return found;
}

int64_t Formula::evaluate(const Dims& dims) const {
  std::vector<int64_t> values;
  const auto value_of = [&](const Term& term) {
    if (term.kind == Term::Kind::Name) return size_of_dim(term.text, dims);
    if (term.kind == Term::Kind::Literal) return term.literal.as_integer();
    const int64_t a = term.operands.size() == 2 ? values[term.operands[0]] : 0;
    const int64_t b = values[term.operands.back()];
    if (const std::optional<int64_t> result = integer_arithmetic(term.text, a, b)) return *result;
    fail("{}: {} {} {} is not an integer of 64 bits", place_of_column(term.column), a, term.text, b);
  };
  within(in_quotes(text_), [&] {
    for (const Term& term : terms_) values.push_back(value_of(term));
  });
  return values.back();
}

std::optional<int64_t> Formula::solve(const std::string& name, int64_t size, Dims dims) const {
  const auto value_at = [&](int64_t guess) {
    dims[name] = guess;
    try {
      return evaluate(dims);
    } catch (const Error&) {
      return INT64_MAX;
    }
  };
  int64_t low = 0;
  for (int64_t high = kMaxElements; low < high;) {
    const int64_t middle = (low + high) / 2;
    if (value_at(middle) < size) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return value_at(low) == size && value_at(low + 1) != size ? std::optional(low) : std::nullopt;
}

std::string Formula::substitute(const std::function<std::optional<std::string>(const std::string&)>& replace) const {
  std::string text;
  size_t copied = 0;
  for (const Term& term : terms_) {
    const std::optional<std::string> other = term.kind == Term::Kind::Name ? replace(term.text) : std::nullopt;
    if (!other) continue;
    text += text_.substr(copied, term.begin - copied) + *other;
    copied = term.end;
  }
  return text + text_.substr(copied);
}

std::string as_factor(const std::string& text, const Dims& declared) {
  return Formula::parse(text, declared) ? "(" + text + ")" : as_term(text);
}

std::set<std::string> dimensions_in(const std::string& text) {
  const std::optional<Formula> formula = Formula::parse(text, {});
  std::set<std::string> names = formula ? formula->names() : std::set<std::string>{};
  names.insert(text);
  return names;
}

}  // namespace gradc
