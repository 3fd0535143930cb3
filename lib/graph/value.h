// Handles to nodes, and the functions that add arithmetic to a graph. Arithmetic broadcasts, widens narrow operands,
// and gives its result in their compute type:
//
//   Value gelu = 0.5 * x * (1 + erf(x * std::numbers::sqrt2 / 2));   // f32, for an f16 `x` too
#pragma once

#include <vector>

#include "graph/graph.h"

namespace gradc {

class Value {
 public:
  Value() = default;
  Value(Graph& graph, NodeId id) : graph_(&graph), id_(id) {}
  explicit operator bool() const { return graph_ != nullptr; }

  Graph& graph() const { return *graph_; }
  NodeId id() const { return id_; }
  const Node& node() const { return (*graph_)[id_]; }
  Value arg(size_t index) const { return {*graph_, node().args[index]}; }

  DType dtype() const { return node().dtype; }
  const Shape& shape() const { return node().shape; }
  size_t rank() const { return shape().size(); }
  int64_t size() const { return node().size(); }
  int64_t dim(int64_t axis) const { return shape()[resolve_axis(axis, rank())]; }
  std::string type() const { return format_type(dtype(), shape()); }

 private:
  Graph* graph_ = nullptr;
  NodeId id_ = kNoNode;
};

using Axes = std::vector<size_t>;

std::vector<NodeId> ids_of(const std::vector<Value>& values);

// `args` is not empty.
Value make_node(Primitive primitive, const std::vector<Value>& args, DType dtype, Shape shape);

Value constant(Graph& graph, Tensor value);
Value fill(Graph& graph, DType dtype, Shape shape, Scalar value);
Value iota(Graph& graph, DType dtype, int64_t count);
Value number_like(Value partner, double value);  // A scalar of the partner's compute type.
Value zeros_like(Value x);

Value convert(Value x, DType dtype);  // A narrow float need not be rounded before it is stored.
Value cast(Value x, DType dtype);     // Always rounds.
Value widen(Value x);                 // To its compute type.

// An operand of a scalar function: a value, or a number that takes the type of the value beside it.
struct Operand {
  Operand(Value value) : value(value) {}
  Operand(double number) : number(number) {}
  Value value;
  double number = 0;
};

// Bools count as i32 in a function of numbers.
Value apply(Function function, const std::vector<Operand>& operands);

inline Value operator-(Value x) { return apply(Function::Neg, {x}); }
inline Value operator+(Operand a, Operand b) { return apply(Function::Add, {a, b}); }
inline Value operator-(Operand a, Operand b) { return apply(Function::Sub, {a, b}); }
inline Value operator*(Operand a, Operand b) { return apply(Function::Mul, {a, b}); }
inline Value operator/(Operand a, Operand b) { return apply(Function::Div, {a, b}); }
inline Value operator&(Operand a, Operand b) { return apply(Function::And, {a, b}); }
inline Value operator|(Operand a, Operand b) { return apply(Function::Or, {a, b}); }
inline Value operator<(Operand a, Operand b) { return apply(Function::Lt, {a, b}); }
inline Value operator>(Operand a, Operand b) { return apply(Function::Lt, {b, a}); }
inline Value operator<=(Operand a, Operand b) { return apply(Function::Le, {a, b}); }
inline Value operator>=(Operand a, Operand b) { return apply(Function::Le, {b, a}); }
inline Value operator~(Value x) { return apply(Function::Not, {x}); }
inline Value equal(Operand a, Operand b) { return apply(Function::Eq, {a, b}); }
inline Value not_equal(Operand a, Operand b) { return apply(Function::Ne, {a, b}); }
inline Value is_nan(Value x) { return not_equal(x, x); }
inline Value maximum(Operand a, Operand b) { return apply(Function::Max, {a, b}); }
inline Value minimum(Operand a, Operand b) { return apply(Function::Min, {a, b}); }
inline Value pow(Operand a, Operand b) { return apply(Function::Pow, {a, b}); }
inline Value where(Value condition, Operand a, Operand b) { return apply(Function::Where, {condition, a, b}); }
inline Value abs(Value x) { return apply(Function::Abs, {x}); }
inline Value sign(Value x) { return apply(Function::Sign, {x}); }
inline Value sqrt(Value x) { return apply(Function::Sqrt, {x}); }
inline Value rsqrt(Value x) { return apply(Function::Rsqrt, {x}); }
inline Value exp(Value x) { return apply(Function::Exp, {x}); }
inline Value log(Value x) { return apply(Function::Log, {x}); }
inline Value expm1(Value x) { return apply(Function::Expm1, {x}); }
inline Value log1p(Value x) { return apply(Function::Log1p, {x}); }
inline Value sin(Value x) { return apply(Function::Sin, {x}); }
inline Value cos(Value x) { return apply(Function::Cos, {x}); }
inline Value tanh(Value x) { return apply(Function::Tanh, {x}); }
inline Value sigmoid(Value x) { return apply(Function::Sigmoid, {x}); }
inline Value erf(Value x) { return apply(Function::Erf, {x}); }
inline Value floor(Value x) { return apply(Function::Floor, {x}); }
inline Value square(Value x) { return x * x; }

// The reduced axes stay, with size 1.
Value reduce(Function function, Value x, Axes axes);
inline Value sum(Value x, Axes axes) { return reduce(Function::Add, x, std::move(axes)); }
Value mean(Value x, const Axes& axes);
Axes all_axes(Value x);
int64_t count_along(Value x, const Axes& axes);
Value cumulative(Function function, Value x, size_t axis);  // Only Add has a gradient rule.
inline Value cumsum(Value x, size_t axis) { return cumulative(Function::Add, x, axis); }

// See prim::Contract. Narrow floats stay narrow as operands.
Value contract(Value a, Value b, size_t batch_axes, size_t depth_axes);

struct GradientRequest {
  Value output;
  std::vector<Value> inputs;
  Value gradient;            // Of the output, in its compute type.
  std::vector<bool> needed;  // For each input.
  bool differentiable;       // Whether the gradient may itself be differentiated.
};

// `value`, whose gradient goes to `inputs` by `rule`. The rule may return gradients that still have broadcast axes.
// It must capture no Value, because graphs are copied and rewritten: what it needs goes in `inputs`.
// What it recomputes from the inputs is recomputed in the backward pass, not stored from the forward one.
Value with_gradient(Value value, const std::vector<Value>& inputs, prim::GradientRule rule);
Value stop_gradient(Value x);
// A new node with the same value, so that a gradient can be taken with respect to this use alone.
Value alias(Value x);
// `x`, unless an element of the bool `fails` is true. Then the call fails with this message.
Value unless(Value fails, std::string failure, Value x);
// See prim::Materialize.
Value materialize(Value x);

}  // namespace gradc
