#include "support/expression.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

enum Precedence : uint8_t { Comparison, Sum, Product, Sign, Power };

struct Infix {
  std::string_view symbol;
  Precedence precedence;
};

// A symbol comes before any that it starts with.
constexpr std::array<Infix, 14> kInfixes = {{{"**", Power},
                                             {"//", Product},
                                             {"*", Product},
                                             {"/", Product},
                                             {"%", Product},
                                             {"@", Product},
                                             {"+", Sum},
                                             {"-", Sum},
                                             {"<=", Comparison},
                                             {">=", Comparison},
                                             {"==", Comparison},
                                             {"!=", Comparison},
                                             {"<", Comparison},
                                             {">", Comparison}}};

bool is_numeral(char c) { return c >= '0' && c <= '9'; }
bool starts_name(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || (c & 0x80) != 0; }
bool continues_name(char c) { return starts_name(c) || is_numeral(c); }
bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

// A part after a dot may be a number, as in "layers.0.w".
size_t length_of_name(std::string_view text) {
  if (text.empty() || !starts_name(text[0])) return 0;
  size_t length = 1;
  const auto continues_at = [&](size_t at) { return at < text.size() && continues_name(text[at]); };
  while (continues_at(length) || (continues_at(length + 1) && text[length] == '.')) ++length;
  return length;
}

class ExpressionParser {
 public:
  explicit ExpressionParser(std::string_view text) : text_(text) { skip(0); }

  Expression parse() && {
    expression(Comparison);
    if (!rest().empty()) fail_expecting("an operator");
    return std::move(terms_);
  }

 private:
  std::string_view rest() const { return text_.substr(at_); }

  // Moves past `count` bytes, and any space after them.
  void skip(size_t count) {
    end_ = at_ + count;
    const size_t next = std::min(text_.find_first_not_of(" \t\r\n", end_), text_.size());
    column_ += static_cast<int>(std::ranges::count_if(text_.substr(at_, next - at_), starts_character));
    at_ = next;
  }

  bool accept(std::string_view symbol) {
    if (!rest().starts_with(symbol)) return false;
    skip(symbol.size());
    return true;
  }

  [[noreturn]] static void fail_at(int column, std::string_view message) {
    fail("{}: {}", place_of_column(column), message);
  }

  [[noreturn]] void fail_expecting(std::string_view what) const {
    if (rest().empty()) fail_at(column_, fmt::format("expected {}, but the expression ends", what));
    const std::string_view found = rest().substr(0, std::max<size_t>(length_of_name(rest()), 1));
    const char* advice = found == "["   ? "; take part of a tensor with slice() or take()"
                         : found == "^" ? "; a power is written **"
                         : found == "&" || found == "|" || found == "~" ? "; use and(), or() and not()"
                                                                        : "";
    fail_at(column_, fmt::format("expected {}, not {}{}", what, in_quotes(found), advice));
  }

  Term start(Term::Kind kind) const { return {.kind = kind, .column = column_, .begin = at_}; }

  size_t add(Term term) {
    term.end = end_;
    terms_.push_back(std::move(term));
    return terms_.size() - 1;
  }

  // As far as its operators bind at least as tightly as `lowest`.
  size_t expression(Precedence lowest) {
    if (++depth_ > kDeepestExpression)
      fail_at(column_, fmt::format("the expression nests past the limit of {} levels", kDeepestExpression));
    size_t left = signed_operand();
    for (bool has_compared = false;;) {
      const auto* infix =
          std::ranges::find_if(kInfixes, [&](const Infix& one) { return rest().starts_with(one.symbol); });
      if (infix == kInfixes.end() || infix->precedence < lowest) break;
      if (infix->precedence == Comparison && std::exchange(has_compared, true))
        fail_at(column_, "comparisons do not chain; join them with and()");
      Term term = start(Term::Kind::Operator);
      term.text = infix->symbol;
      term.begin = terms_[left].begin;
      skip(infix->symbol.size());
      term.operands = {left, expression(infix->precedence == Power ? Sign : Precedence(infix->precedence + 1))};
      left = add(std::move(term));
    }
    --depth_;
    return left;
  }

  size_t signed_operand() {
    Term term = start(Term::Kind::Operator);
    if (accept("+")) return expression(Sign);
    if (!accept("-")) return operand();
    term.text = "-";
    term.operands = {expression(Sign)};
    return add(std::move(term));
  }

  size_t operand() {
    Term term = start(Term::Kind::Literal);
    const char first = rest().empty() ? '\0' : rest()[0];
    if (accept("(")) {
      const size_t inner = expression(Comparison);
      if (!accept(")")) fail_expecting(fmt::format("the ')' for {}", place_of_column(term.column)));
      terms_[inner].begin = term.begin;
      terms_[inner].end = end_;
      return inner;
    }
    if (accept("[")) {
      term.kind = Term::Kind::List;
      term.operands = items("]");
    } else if (is_numeral(first) || (first == '.' && rest().size() > 1 && is_numeral(rest()[1]))) {
      term.literal = number();
    } else if (first == '\'' || first == '"') {
      term.literal = quoted();
    } else if (first == '`' || starts_name(first)) {
      term.text = name();
      term.kind = accept("(") ? Term::Kind::Call : Term::Kind::Name;
      if (term.kind == Term::Kind::Call) term.operands = items(")");
    } else {
      fail_expecting("a name, a number or a bracket");
    }
    return add(std::move(term));
  }

  std::vector<size_t> items(std::string_view closer) {
    std::vector<size_t> found;
    while (!accept(closer)) {
      size_t item = expression(Comparison);
      if (closer == ")" && terms_[item].kind == Term::Kind::Name && accept("=")) {
        std::string keyword = std::move(terms_[item].text);
        terms_.pop_back();
        item = expression(Comparison);
        terms_[item].keyword = std::move(keyword);
      } else if (!found.empty() && !terms_[found.back()].keyword.empty()) {
        fail_at(terms_[item].column, "an argument with no keyword cannot follow one that has");
      }
      found.push_back(item);
      if (!accept(",") && !rest().starts_with(closer)) fail_expecting(fmt::format("',' or '{}'", closer));
    }
    return found;
  }

  Json number() {
    const char* first = rest().data();
    const char* last = first + rest().size();
    double real = 0;
    int64_t whole = 0;
    const auto as_real = std::from_chars(first, last, real);
    const auto as_whole = std::from_chars(first, last, whole);
    if (as_real.ec != std::errc()) fail_at(column_, "the number is out of range");
    skip(static_cast<size_t>(as_real.ptr - first));
    return as_whole.ec == std::errc() && as_whole.ptr == as_real.ptr ? Json(whole) : Json(real);
  }

  std::string name() {
    if (rest()[0] == '`') return quoted();
    std::string found(rest().substr(0, length_of_name(rest())));
    skip(found.size());
    return found;
  }

  // Inside, the quote is written twice.
  std::string quoted() {
    const std::string_view from = rest();
    std::string found;
    for (size_t at = 1; at < from.size(); found += from[at++]) {
      if (from[at] != from[0] || (++at < from.size() && from[at] == from[0])) continue;
      skip(at);
      return found;
    }
    fail_at(column_, fmt::format("this {} is never closed", from[0]));
  }

  std::string_view text_;
  size_t at_ = 0;
  size_t end_ = 0;  // Of the last token.
  int column_ = 1;
  int depth_ = 0;
  Expression terms_;
};

}  // namespace

Expression parse_expression(std::string_view text) { return ExpressionParser(text).parse(); }

bool is_plain_name(std::string_view name) { return !name.empty() && length_of_name(name) == name.size(); }

std::string as_term(std::string_view name) {
  if (is_plain_name(name)) return std::string(name);
  std::string text = "`";
  for (const char c : name) text.append(c == '`' ? 2 : 1, c);
  return text + "`";
}

std::string place_of_column(int column) { return fmt::format("column {}", column); }

}  // namespace gradc
