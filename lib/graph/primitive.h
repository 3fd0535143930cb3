// The primitives that graphs are made of. Each has a row of traits here, and a check of its shapes in verify.cpp.
// A pass asks the traits, unless it must treat each primitive in its own way. Then it visits them all, with no
// catch-all, so that a new primitive does not compile until it has a lowering, a gradient, a bound and a reference.
//
// Arithmetic is done only on compute types. A narrow dtype (f16, u8, ...) appears on leaves, conversions, nodes that
// move data, and the operands of products.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/affine.h"
#include "graph/function.h"
#include "tensor/tensor.h"

namespace gradc {

class Value;
struct GradientRequest;

// What a result has to do with its arguments.
enum class Category : uint8_t {
  Opaque,       // Any element may depend on any other.
  Resident,     // It has none, and is in memory before any kernel runs.
  Generated,    // It has none, and follows from the position alone.
  Elementwise,  // Each element comes from those at the same position.
  Identity,     // It is the first argument. The others only annotate it, and simplifying drops the node.
  Reshape,      // It is the argument's memory.
  View,         // It is the argument's elements, in other places.
};

enum class Lowered : uint8_t {
  Root,    // Once, in a kernel with a body, which others may join.
  Inline,  // In the body of each kernel that uses it, unless it is better stored.
  Whole,   // As a kernel of its own kind, with no body.
  ByLoop,  // By no kernel. A loop's control gives it, or it lies in memory that moves from pass to pass.
};

// How a kernel comes by a node's arguments.
enum class Reads : uint8_t {
  Stored,   // From memory, in row-major order.
  Strided,  // From memory, through any views.
  Table,    // The first as Stored, and the rest as Values.
  Update,   // The first as Values, and the rest as Stored.
  Values,   // An element at a time, so that they may be inlined.
};

// The defaults promise nothing.
struct PrimitiveTraits {
  std::string_view name;
  Category category = Category::Opaque;
  Lowered lowered = Lowered::Root;
  Reads reads = Reads::Stored;
  size_t results = 1;        // The node is result 0, and a prim::Result stands for each other.
  bool is_costly = false;    // Whether it is better stored than computed twice.
  bool copies = false;       // Whether each element is a copy of one in an argument.
  bool accumulates = false;  // Whether each element gathers `terms()` from the first argument. With none, a sum is 0.
  bool can_fail = false;     // Whether it may stop the call's commits.
};

// What attention makes of a row of scores that has no softmax.
enum class AttentionSoftmax : uint8_t {
  Safe,     // A row of -infinity has zero weights. One that holds a NaN or +infinity has NaN weights.
  Plain,    // Both have NaN weights.
  Guarded,  // Both have zero weights, and pass no gradient to their scores.
};

namespace prim {

// The tensor in one of the program's slots.
struct Input {
  static constexpr PrimitiveTraits kTraits{"input", Category::Resident};
  size_t slot;
  bool operator==(const Input&) const = default;
};

struct Constant {
  static constexpr PrimitiveTraits kTraits{"constant", Category::Resident};
  Tensor value;
  bool operator==(const Constant& other) const { return value.same_bits(other.value); }
};

struct Fill {
  static constexpr PrimitiveTraits kTraits{"fill", Category::Generated, Lowered::Inline};
  Scalar value;
  bool operator==(const Fill&) const = default;
};

// 0, 1, 2, ... along its one axis, as i32 or i64.
struct Iota {
  static constexpr PrimitiveTraits kTraits{"iota", Category::Generated, Lowered::Inline};
  bool operator==(const Iota&) const = default;
};

// A scalar function of arguments that all have the node's shape.
struct Map {
  static constexpr PrimitiveTraits kTraits{"map", Category::Elementwise, Lowered::Inline, Reads::Values};
  Function function;
  bool operator==(const Map&) const = default;
};

// To the node's dtype. Without `rounds`, a float may keep its wider precision until it is stored.
struct Convert {
  static constexpr PrimitiveTraits kTraits{"convert", Category::Elementwise, Lowered::Inline, Reads::Values};
  bool rounds;
  bool operator==(const Convert&) const = default;
};

// u8[..., bytes] -> the floats that those blocks hold, as F32, F16 or BF16. A narrow float may keep its wider precision
// until it is stored. Whatever reads this decodes as it loads, so the floats are written out only on request.
struct Dequantise {
  static constexpr PrimitiveTraits kTraits{.name = "dequantise", .lowered = Lowered::Inline};
  BlockFormat format;
  bool operator==(const Dequantise&) const = default;
};

// By Add, Mul, Max or Min. The axes, in rising order, stay with size 1.
struct Reduce {
  static constexpr PrimitiveTraits kTraits{.name = "reduce", .reads = Reads::Values, .accumulates = true};
  Function function;
  std::vector<size_t> axes;
  int64_t terms(const Shape& x) const {
    int64_t count = function == Function::Add || function == Function::Mul ? 1 : 0;  // The others pick one.
    for (const size_t axis : axes) count *= x[axis];
    return count;
  }
  bool operator==(const Reduce&) const = default;
};

// Running totals, by Add or Mul, along the middle axis of [outer, length, inner].
struct Cumulative {
  static constexpr PrimitiveTraits kTraits{.name = "cumulative", .lowered = Lowered::Whole, .accumulates = true};
  Function function = Function::Add;
  static int64_t terms(const Shape& x) { return x[1]; }
  bool operator==(const Cumulative&) const = default;
};

struct Reshape {
  static constexpr PrimitiveTraits kTraits{"reshape", Category::Reshape, Lowered::Inline, Reads::Values};
  bool operator==(const Reshape&) const = default;
};

// Its argument, read back from memory. No kernel both computes the argument and uses this, and no work on this is
// shared with work on the argument.
struct Materialize {
  static constexpr PrimitiveTraits kTraits{"materialize", Category::Reshape, Lowered::Inline, Reads::Stored};
  bool operator==(const Materialize&) const = default;
};

// result[position] = argument[axes[0](position), axes[1](position), ...], or `fill` where that is out of range.
// Transposes, broadcasts, slices, flips, padding and sliding windows are all views.
struct View {
  static constexpr PrimitiveTraits kTraits{"view", Category::View, Lowered::Inline, Reads::Values};
  std::vector<Affine> axes;
  Scalar fill;
  bool operator==(const View&) const = default;
};

struct Concat {
  static constexpr PrimitiveTraits kTraits{.name = "concat", .reads = Reads::Values, .copies = true};
  size_t axis;
  bool operator==(const Concat&) const = default;
};

// Passes on an integer in [0, limit). Any other fails the call, and reads as 0 until the call ends.
struct CheckIndex {
  static constexpr PrimitiveTraits kTraits{
      .name = "check_index", .category = Category::Elementwise, .reads = Reads::Values, .can_fail = true};
  int64_t limit;
  std::string failure{};  // What to tell the user, where the integer is no index.
  bool operator==(const CheckIndex&) const = default;
};

// A program's cancel condition, and its last output. Unless the i32 argument is 0, the call changes nothing and gives
// no results, yet has not failed. The node's own value is 0.
struct Cancel {
  static constexpr PrimitiveTraits kTraits{
      .name = "cancel", .category = Category::Elementwise, .reads = Reads::Values, .can_fail = true};
  bool operator==(const Cancel&) const = default;
};

// (x[outer, length, inner], index[outer, count, inner]) -> x[o, index[o, c, i], i]. Indices are in range.
struct Gather {
  static constexpr PrimitiveTraits kTraits{
      .name = "gather", .lowered = Lowered::Inline, .reads = Reads::Table, .is_costly = true, .copies = true};
  bool operator==(const Gather&) const = default;
};

// (updates, index), both [outer, count, inner] -> [outer, length, inner]. Each element is the Add, Mul, Max or Min of
// the updates that point at it, or with none the function's identity. By Add, it is the adjoint of Gather.
struct Scatter {
  static constexpr PrimitiveTraits kTraits{
      .name = "scatter", .lowered = Lowered::Whole, .reads = Reads::Strided, .accumulates = true};
  Function function = Function::Add;
  int64_t terms(const Shape& updates) const { return is_piecewise(function) ? 0 : updates[1]; }
  bool operator==(const Scatter&) const = default;
};

// (update, base, i64 start) -> base, with update written over it from `start` along the axis. It is known to fit.
// The compiler keeps only those that can be written in place, and gives them the call's checks as further arguments.
struct UpdateSlice {
  static constexpr PrimitiveTraits kTraits{.name = "update_slice", .reads = Reads::Update, .copies = true};
  enum Operand : uint8_t { kUpdate, kBase, kStart, kFirstCheck };

  size_t axis;
  bool operator==(const UpdateSlice&) const = default;
};

// keys[outer, length, inner] -> i64 [outer, count, inner]: the positions of the largest or the smallest keys, from the
// most extreme on. NaN is above infinity, and of equal keys the earlier comes first. Keys have a numeric compute type.
struct Top {
  static constexpr PrimitiveTraits kTraits{.name = "top", .lowered = Lowered::Whole};
  bool largest;
  bool operator==(const Top&) const = default;
};

// Gaussian elimination of each matrix in x[batch, rows, columns], of f32 or f64. The multipliers end up below the
// diagonal, and the eliminated rows on and above it. With `pivots`, each step first swaps in the row with the largest
// magnitude, the earliest of equals. Under a pivot of 0 the multipliers are 0. Without `pivots`, a square matrix must
// be symmetric, as it is for Cholesky. The further result, i32 [batch, rows], is where each row came from.
struct Eliminate {
  static constexpr PrimitiveTraits kTraits{.name = "eliminate", .lowered = Lowered::Whole, .results = 2};
  bool pivots;
  bool operator==(const Eliminate&) const = default;
};

// (a[batch, rows, rows], b[batch, rows, columns]) -> the x of a x = b, in f32 or f64. Only one triangle of `a` is read.
struct Substitute {
  static constexpr PrimitiveTraits kTraits{.name = "substitute", .lowered = Lowered::Whole};
  static constexpr int64_t kMostRows = 512;
  bool upper;
  bool has_unit_diagonal = false;  // Then the diagonal is not read either.
  Substitute transposed() const { return {!upper, has_unit_diagonal}; }
  bool operator==(const Substitute&) const = default;
};

// x[outer, samples, inner, parts] -> y[outer, results, inner, parts], in f32 or f64. Real numbers have one part, and
// complex ones two. y[k] = scale * the sum over j of x[j] exp(-2 pi i j k / length), or with +2 pi i for the inverse.
// There are at most `length` samples, and as many results.
struct Fourier {
  static constexpr PrimitiveTraits kTraits{.name = "fourier", .lowered = Lowered::Whole};
  static constexpr int64_t kLargestFactor = 127;  // Of the primes that divide the length.
  int64_t length;
  bool is_inverse;
  double scale;
  // The result in simpler primitives, for a target with no such kernel.
  Value (*decomposition)(const Fourier& how, Value x, const Shape& result) = nullptr;
  bool operator==(const Fourier&) const = default;
};

// (a[batch..., rows..., depth...], b[batch..., columns..., depth...]) -> [batch..., rows..., columns...], summed over
// depth. The operands share a float dtype, and the result has its compute type. A convolution is this over a window.
struct Contract {
  static constexpr PrimitiveTraits kTraits{.name = "contract", .reads = Reads::Strided, .accumulates = true};
  size_t batch_axes;
  size_t depth_axes;
  // Whether the partner of a Dequantise may be rounded to 8 bits, with a scale for each block of the depth.
  bool may_quantise = false;
  int64_t terms(const Shape& a) const { return element_count(std::span(a).last(depth_axes)); }
  bool operator==(const Contract&) const = default;
};

// (q[batch, queries, heads, depth], k[batch, keys, heads, depth], v[batch, keys, heads, value_depth],
//  f32 mask?, bool keep?) -> [batch, queries, heads, value_depth]. Mask and keep are [batch, heads, queries, keys],
// and a score is (keep ? scale * q . k : 0) + mask, rounded to f32. No operand is empty, or f64.
// The further result, f32 [batch, heads, queries, 2], is each row's log-sum-exp and what rounding it to f32 left out.
// One number would not do: beside a mask of -1e9, the logarithm of the row's total is lost.
//
// A bounded one has a length in place of the mask: i32 [batch, heads, 1, 1], from 0 to `keys`. Later keys and values
// are never read, and causal queries are the last of the others. It has no further result, and is not Guarded.
struct Attention {
  static constexpr PrimitiveTraits kTraits{
      .name = "attention", .lowered = Lowered::Whole, .reads = Reads::Strided, .results = 2};
  enum Operand : uint8_t { kQ, kK, kV, kMask, kKeep };
  static constexpr size_t kLength = kMask;
  static constexpr size_t kLogSumExpResult = 1;

  double scale;
  bool causal;
  AttentionSoftmax softmax;
  // The output in simpler primitives, over operands of [..., positions, depth] whose leading axes broadcast.
  Value (*decomposition)(const Attention& how, const std::vector<Value>& operands) = nullptr;
  bool is_bounded = false;
  int64_t window = 0;  // Unless 0, a bounded, causal query sees only this many keys, its own included.
  bool operator==(const Attention&) const = default;
};

// The gradients of q, k and v, each as the result with that operand's number.
struct AttentionBack {
  static constexpr PrimitiveTraits kTraits{
      .name = "attention_back", .lowered = Lowered::Whole, .reads = Reads::Strided, .results = 3};
  enum Operand : uint8_t { kQ, kK, kV, kOutput, kGradient, kLogSumExp, kMask, kKeep };

  Attention forward;
  bool operator==(const AttentionBack&) const = default;
};

// A further result of its argument, whose kernel writes it.
struct Result {
  static constexpr PrimitiveTraits kTraits{.name = "result", .reads = Reads::Values};
  size_t index;
  bool operator==(const Result&) const = default;
};

// (value, kernel, operands...) -> value, which is a result of the kernel in the user's layout. A target that lacks the
// kernel takes that result of its decomposition over `operands`, which have not been repeated or merged to suit it.
// For an AttentionBack it differentiates the Attention's decomposition, and the one operand is the output's gradient.
struct Decomposable {
  static constexpr PrimitiveTraits kTraits{.name = "fused", .category = Category::Identity, .reads = Reads::Values};
  enum Operand : uint8_t { kValue, kKernel, kFirstOperand };

  size_t result;
  bool operator==(const Decomposable&) const = default;
};

// A loop lies flat in its graph. Its body is the nodes that depend on its Loop node, up to its LoopEnd, and they have a
// value in each pass. So work that is the same in every pass is outside the loop by construction. Values leave by a
// Last or a Stack, which may be added at any time. graph/loops.h builds these.

// (i32 count?, the enclosing Loop?). It makes `steps` passes, or if it is counted and the count is lower, that many.
// A branch is a counted loop of one step.
struct Loop {
  static constexpr PrimitiveTraits kTraits{.name = "loop", .lowered = Lowered::ByLoop};
  int64_t steps;
  bool is_counted;
  bool counts_down;  // It retraces another loop, so messages number its passes from the last.
  bool is_branch() const { return is_counted && steps == 1; }
  bool operator==(const Loop&) const = default;
};

// (first value, loop). In each later pass, it is what the LoopEnd paired it with in the pass before.
struct Carried {
  static constexpr PrimitiveTraits kTraits{.name = "carried", .lowered = Lowered::ByLoop, .copies = true};
  bool operator==(const Carried&) const = default;
};

// (sequence[steps, ...], loop) -> the pass's row. The compiler may pad the rows, and then this is the start of one.
struct Element {
  static constexpr PrimitiveTraits kTraits{.name = "element", .lowered = Lowered::ByLoop, .copies = true};
  bool reversed;
  bool operator==(const Element&) const = default;
};

// (x, loop) -> x. Work on it is done only in a pass that is made.
struct Captured {
  static constexpr PrimitiveTraits kTraits{"captured", Category::Reshape, Lowered::Inline, Reads::Values};
  bool operator==(const Captured&) const = default;
};

// (loop, bool go_on?, carried, its next value, carried, its next value, ...) -> i32: how many passes a counted loop
// made. Only a counted loop has a go_on, and it stops after a pass in which that is false.
struct LoopEnd {
  static constexpr PrimitiveTraits kTraits{.name = "loop_end", .lowered = Lowered::ByLoop};
  bool has_condition;
  size_t first_carried() const { return has_condition ? 2 : 1; }
  bool operator==(const LoopEnd&) const = default;
};

// (carried, loop end) -> its value after the last pass.
struct Last {
  static constexpr PrimitiveTraits kTraits{.name = "last", .lowered = Lowered::ByLoop, .copies = true};
  bool operator==(const Last&) const = default;
};

// (value, loop end) -> [steps, ...], with a row for each pass, and zeros for one that was not made. The compiler may
// pad the rows with zeros, and adds as a third argument the node that writes the zeros.
struct Stack {
  static constexpr PrimitiveTraits kTraits{.name = "stack", .lowered = Lowered::ByLoop, .copies = true};
  bool reversed;
  bool operator==(const Stack&) const = default;
};

// Gives the gradient of each input, or an empty Value for none.
using GradientRule = std::function<std::vector<Value>(const GradientRequest&)>;

// (value, inputs...) -> value. With a rule, gradients skip how the value was computed and go to the inputs by that
// rule. With none it only gives the value an identity of its own, and one that is added after simplifying is a copy.
struct Alias {
  static constexpr PrimitiveTraits kTraits{.name = "alias", .category = Category::Identity, .reads = Reads::Values};
  std::shared_ptr<const GradientRule> rule;
  bool operator==(const Alias&) const = default;
};

}  // namespace prim

using Primitive =
    std::variant<prim::Input, prim::Constant, prim::Fill, prim::Iota, prim::Map, prim::Convert, prim::Reduce,
                 prim::Cumulative, prim::Reshape, prim::Materialize, prim::View, prim::Concat, prim::CheckIndex,
                 prim::Cancel, prim::Gather, prim::Scatter, prim::Top, prim::Contract, prim::Attention,
                 prim::AttentionBack, prim::Result, prim::Decomposable, prim::Alias, prim::Eliminate, prim::Loop,
                 prim::Carried, prim::Element, prim::Captured, prim::LoopEnd, prim::Last, prim::Stack, prim::Dequantise,
                 prim::UpdateSlice, prim::Substitute, prim::Fourier>;

template <class P>
concept LoweredByLoop = P::kTraits.lowered == Lowered::ByLoop;
template <class P>
concept LoweredWhole = P::kTraits.lowered == Lowered::Whole;

}  // namespace gradc
