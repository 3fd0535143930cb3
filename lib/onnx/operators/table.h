// All the operators. They are apart from the native ops, so a graph that uses none does not pay to build them.
// Each is one row, which says all that gradc knows of it:
//
//   row("Div", "a, b", {}, Same, build_div).imports_as("div", translate_div).infers(broadcast_shape),
//
// Unless a native op always means the same, the row defines an op, "onnx.Div", with the inputs, attributes and meaning
// of the operator's latest version. An imported node starts as that op, and the row's rule may then rewrite it.
//
// An operator of another domain has that in its name: the row "com.microsoft.Gelu" defines "onnx.com.microsoft.Gelu".
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/model.h"
#include "onnx/import/inference.h"
#include "ops/op.h"

namespace gradc::onnx {

constexpr std::string_view kOpPrefix = "onnx.";

// The last whose changes are known. In a later one, an operator is refused if it has a new attribute, input or type.
constexpr int64_t kLatestOpset = 29;

// What spelled-out attention becomes where its ranks are not known ahead.
constexpr std::string_view kSpelledAttention = "onnx.SpelledAttention";

struct Operator {
  // Brings a node of an older opset up to date, refuses it, or makes it the target where that means exactly the same.
  using Rule = void (*)(Translation&);

  // What it does with an input of a small type. See small_types.h.
  enum class SmallTypes : uint8_t {
    Refused,
    Read,   // Its result has none, unless its dtype attribute or its inference says so.
    Moved,  // Its result has the first input's.
  };

  std::string_view name;
  std::optional<Op> op{};

  // How it is imported.
  int64_t first_opset = 1;    // An earlier one gave it another meaning.
  std::string_view target{};  // Another op, which it always becomes unless there is a rule.
  Rule rule = nullptr;
  std::vector<std::string_view> ignored{};  // Attributes that change nothing here. Any other unknown one is refused.
  size_t first_non_weight = SIZE_MAX;       // From this input on, a float initialiser is no param...
  Role non_weight_role = Role::Constant;    // ...but this...
  size_t end_of_non_weights = SIZE_MAX;     // ...until this one.
  SmallTypes small_types = SmallTypes::Refused;
  bool has_equal_outputs = false;   // It makes as many as the node lists, named or not, all of one kind.
  std::string_view pattern_root{};  // Of a row that is in no file: a pattern that ends in this makes it.

  // What is known of its first result before sizes are bound. The first of these three that applies gives the dtype,
  // and failing all, the op's typing does. So a row whose result has not its operands' dtype must state one.
  std::string_view dtype_attribute{};  // It holds a TensorProto.DataType, and is imported as a dtype's name.
  std::optional<DType> dtype{};
  std::optional<size_t> dtype_input{};
  Inference inference{};

  Operator& since(int64_t opset) { return set(first_opset, opset); }
  Operator& imports_as(std::string_view other, Rule by = nullptr) { return set(target, other).set(rule, by); }
  Operator& translated_by(Rule by) { return set(rule, by); }
  Operator& ignores(std::vector<std::string_view> attributes) { return set(ignored, std::move(attributes)); }
  Operator& constants_from(size_t input, size_t end = SIZE_MAX) {
    return set(first_non_weight, input).set(end_of_non_weights, end);
  }
  Operator& reads_small_types() { return set(small_types, SmallTypes::Read); }
  Operator& moves_small_types() { return set(small_types, SmallTypes::Moved); }
  Operator& state_from(size_t input) { return set(first_non_weight, input).set(non_weight_role, Role::State); }
  Operator& with_equal_outputs() { return set(has_equal_outputs, true); }
  Operator& matched_at(std::string_view root) { return set(pattern_root, root); }
  Operator& gives_dtype_in(std::string_view attribute) { return set(dtype_attribute, attribute); }
  Operator& gives(DType fixed) { return set(dtype, fixed); }
  Operator& gives_dtype_of(size_t input) { return set(dtype_input, input); }
  Operator& infers(Inference by) { return set(inference, std::move(by)); }

 private:
  template <class Field, class Given>
  Operator& set(Field& field, Given given) {
    field = std::move(given);
    return *this;
  }
};

inline Operator row(std::string_view name) { return {name}; }
Operator row(std::string_view name, std::string_view signature, std::vector<Attribute> attributes, Typing typing,
             Value (*build)(OpCall&));
Operator row(std::string_view name, std::string_view signature, std::vector<Attribute> attributes, Typing typing,
             Results (*build)(OpCall&));

std::vector<const Op*> defined_ops();  // By name.
// Each gives null when there is none.
const Operator* find_operator(std::string_view name);  // "Div", as a file names it.
const Op* find_any_op(std::string_view name);          // "onnx.Div" or "div".

struct SupportedOperator {
  std::string name;
  std::vector<std::string> becomes;
};
std::vector<SupportedOperator> supported_operators();

}  // namespace gradc::onnx
