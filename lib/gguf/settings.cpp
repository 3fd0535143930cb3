#include "gguf/settings.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "model/tensor_spec.h"
#include "support/error.h"
#include "support/expression.h"
#include "support/text.h"

namespace gradc::gguf {
namespace {

constexpr int64_t kLongestRange = 65'536;
constexpr size_t kDeepestSetting = 200;

using Numbers = const double*;

struct Function {
  std::string_view name;
  size_t arity;
  double (*apply)(Numbers);
  bool is_test = false;
};

constexpr double truth(bool holds) { return holds ? 1 : 0; }

// None fails, since both sides of a `where` are worked out. A result that is not finite is refused where it is used.
constexpr auto kFunctions = std::to_array<Function>({
    {"-", 1, [](Numbers x) { return -x[0]; }},
    {"+", 2, [](Numbers x) { return x[0] + x[1]; }},
    {"-", 2, [](Numbers x) { return x[0] - x[1]; }},
    {"*", 2, [](Numbers x) { return x[0] * x[1]; }},
    {"/", 2, [](Numbers x) { return x[0] / x[1]; }},
    {"//", 2, [](Numbers x) { return std::floor(x[0] / x[1]); }},
    {"%", 2, [](Numbers x) { return x[0] - x[1] * std::floor(x[0] / x[1]); }},
    {"**", 2, [](Numbers x) { return std::pow(x[0], x[1]); }},
    {"==", 2, [](Numbers x) { return truth(x[0] == x[1]); }, true},
    {"!=", 2, [](Numbers x) { return truth(x[0] != x[1]); }, true},
    {"<", 2, [](Numbers x) { return truth(x[0] < x[1]); }, true},
    {"<=", 2, [](Numbers x) { return truth(x[0] <= x[1]); }, true},
    {">", 2, [](Numbers x) { return truth(x[0] > x[1]); }, true},
    {">=", 2, [](Numbers x) { return truth(x[0] >= x[1]); }, true},
    {"and", 2, [](Numbers x) { return truth(x[0] != 0 && x[1] != 0); }, true},
    {"or", 2, [](Numbers x) { return truth(x[0] != 0 || x[1] != 0); }, true},
    {"not", 1, [](Numbers x) { return truth(x[0] == 0); }, true},
    {"where", 3, [](Numbers x) { return x[0] != 0 ? x[1] : x[2]; }},
    {"minimum", 2, [](Numbers x) { return std::min(x[0], x[1]); }},
    {"maximum", 2, [](Numbers x) { return std::max(x[0], x[1]); }},
    {"floor", 1, [](Numbers x) { return std::floor(x[0]); }},
    {"ceil", 1, [](Numbers x) { return std::ceil(x[0]); }},
    {"sqrt", 1, [](Numbers x) { return std::sqrt(x[0]); }},
    {"log", 1, [](Numbers x) { return std::log(x[0]); }},
});

struct KeyKind {
  std::string_view name;
  std::string_view description;
  bool (*admits)(const Json&);
};

bool is_count(const Json& x) { return x.is_integer() && x.as_integer() >= 0 && x.as_integer() <= INT32_MAX; }

constexpr auto kKeyKinds = std::to_array<KeyKind>({
    {"size", "a whole number from 1 to 2^31 - 1", [](const Json& x) { return is_count(x) && x.as_integer() > 0; }},
    {"count", "a whole number from 0 to 2^31 - 1", is_count},
    {"number", "a finite number that is not negative",
     [](const Json& x) { return x.is_number() && std::isfinite(x.as_number()) && x.as_number() >= 0; }},
    {"flag", "true or false", [](const Json& x) { return x.is_bool(); }},
    {"text", "a text", [](const Json& x) { return x.is_string(); }},
});

// A list is taken an element at a time.
Json apply_to_elements(const Function& function, std::span<const Json> args) {
  const auto list = std::ranges::find_if(args, &Json::is_array);
  Json::Array results(list == args.end() ? 1 : list->as_array().size());
  for (size_t i = 0; i < results.size(); ++i) {
    std::vector<double> numbers;
    for (const Json& arg : args) {
      if (arg.is_array() && arg.as_array().size() != results.size()) fail("two lists differ in length");
      numbers.push_back(parse_scalar(arg.is_array() ? arg.as_array()[i] : arg).real);
    }
    const double result = function.apply(numbers.data());
    results[i] = function.is_test ? Json(result != 0) : scalar_to_json(Scalar::of_real(result));
  }
  return list == args.end() ? results[0] : Json(std::move(results));
}

Json range_of(int64_t length) {
  if (length > kLongestRange) fail("a range of {} is past the limit of {}", length, kLongestRange);
  Json::Array list;
  for (int64_t i = 0; i < length; ++i) list.emplace_back(i);
  return list;
}

}  // namespace

Settings::Settings(const GgufFile& file, std::string prefix, Json definitions)
    : file_(file), prefix_(std::move(prefix)), definitions_(std::move(definitions)) {}

Json Settings::evaluate(std::string_view expression) {
  std::vector<Json> values;
  for (const Term& term : parse_expression(expression)) {
    std::vector<Json> args;
    for (const size_t operand : term.operands) args.push_back(std::move(values[operand]));
    if (!term.keyword.empty()) fail("a setting's functions take no keywords, such as {}", in_quotes(term.keyword));
    switch (term.kind) {
      case Term::Kind::Literal: values.push_back(term.literal); break;
      case Term::Kind::List: values.emplace_back(std::move(args)); break;
      case Term::Kind::Operator:
      case Term::Kind::Call: values.push_back(call(term.text, args)); break;
      case Term::Kind::Name:
        values.push_back(term.text == "true" || term.text == "false" ? Json(term.text == "true") : value_of(term.text));
    }
  }
  return values.back();
}

bool Settings::holds(std::string_view condition) { return parse_scalar(evaluate(condition)).real != 0; }

const Json& Settings::value_of(const std::string& name) {
  if (const auto known = values_.find(name); known != values_.end()) return known->second;
  const Json* definition = definitions_.find(name);
  if (definition == nullptr) {
    std::vector<std::string_view> names;
    for (const auto& setting : definitions_.as_object()) names.push_back(setting.first);
    fail("unknown setting {}{}", in_quotes(name), suggestion(name, names));
  }
  if (!open_.insert(name).second) fail("setting {} depends on itself", in_quotes(name));
  if (open_.size() > kDeepestSetting) fail("settings nest past the limit of {} levels", kDeepestSetting);
  Json value = within("setting " + in_quotes(name),
                      [&] { return definition->is_string() ? evaluate(definition->as_string()) : *definition; });
  open_.erase(name);
  return values_[name] = std::move(value);
}

std::set<std::string> Settings::unread_keys() const {
  std::set<std::string> unread;
  for (const auto& entry : file_.metadata) {
    if (entry.first.starts_with(prefix_) && !read_.contains(entry.first))
      unread.insert(entry.first.substr(prefix_.size()));
  }
  return unread;
}

Json Settings::call(const std::string& function, std::span<const Json> args) {
  if (std::ranges::count(kKeyKinds, function, &KeyKind::name) > 0 && (args.size() == 1 || args.size() == 2))
    return read_key(function, args);
  if (function == "tensor_count" && args.empty()) return file_.tensors.size();
  if (function == "arange" && args.size() == 1) return range_of(args[0].as_integer());
  if (function == "has" && args.size() == 1) return find_tensor(args[0].as_string()) != nullptr;
  if (function == "rows" && args.size() == 1) {
    const GgufTensor* tensor = find_tensor(args[0].as_string());
    if (tensor == nullptr) fail("the file has no tensor {}", in_quotes(args[0].as_string()));
    return tensor->shape.size() > 1 ? tensor->shape[0] : 1;
  }
  if ((function == "==" || function == "!=") && std::ranges::all_of(args, &Json::is_string))
    return (args[0].as_string() == args[1].as_string()) == (function == "==");
  for (const Function& known : kFunctions) {
    if (known.name == function && known.arity == args.size()) return apply_to_elements(known, args);
  }
  fail("no function {} takes {} argument{}", in_quotes(function), args.size(), args.size() == 1 ? "" : "s");
}

Json Settings::read_key(const std::string& kind, std::span<const Json> args) {
  const std::string key = prefix_ + args[0].as_string();
  const auto found = file_.metadata.find(key);
  if (found == file_.metadata.end()) {
    if (args.size() == 1) fail("the file lacks the key {}", in_quotes(key));
    return args[1];
  }
  read_.insert(key);
  const Json& value = found->second;
  const KeyKind& wanted = *std::ranges::find(kKeyKinds, kind, &KeyKind::name);
  if (!wanted.admits(value)) {
    const std::string shown = value.is_null()     ? "a list"
                              : value.is_string() ? in_quotes(value.as_string())
                                                  : value.dump();
    fail("key {} is {}, but must be {}", in_quotes(key), shown, wanted.description);
  }
  // Most are f32, and read better as 1e-05 than as 9.999999747378752e-06.
  if (kind != "number" || value.is_integer()) return value;
  const auto narrow = static_cast<float>(value.as_number());
  return narrow == value.as_number() ? Json(shortest_digits(narrow)) : value;
}

const GgufTensor* Settings::find_tensor(const std::string& name) const {
  const auto found = std::ranges::find(file_.tensors, name, &GgufTensor::name);
  return found == file_.tensors.end() ? nullptr : &*found;
}

}  // namespace gradc::gguf
