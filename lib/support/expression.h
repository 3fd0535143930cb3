// The syntax of expressions, such as `tanh(x @ w + b)` or `4 * width`, with Python's precedence.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/json.h"

namespace gradc {

constexpr int kDeepestExpression = 200;

struct Term {
  enum class Kind : uint8_t { Name, Literal, List, Operator, Call };
  Kind kind = Kind::Name;
  std::string text{};  // The name, the operator's symbol, or what is called.
  Json literal{};      // A number or a string.
  std::vector<size_t> operands{};
  std::string keyword{};  // Before it, as the argument of a call.
  int column = 0;         // In characters, from 1. An operator's is that of its symbol.
  size_t begin = 0;       // In bytes, with its operands and any brackets around it.
  size_t end = 0;
};

// Each term follows its operands, so the last is the whole, and a loop walks a sum of any length.
using Expression = std::vector<Term>;

// Errors give the column.
Expression parse_expression(std::string_view text);

bool is_plain_name(std::string_view name);   // It needs no backticks.
std::string as_term(std::string_view name);  // With them, if it does.

std::string place_of_column(int column);  // "column 7"

}  // namespace gradc
