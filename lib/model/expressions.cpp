#include "model/expressions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "model/tensor_spec.h"
#include "ops/op.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor/formula.h"

namespace gradc {
namespace {

struct OperatorOp {
  std::string_view symbol;
  std::string_view op;
};

constexpr std::array<OperatorOp, 14> kOperatorOps = {{{"+", "add"},
                                                      {"-", "sub"},
                                                      {"*", "mul"},
                                                      {"/", "div"},
                                                      {"//", "floor_div"},
                                                      {"%", "mod"},
                                                      {"**", "pow"},
                                                      {"@", "matmul"},
                                                      {"==", "eq"},
                                                      {"!=", "ne"},
                                                      {"<", "lt"},
                                                      {"<=", "le"},
                                                      {">", "gt"},
                                                      {">=", "ge"}}};

bool is_arithmetic(std::string_view symbol) { return symbol.find_first_of("+-*/%") == 0; }

std::optional<Json> word_constant(std::string_view word) {
  if (word == "true" || word == "false") return word == "true";
  if (word == "inf") return std::numeric_limits<double>::infinity();
  if (word == "nan") return std::numeric_limits<double>::quiet_NaN();
  return word == "null" ? std::optional(Json()) : std::nullopt;
}

Json fold_numbers(std::string_view symbol, const Json& a, const Json& b) {
  if (a.is_integer() && b.is_integer()) {
    if (const std::optional<int64_t> exact = integer_arithmetic(symbol, a.as_integer(), b.as_integer())) return *exact;
  }
  const double x = a.as_number();
  const double y = b.as_number();
  if (symbol == "+") return x + y;
  if (symbol == "-") return x - y;
  if (symbol == "*") return x * y;
  if (symbol == "**") return std::pow(x, y);
  if (y == 0) fail("it divides by zero");
  if (symbol == "/") return x / y;
  // From the exact remainder, as the ops are: 1 / 0.1 rounds up to 10, yet 1 // 0.1 is 9.
  const double rest = std::fmod(x, y);
  const bool has_rounded_up = rest != 0 && (rest < 0) != (y < 0);
  if (symbol == "%") return has_rounded_up ? rest + y : rest;
  return std::round((x - rest) / y) - (has_rounded_up ? 1 : 0);
}

// Nothing for any other op, or where the op itself should make a value that is not finite.
std::optional<double> fold_call(std::string_view op, double x) {
  const double y = op == "sqrt" ? std::sqrt(x) : op == "exp" ? std::exp(x) : op == "log" ? std::log(x) : NAN;
  return std::isfinite(y) ? std::optional(y) : std::nullopt;
}

// Turns one expression into nodes, in two sweeps over its terms.
class ExpressionLowering {
 public:
  ExpressionLowering(const BodyNode& node, const Vocabulary& words, Names& taken, std::vector<BodyNode>& nodes)
      : node_(node), terms_(node.expression), words_(words), taken_(taken), nodes_(nodes), values_(terms_.size()) {}

  void run() {
    std::vector<bool> is_setting(terms_.size());
    for (size_t i = terms_.size(); i-- > 0;) {
      for (const size_t operand : terms_[i].operands)
        is_setting[operand] = is_setting[i] || (!terms_[operand].keyword.empty() && !takes_value(terms_[i], operand));
    }
    const size_t first_node = nodes_.size();
    for (size_t i = 0; i < terms_.size(); ++i) {
      const Term& term = terms_[i];
      values_[i] = within(place_of_column(term.column), [&] { return is_setting[i] ? setting(term) : value(term); });
    }
    if (nodes_.size() > first_node && nodes_.back().declaration.name == node_.declaration.name) return;
    const Term& whole = terms_.back();
    within(place_of_column(whole.column), [&] { emit(whole, {{"op", "identity"}}, {argument(terms_.size() - 1)}); });
  }

 private:
  // What a term comes to.
  struct Meaning {
    enum class Kind : uint8_t { Constant, Size, Tensor, Values } kind = Kind::Constant;
    Json json{};  // The constant, or the tensor's name. A size is its term's text, and values are a list's terms.
  };
  using Kind = Meaning::Kind;

  // Inside a block, its own name is the op's.
  const Block* block_called(const Term& call) const {
    const auto found = words_.blocks.find(call.text);
    const bool is_block = call.kind == Term::Kind::Call && found != words_.blocks.end();
    if (!is_block || (&found->second == words_.block && find_native_op(call.text) != nullptr)) return nullptr;
    return &found->second;
  }

  std::optional<size_t> position_of(const Term& call, const std::string& keyword) const {
    std::vector<std::string> names;
    if (const Block* block = block_called(call)) {
      names = block->args;
    } else if (const Op* op = find_native_op(call.text); op != nullptr && op->find_attribute(keyword) == nullptr) {
      for (const Parameter& parameter : op->parameters()) names.push_back(parameter.name);
    }
    const auto found = std::ranges::find(names, keyword);
    return found != names.end() ? std::optional<size_t>(found - names.begin()) : std::nullopt;
  }

  bool takes_value(const Term& call, size_t operand) const {
    return terms_[operand].keyword == "with" || position_of(call, terms_[operand].keyword);
  }

  std::string text_of(const Term& term) const {
    return term.kind == Term::Kind::Name ? term.text : node_.text.substr(term.begin, term.end - term.begin);
  }

  bool all_are(const Term& term, bool (*test)(const Meaning&)) const {
    return std::ranges::all_of(term.operands, [&](size_t operand) { return test(values_[operand]); });
  }
  static bool is_constant(const Meaning& x) { return x.kind == Kind::Constant; }
  static bool is_number(const Meaning& x) { return is_constant(x) && x.json.is_number(); }
  static bool is_size(const Meaning& x) { return x.kind == Kind::Size || (is_constant(x) && x.json.is_integer()); }

  std::optional<Meaning> folded(const Term& term) const {
    if (term.kind == Term::Kind::Literal) return Meaning{Kind::Constant, term.literal};
    if (term.kind == Term::Kind::Call && term.operands.size() == 1 && terms_[term.operands[0]].keyword.empty() &&
        all_are(term, is_number) && block_called(term) == nullptr) {
      if (const auto result = fold_call(term.text, values_[term.operands[0]].json.as_number()))
        return Meaning{Kind::Constant, *result};
    }
    if (term.kind != Term::Kind::Operator || !is_arithmetic(term.text) || !all_are(term, is_number))
      return std::nullopt;
    const Json& last = values_[term.operands.back()].json;
    if (term.operands.size() == 2)
      return Meaning{Kind::Constant, fold_numbers(term.text, values_[term.operands[0]].json, last)};
    return Meaning{Kind::Constant, last.as_number() == 0 ? Json(-last.as_number()) : fold_numbers("-", 0, last)};
  }

  Json attribute(size_t index) const {
    return values_[index].kind == Kind::Size ? Json(text_of(terms_[index])) : values_[index].json;
  }

  Meaning list_of(const Term& term) const {
    Json::Array list;
    for (const size_t operand : term.operands) list.push_back(attribute(operand));
    return {Kind::Constant, std::move(list)};
  }

  // In an attribute, a name is a word: a dimension, a choice or a block.
  Meaning setting(const Term& term) const {
    if (std::optional<Meaning> constant = folded(term)) return *std::move(constant);
    if (term.kind == Term::Kind::List) return list_of(term);
    if (const auto constant = term.kind == Term::Kind::Name ? word_constant(term.text) : std::nullopt)
      return {Kind::Constant, *constant};
    if (term.kind == Term::Kind::Call || !all_are(term, is_size) ||
        (!term.operands.empty() && !is_arithmetic(term.text)))
      fail("an attribute is a number, a word, a list, or integer arithmetic on dimensions");
    return {Kind::Size};
  }

  Meaning value(const Term& term) {
    if (std::optional<Meaning> constant = folded(term)) return *std::move(constant);
    if (term.kind == Term::Kind::Name) return named(term.text);
    if (term.kind == Term::Kind::List) return all_are(term, is_constant) ? list_of(term) : Meaning{Kind::Values};
    if (term.kind == Term::Kind::Call) return call(term);
    if (is_arithmetic(term.text) && term.text != "/" && term.text != "**" && all_are(term, is_size))
      return {Kind::Size};
    Json::Array args;
    for (const size_t operand : term.operands) args.push_back(argument(operand));
    const std::string_view op =
        args.size() == 1 ? "neg" : std::ranges::find(kOperatorOps, term.text, &OperatorOp::symbol)->op;
    return emit(term, {{"op", op}}, std::move(args));
  }

  Meaning named(const std::string& name) const {
    const Block* block = words_.block;
    if (block != nullptr && block->names.cover(name)) return {Kind::Tensor, name};
    if (block != nullptr && block->dims.contains(name)) return {Kind::Size};
    if (words_.graph.cover(name)) return {Kind::Tensor, name};
    if (words_.dims.contains(name)) return {Kind::Size};
    if (std::optional<Json> constant = word_constant(name)) return {Kind::Constant, *std::move(constant)};
    std::vector<std::string_view> known(words_.graph.own.begin(), words_.graph.own.end());
    if (block != nullptr) known.insert(known.end(), block->names.own.begin(), block->names.own.end());
    for (const auto& dim : words_.dims) known.push_back(dim.first);
    fail("unknown name {}{}", in_quotes(name), suggestion(name, known));
  }

  // As the object form writes it.
  Json argument(size_t index) const {
    const Meaning& meaning = values_[index];
    if (meaning.kind == Kind::Size) return Json::Object{{"dim", text_of(terms_[index])}};
    if (meaning.kind == Kind::Values)
      fail("a list that is an argument holds only numbers; join tensors with stack(), and give attributes by keyword");
    if (meaning.kind == Kind::Constant && meaning.json.is_string())
      fail("{} is text, which only an attribute can be; an odd name goes in backticks",
           in_quotes(meaning.json.as_string()));
    return meaning.json;
  }

  // A list may stand for several arguments, as in concat([a, b]).
  void add_arguments(size_t index, Json::Array& args) const {
    if (terms_[index].kind != Term::Kind::List) return args.push_back(argument(index));
    for (const size_t item : terms_[index].operands) args.push_back(argument(item));
  }

  // A list of numbers beside other arguments is a tensor, and so is one that a loop carries.
  bool stands_for_arguments(const Term& call, const Op* op, size_t operand) const {
    if (op == nullptr || op->signature.find("...") == std::string_view::npos) return false;
    const bool is_alone = call.operands.size() == 1 || !terms_[call.operands[1]].keyword.empty();
    return values_[operand].kind == Kind::Values || (is_alone && op->bodies.empty());
  }

  Meaning call(const Term& term) {
    const Block* block = block_called(term);
    const Op* op = block == nullptr ? find_native_op(term.text) : nullptr;
    if (block == nullptr && op == nullptr && term.text.find('.') == std::string::npos) fail_unknown_callee(term.text);
    Json::Object keys = {{block != nullptr ? "block" : "op", term.text}};
    Json dims = Json::Object{};
    Json::Array args;
    std::set<std::string_view> keywords;
    for (const size_t operand : term.operands) {
      const std::string& keyword = terms_[operand].keyword;
      if (keyword.empty()) {
        stands_for_arguments(term, op, operand) ? add_arguments(operand, args) : args.push_back(argument(operand));
        continue;
      }
      const std::optional<size_t> position = position_of(term, keyword);
      if (!keywords.insert(keyword).second || (position && *position < args.size() && !args[*position].is_null()))
        fail("{} is given twice", in_quotes(keyword));
      if (position) {
        args.resize(std::max(args.size(), *position + 1));
        args[*position] = argument(operand);
      } else if (keyword == "with") {
        add_arguments(operand, keys.emplace_back(keyword, Json::Array{}).second.as_array());
      } else if (keyword == "op" || keyword == "block" || keyword == "args") {
        fail("{} cannot be a keyword", in_quotes(keyword));
      } else if (is_block_dimension(block, op, keyword)) {
        dims.as_object().emplace_back(keyword, attribute(operand));
      } else {
        keys.emplace_back(keyword, attribute(operand));
      }
    }
    if (!dims.as_object().empty()) keys.emplace_back("dims", std::move(dims));
    return emit(term, std::move(keys), std::move(args));
  }

  static bool is_block_dimension(const Block* block, const Op* op, const std::string& keyword) {
    if (keyword == "results") return false;
    if (block != nullptr) return keyword != "repeat";
    return op != nullptr && !op->bodies.empty() && op->find_attribute(keyword) == nullptr &&
           std::ranges::count(op->bodies, keyword) == 0;
  }

  [[noreturn]] void fail_unknown_callee(const std::string& name) const {
    std::vector<std::string_view> known;
    for (const auto& block : words_.blocks) known.push_back(block.first);
    for (const OpFamily& family : op_families()) {
      for (const Op& op : family.ops) known.push_back(op.name);
    }
    fail("unknown op or block {}{}", in_quotes(name), suggestion(name, known));
  }

  // Of the names that the whole's blocks will put under the same prefix.
  bool is_taken_by_block(const std::string& suffix) const {
    const Term& whole = terms_.back();
    if (const Block* block = block_called(whole)) return block->names.own.contains(suffix);
    return std::ranges::any_of(whole.operands, [&](size_t operand) {
      const auto body =
          terms_[operand].keyword == "body" ? words_.blocks.find(terms_[operand].text) : words_.blocks.end();
      return body != words_.blocks.end() && body->second.names.own.contains(suffix);
    });
  }

  std::string inner_name(const std::string& callee) {
    const std::string stem = callee.substr(callee.rfind('.') + 1);
    for (int& count = counts_[stem];;) {
      const std::string suffix = ++count == 1 ? stem : stem + std::to_string(count);
      std::string name = node_.declaration.name + "." + suffix;
      if (!is_taken_by_block(suffix) && taken_.own.insert(name).second) return name;
    }
  }

  Meaning emit(const Term& term, Json::Object keys, Json::Array args) {
    std::string name = &term == &terms_.back() ? node_.declaration.name : inner_name(keys[0].second.as_string());
    keys.emplace_back("args", std::move(args));
    NodeDecl& made = nodes_.emplace_back(parse_node(name, keys)).declaration;
    made.attributes.place = node_.declaration.attributes.place;
    made.column = term.column;
    return {Kind::Tensor, std::move(name)};
  }

  const BodyNode& node_;
  const Expression& terms_;
  const Vocabulary& words_;
  Names& taken_;
  std::vector<BodyNode>& nodes_;
  std::vector<Meaning> values_;
  std::unordered_map<std::string, int> counts_;
};

}  // namespace

void expand_expressions(GraphBody& body, const Vocabulary& vocabulary) {
  Names taken = vocabulary.block != nullptr ? vocabulary.block->names : vocabulary.graph;
  for (BodyNode& node : std::exchange(body.nodes, {})) {
    if (node.expression.empty()) {
      body.nodes.push_back(std::move(node));
    } else {
      within(place_of(node.declaration), [&] { ExpressionLowering(node, vocabulary, taken, body.nodes).run(); });
    }
  }
}

std::vector<std::string> results_named_in(const Expression& expression) {
  std::vector<std::string> names;
  for (const Term& term : expression) {
    if (term.keyword != "results") continue;
    const auto add = [&](const Term& item) {
      names.push_back(item.literal.is_string() ? item.literal.as_string() : item.text);
    };
    if (term.kind != Term::Kind::List) add(term);
    for (const size_t item : term.operands) add(expression[item]);
  }
  return names;
}

std::optional<std::string> as_expression(const NodeDecl& node) {
  const auto is_name = [](const Argument& x) { return x.kind == Argument::Kind::Name; };
  if (!node.attributes.as_object().empty() || !node.results.empty() || !node.bodies.empty() ||
      !is_plain_name(node.op) || std::ranges::none_of(node.args, is_name)) {
    return std::nullopt;
  }
  std::vector<std::string> args;
  for (const Argument& x : node.args) {
    if (is_name(x) ? !is_plain_name(x.name) : x.kind != Argument::Kind::Number || !std::isfinite(x.number.real))
      return std::nullopt;
    args.push_back(is_name(x) ? x.name : scalar_to_json(x.number).dump());
  }
  const auto* infix = std::ranges::find(kOperatorOps, node.op, &OperatorOp::op);
  if (infix == kOperatorOps.end() || args.size() != 2 || args[0].starts_with('-'))
    return fmt::format("{}({})", node.op, join(args, ", "));
  return fmt::format("{} {} {}", args[0], infix->symbol, args[1]);
}

}  // namespace gradc
