// The op table. An op is one row and one function that builds primitives; its gradient, every back end, `gradc ops`
// and the checks on a graph file follow from those.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/value.h"

namespace gradc {

class OpCall;

enum class AttributeType : uint8_t { Integer, Number, Flag, Text, Integers, Numbers, Pairs, Any };

struct Attribute {
  std::string_view name;
  AttributeType type;
  std::string_view fallback{};  // As JSON. Empty when it may simply be absent.
  bool required = false;
  std::vector<std::string_view> choices{};  // The words that it may hold, if they are limited.
};

// A text attribute that holds one of `choices`. With no fallback, it is required.
inline Attribute one_of(std::string_view name, std::string_view fallback, std::vector<std::string_view> choices) {
  return {name, AttributeType::Text, fallback, fallback.empty(), std::move(choices)};
}

struct Parameter {
  enum class Kind : uint8_t {
    Operand,  // Shares its dtype with the other operands.
    Index,    // An integer tensor; a number is i64.
    Other,    // Of any dtype; a number is f32.
  };
  std::string name;
  Kind kind = Kind::Operand;
  bool optional = false;
  bool variadic = false;
};

// How the operands' shared dtype becomes the results'.
enum class Typing : uint8_t {
  Same,     // Results in the operands' compute type go back to their dtype.
  Promote,  // As Same, after integers and bools become f32.
  Float,    // As Same, and the operands must be floats.
  Counts,   // As Same for floats; integer and bool results stay as built.
  Compare,  // As Counts, and a number is rounded to the operands' dtype.
  AsBuilt,
};

// One value or several.
struct Results : std::vector<Value> {
  using std::vector<Value>::vector;
  Results(Value value) : std::vector<Value>{value} {}
  Results(std::vector<Value> values) : std::vector<Value>(std::move(values)) {}
};

// The block that a loop or a branch runs.
struct Subgraph {
  size_t arguments;
  std::vector<std::string> outputs;  // Their names, for messages.
  // Each `copy` of an unrolled body draws its own random numbers.
  std::function<std::vector<Value>(std::vector<Value> args, uint64_t copy)> build_copy;

  std::vector<Value> build(std::vector<Value> args) const { return build_copy(std::move(args), 0); }
};

struct Op {
  std::string name;
  // Such as "x, indices:index", "q, k, v, mask?:other" or "x...".
  std::string_view signature;
  std::vector<Attribute> attributes;
  Typing typing;
  std::string_view summary;
  std::function<Results(OpCall&)> build;
  // The first argument, known as the graph is built, picks the first or the second half of the rest. The other half is
  // never built, and `build` is given the picked half alone.
  bool branches = false;
  // Of a loop or a branch: the keys that name its blocks, and what stands in for `build`.
  std::vector<std::string_view> bodies{};
  std::function<Results(OpCall&, const std::vector<Subgraph>&)> build_with_bodies{};

  std::vector<Parameter> parameters() const;
  const Attribute* find_attribute(std::string_view attribute) const;  // Null when it takes none of that name.
};

struct OpFamily {
  std::string_view name;
  std::vector<Op> ops;
};

const std::vector<OpFamily>& op_families();
const Op* find_native_op(std::string_view name);  // Null when there is none.
// "x, w?; eps=1e-5"
std::string format_signature(const Op& op);

}  // namespace gradc
