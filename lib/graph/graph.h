// The first IR: immutable primitive nodes with static shapes, each listed after its arguments.
//
// Arithmetic is done only on compute types. A narrow dtype (f16, u8, ...) appears on leaves, conversions, nodes that
// move data, and the operands of products.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/affine.h"
#include "graph/function.h"
#include "tensor/tensor.h"

namespace gradc {

using NodeId = int32_t;
constexpr NodeId kNoNode = -1;

class Value;
struct GradientRequest;

// What attention makes of a row of scores that has no softmax.
enum class AttentionSoftmax : uint8_t {
  Safe,     // A row of -infinity has zero weights. One that holds a NaN or +infinity has NaN weights.
  Plain,    // Both have NaN weights.
  Guarded,  // Both have zero weights, and pass no gradient to their scores.
};

namespace prim {

// The tensor in one of the program's slots.
struct Input {
  size_t slot;
  bool operator==(const Input&) const = default;
};

struct Constant {
  Tensor value;
  bool operator==(const Constant& other) const { return value.same_bits(other.value); }
};

struct Fill {
  Scalar value;
  bool operator==(const Fill&) const = default;
};

// 0, 1, 2, ... along its one axis, as i32 or i64.
struct Iota {
  bool operator==(const Iota&) const = default;
};

// A scalar function of arguments that all have the node's shape.
struct Map {
  Function function;
  bool operator==(const Map&) const = default;
};

// To the node's dtype. Without `rounds`, a float may keep its wider precision until it is stored.
struct Convert {
  bool rounds;
  bool operator==(const Convert&) const = default;
};

// By Add, Mul, Max or Min. The axes, in rising order, stay with size 1.
struct Reduce {
  Function function;
  std::vector<size_t> axes;
  bool operator==(const Reduce&) const = default;
};

// Running sums along the middle axis of [outer, length, inner].
struct Scan {
  bool operator==(const Scan&) const = default;
};

struct Reshape {
  bool operator==(const Reshape&) const = default;
};

// result[position] = argument[axes[0](position), axes[1](position), ...], or `fill` where that is out of range.
// Transposes, broadcasts, slices, flips, padding and sliding windows are all views.
struct View {
  std::vector<Affine> axes;
  Scalar fill;
  bool operator==(const View&) const = default;
};

struct Concat {
  size_t axis;
  bool operator==(const Concat&) const = default;
};

// Passes on an integer in [0, limit). Any other fails the call, and reads as 0 until the call ends.
struct CheckIndex {
  int64_t limit;
  bool operator==(const CheckIndex&) const = default;
};

// (x[outer, length, inner], index[outer, count, inner]) -> x[o, index[o, c, i], i]. Indices are in range.
struct Gather {
  bool operator==(const Gather&) const = default;
};

// The adjoint of Gather: (updates, index), both [outer, count, inner], summed into zeros of [outer, length, inner].
struct Scatter {
  bool operator==(const Scatter&) const = default;
};

// (a[batch..., rows..., depth...], b[batch..., columns..., depth...]) -> [batch..., rows..., columns...], summed over
// depth. The operands share a float dtype, and the result has its compute type. A convolution is this over a window.
struct Contract {
  size_t batch_axes;
  size_t depth_axes;
  bool operator==(const Contract&) const = default;
};

// (q[batch, queries, heads, depth], k[batch, keys, heads, depth], v[batch, keys, heads, value_depth],
//  f32 mask?, bool keep?) -> [batch, queries, heads, value_depth]. Mask and keep are [batch, heads, queries, keys],
// and a score is (keep ? scale * q . k : 0) + mask, rounded to f32.
// Result 1, f32 [batch, heads, queries, 2], is each row's log-sum-exp and what rounding it to f32 left out. One number
// would not do: beside a mask of -1e9, the logarithm of the row's total is lost.
struct Attention {
  double scale;
  bool causal;
  AttentionSoftmax softmax;
  bool operator==(const Attention&) const = default;
};

// (q, k, v, output, output gradient, log-sum-exp, mask?, keep?) -> dq. Results 1 and 2 are dk and dv.
struct AttentionBack {
  Attention forward;
  bool operator==(const AttentionBack&) const = default;
};

// A further result of its argument.
struct Result {
  size_t index;
  bool operator==(const Result&) const = default;
};

// Gives the gradient of each input, or an empty Value for none.
using GradientRule = std::function<std::vector<Value>(const GradientRequest&)>;

// (value, inputs...) -> value. With a rule, gradients skip how the value was computed and go to the inputs by that
// rule. With none it only gives the value an identity of its own.
struct Alias {
  std::shared_ptr<const GradientRule> rule;
  bool operator==(const Alias&) const = default;
};

}  // namespace prim

using Primitive =
    std::variant<prim::Input, prim::Constant, prim::Fill, prim::Iota, prim::Map, prim::Convert, prim::Reduce,
                 prim::Scan, prim::Reshape, prim::View, prim::Concat, prim::CheckIndex, prim::Gather, prim::Scatter,
                 prim::Contract, prim::Attention, prim::AttentionBack, prim::Result, prim::Alias>;

enum class Phase : uint8_t { Forward, Backward, Update };

// The user's node or tensor that a primitive was built for.
struct Origin {
  int32_t source = -1;  // Into Graph::sources, or -1 for none.
  Phase phase = Phase::Forward;
  bool operator==(const Origin&) const = default;
};

struct Source {
  std::string name;
  std::string op;  // Empty for a tensor.
};

struct Node {
  Primitive primitive;
  std::vector<NodeId> args;
  DType dtype = DType::F32;
  Shape shape;
  Origin origin{};

  template <class P>
  bool is() const {
    return std::holds_alternative<P>(primitive);
  }
  template <class P>
  const P* as() const {
    return std::get_if<P>(&primitive);
  }
  int64_t size() const { return element_count(shape); }
};

// The arguments that a node's value is computed from: all but the inputs of an Alias's rule.
inline std::span<const NodeId> data_args(const Node& node) {
  return {node.args.data(), node.is<prim::Alias>() ? 1 : node.args.size()};
}

class Graph {
 public:
  // The node takes the graph's current origin.
  NodeId add(Primitive primitive, std::vector<NodeId> args, DType dtype, Shape shape);
  // References stay valid while nodes are added.
  const Node& operator[](NodeId id) const { return *nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }

  // "'h' (relu)", "the gradient of 'h' (relu)" or "the update of 'w'".
  std::string describe(Origin of) const;
  // "h", "grad.h" or "update.w".
  std::string label(Origin of) const;

  std::vector<Source> sources;
  Origin origin;

 private:
  std::vector<std::shared_ptr<const Node>> nodes_;
};

// A tensor that outlives a call: an input, a param, state, or an optimizer's moment.
struct Slot {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;
  bool is_param = false;  // It seldom changes between calls, so a packed copy of it is worth keeping.
};

// A slot's value after a successful call.
struct Commit {
  size_t slot;
  NodeId value;
};

// Everything that one call computes.
struct Program {
  Graph graph;
  std::vector<Slot> slots;
  std::vector<NodeId> outputs;
  std::vector<Commit> commits;
};

// For each node, whether one of `results` depends on it.
std::vector<bool> ancestors_of(const Graph& graph, const std::vector<NodeId>& results);
// The outputs, then the committed values.
std::vector<NodeId> results_of(const Program& program);

std::string name_of(const Primitive& primitive);
std::string format_program(const Program& program);
// Throws on a node whose arguments, shape or dtype do not fit its primitive.
void verify_program(const Program& program);

}  // namespace gradc
