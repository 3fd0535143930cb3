// The second IR: an iteration space, strided loads, a scalar body and strided stores.
//
// Every Affine in a kernel has one stride for each axis of the kernel's space. No axis is empty, axes that can merge
// are merged, and axes of size 1 are dropped, so any group of axes may have none. No two positions store to the same
// element. A kernel loads from a buffer that it stores to only in a commit, and then from the element that it stores.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/graph.h"
#include "support/id.h"

namespace gradc {

using BufferId = Id<struct BufferTag>;  // Into a plan's buffers.
using ValueId = Id<struct ValueTag>;    // Into a body's code.
using LoopId = Id<struct LoopTag>;      // Into a plan's loops.

// Holds where 0 <= index < limit.
struct Guard {
  Affine index;
  int64_t limit = 0;
  bool operator==(const Guard&) const = default;
};

// Where a guard fails, the address may be outside the buffer and must not be touched; the value read is 0.
struct Access {
  BufferId buffer{};
  DType dtype = DType::F32;  // As stored. A bool is one byte, 0 or 1.
  Affine element;            // In elements from the start of the buffer.
  std::vector<Guard> guards{};
  // For a read of a buffer that holds blocks. `element` still counts elements, and `dtype` is what they may be rounded
  // to, which in a body is F32. No byte outside the buffer may be read.
  std::optional<BlockFormat> format{};
  bool operator==(const Access&) const = default;
};

// As a body reads it. Blocks of one narrow float become plain elements.
Access as_loaded(Access access);

namespace inst {

struct Constant {
  Scalar value;
  bool operator==(const Constant&) const = default;
};

// As I32 or I64.
struct Index {
  Affine index;
  bool operator==(const Index&) const = default;
};

// Whether all of the guards hold.
struct Inside {
  std::vector<Guard> guards;
  bool operator==(const Inside&) const = default;
};

// Widened to its compute type.
struct Load {
  Access access;
  bool operator==(const Load&) const = default;
};

// As Load, at access.element + the argument * stride.
struct Gather {
  Access access;
  int64_t stride;
  bool operator==(const Gather&) const = default;
};

// The product, in a contraction's epilogue.
struct Accumulator {
  bool operator==(const Accumulator&) const = default;
};

struct Apply {
  Function function;
  bool operator==(const Apply&) const = default;
};

// To the instruction's type. Float to integer truncates and saturates, and NaN gives 0. To Bool: != 0.
struct Convert {
  bool operator==(const Convert&) const = default;
};

// The argument rounded (to nearest even) or wrapped to `dtype`, and still in its compute type.
struct Narrow {
  DType dtype;
  bool operator==(const Narrow&) const = default;
};

// Over a row's inner axes, by Add, Mul, Max or Min. Never Bool.
struct Reduce {
  Function function;
  bool operator==(const Reduce&) const = default;
};

// The argument if it is in [0, limit). Otherwise 0, and the launch fails with the lowest `node` of those that fail.
struct Check {
  int64_t limit;
  NodeId node;
  bool operator==(const Check&) const = default;
};

}  // namespace inst

// One value of a body, in SSA form.
struct Instruction {
  std::variant<inst::Constant, inst::Index, inst::Inside, inst::Load, inst::Gather, inst::Accumulator, inst::Apply,
               inst::Convert, inst::Narrow, inst::Reduce, inst::Check>
      operation;
  DType type = DType::F32;      // Of the result: F64, F32, I64, I32 or Bool.
  std::vector<ValueId> args{};  // Earlier instructions.

  template <class Operation>
  bool is() const {
    return std::holds_alternative<Operation>(operation);
  }
  template <class Operation>
  const Operation* as() const {
    return std::get_if<Operation>(&operation);
  }
  // The memory that it reads, if any.
  const Access* source() const;
  // Whether it was loaded from or narrowed to `dtype`, so that rounding it to that would change nothing.
  bool is_rounded_to(DType dtype) const;
  bool operator==(const Instruction&) const = default;
};

// Rounds or wraps a value of type compute_type(access.dtype). It has no guards.
struct Store {
  Access access;
  ValueId value{};
};

struct Body {
  std::vector<Instruction> code;  // None of it is dead.
  std::vector<Store> stores;

  ValueId add(Instruction instruction);
  ValueId load(const Access& access) { return add({inst::Load{as_loaded(access)}, compute_type(access.dtype)}); }
  std::vector<ValueId> values() const { return ValueId::below(code.size()); }
  template <class Operation>
  int64_t count() const {
    return std::ranges::count_if(code, &Instruction::is<Operation>);
  }
};

// The axes of a space from `first` up to `end`.
struct AxisRange {
  size_t first = 0;
  size_t end = 0;
  int64_t extent_in(const Shape& space) const { return element_count(std::span(space).subspan(first, end - first)); }
};

// Runs the body at every position of the space.
struct MapKernel {
  Shape space;
  Body body;
};

// The space is the outer axes, which pick a row, then the inner axes, which each Reduce runs over. A store that does
// not move along the inner axes happens once for each row. The inner axes need not be contiguous in memory: a sum down
// columns and a pooling window are rows too. A row has at most Target::longest_row elements.
struct RowKernel {
  Shape space;
  size_t outer_axes = 0;
  Body body;

  AxisRange outer() const { return {0, outer_axes}; }
  AxisRange inner() const { return {outer_axes, space.size()}; }
};

// The space is the batch axes, then the row, column and depth axes. The accumulator is the sum over depth of a * b.
// `a` does not move along columns, `b` along rows, or the epilogue along depth. The operands share a float dtype and
// accumulate in its compute type. A group may have several axes (a convolution's do), and the stores may be in any
// order, so a back end is free to swap the operands' parts. If just one operand has a format, it is `b`.
struct ContractionKernel {
  Shape space;
  size_t batch_axes = 0;
  size_t row_axes = 0;
  size_t column_axes = 0;
  size_t depth_axes = 0;
  Access a;
  Access b;
  Body epilogue;
  bool may_quantise = false;  // See prim::Contract.
  // One row that computes `a`, which is then a vector that lies in no buffer. So does the row's one store, which is
  // F32. Only a target with a `longest_prologue` is given one, and only where compiler::multiplies_blocks holds.
  std::optional<RowKernel> prologue{};
  // Of the products that share its wave in the usual plan. A back end may split its sums by this. A budget for the
  // arena changes the waves but not this, and so no bit.
  double other_multiply_adds = 0;

  AxisRange batch() const { return {0, batch_axes}; }
  AxisRange rows() const { return {batch_axes, batch_axes + row_axes}; }
  AxisRange columns() const { return {rows().end, rows().end + column_axes}; }
  AxisRange depth() const { return {columns().end, space.size()}; }
};

// prim::Cumulative. Both buffers are contiguous [outer, length, inner] of a numeric compute type.
struct CumulativeKernel {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  DType dtype = DType::F32;
  BufferId input{};
  BufferId output{};
  Function function = Function::Add;
};

// output[o, n, i] = the Add, Mul, Max or Min, in a fixed order, of updates[o, c, i] over each c with index[o, c, i] ==
// n. The accesses range over [outer, count, inner] with no guards; `index` is I32 or I64 and in range, and for an
// embedding does not move along `inner`. The output is contiguous [outer, length, inner] of the updates' dtype, a
// numeric compute type.
struct ScatterKernel {
  int64_t outer = 1;
  int64_t count = 1;
  int64_t inner = 1;
  int64_t length = 1;
  Access updates;
  Access index;
  BufferId output{};
  Function function = Function::Add;
  std::optional<BufferId> base{};  // Laid out as the output. It is added to the sums once they are rounded.
};

// prim::Top, from contiguous keys[outer, length, inner] of `dtype` to contiguous I64 [outer, count, inner].
struct TopKernel {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  int64_t count = 1;
  bool largest = true;
  DType dtype = DType::F32;
  BufferId input{};
  BufferId output{};
};

// prim::Eliminate, between contiguous buffers. `order` is the further result.
struct EliminationKernel {
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  bool pivots = false;
  DType dtype = DType::F32;
  BufferId input{};
  BufferId output{};
  std::optional<BufferId> order{};
};

// prim::Substitute, between contiguous buffers.
struct SubstitutionKernel {
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  prim::Substitute triangle{};
  DType dtype = DType::F32;
  BufferId matrices{};
  BufferId input{};
  BufferId output{};
};

// prim::Fourier, between contiguous buffers of these shapes.
struct FourierKernel {
  Shape samples;
  Shape results;
  prim::Fourier how{};
  DType dtype = DType::F32;
  BufferId input{};
  BufferId output{};
};

// prim::Attention, without storing the scores. Under `causal`, query i sees keys 0 to i. A row of zero weights has a
// log-sum-exp of +infinity.
//
// q, k, v and output range over [batch, position, head, depth] with a last stride of 1 (0 if depth is 1) and no
// guards, and share a dtype: F32, F16 or BF16. `mask` (F32) and `keep` (Bool) range over [batch, head, query, key].
struct AttentionKernel {
  int64_t batch = 1;
  int64_t heads = 1;
  int64_t group = 1;  // Neighbouring heads that share one of the heads of k and v.
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t depth = 1;
  int64_t value_depth = 1;
  double scale = 1;
  bool causal = false;
  AttentionSoftmax softmax = AttentionSoftmax::Safe;
  Access q;
  Access k;
  Access v;
  std::optional<Access> mask;
  std::optional<Access> keep;  // Only with a mask.
  Access output;
  std::optional<BufferId> log_sum_exp;  // Contiguous F32 [batch, head, query, 2], where the backward pass needs it.
  std::optional<Access> length{};       // Of a bounded one: I32, over [batch, head]. It has no mask and no log-sum-exp.
  int64_t window = 0;
};

// Reads everything in `forward`, its output and log-sum-exp too. The gradients are laid out as AttentionKernel says.
// `output_gradient` has the dtype of q; dq, dk and dv are F32.
struct AttentionBackKernel {
  AttentionKernel forward;
  Access output_gradient;
  Access dq;
  Access dk;
  Access dv;
};

// The kernels between a LoopBegin and its LoopEnd run once for each pass. Each of the two has a wave to itself. They
// move no data: `results` lie in the same memory as `sources`, and are listed to show what depends on what.
struct LoopBegin {
  LoopId loop{};
  prim::Loop settings{};
  std::optional<BufferId> count{};  // An i32, in the arena.
  std::vector<BufferId> sources{};  // First values and sequences.
  std::vector<BufferId> results{};  // Carried values and elements.
  int64_t lowest_pass = 0;          // As messages number them, if this is one piece of a scan that was cut.
};

struct LoopEnd {
  LoopId loop{};
  std::optional<BufferId> go_on{};   // A bool, in the arena.
  std::optional<BufferId> passes{};  // Of a counted loop, which writes their number here as an i32.
  std::vector<BufferId> sources{};   // Next values and rows.
  std::vector<BufferId> results{};   // Last values and stacks.
};

template <class Work>
concept LoopMarker = std::same_as<Work, LoopBegin> || std::same_as<Work, LoopEnd>;

// Of a map that computes a prim::UpdateSlice in place. Its one store is to the first rows of a part that covers `base`,
// and is moved along from there. Like a commit, the map does nothing once a Check has failed.
struct SliceUpdate {
  BufferId base{};
  BufferId start{};                // An i64.
  int64_t stride = 0;              // In bytes, a multiple of kLeastAlignment.
  std::vector<BufferId> checks{};  // Listed to show that it waits for them.
};

struct Kernel {
  std::variant<MapKernel, RowKernel, ContractionKernel, CumulativeKernel, ScatterKernel, TopKernel, EliminationKernel,
               SubstitutionKernel, FourierKernel, AttentionKernel, AttentionBackKernel, LoopBegin, LoopEnd>
      work;
  std::vector<NodeId> nodes{};  // The graph nodes that it computes, in rising order.
  // A commit is a map that overwrites slots. It does nothing once a Check has failed.
  bool is_commit = false;
  // Kernels of one wave are next to each other in the plan and touch no common byte that either writes, so they need
  // no barrier between them.
  int32_t wave = 0;
  std::optional<SliceUpdate> update{};

  bool is_loop_marker() const {
    return std::holds_alternative<LoopBegin>(work) || std::holds_alternative<LoopEnd>(work);
  }
};

// Sorted, without repeats.
std::vector<BufferId> buffers_read(const Kernel& kernel);
std::vector<BufferId> buffers_written(const Kernel& kernel);
// Calls `visit` on every mention of a buffer.
void for_each_buffer(Kernel& kernel, const std::function<void(BufferId&)>& visit);
void for_each_access(Body& body, const std::function<void(Access&)>& visit);
// Calls `visit` on every Affine: those of addresses, guards and indices.
void for_each_affine(Access& access, const std::function<void(Affine&)>& visit);
void for_each_affine(Body& body, const std::function<void(Affine&)>& visit);

// For each value, the longest chain of Reduces that leads to it, itself included.
std::vector<int32_t> reduction_stages(const Body& body);
// For each value, whether it depends on the inner axes. A Reduce does not.
std::vector<bool> varies_in_row(const RowKernel& kernel);

// "map", "row", "contraction", ...
std::string_view kind_of(const Kernel& kernel);
// Sizes on one line, such as "256x512x784".
std::string format_extent(const Kernel& kernel);
// Several lines: the space, the loads, the body and the stores.
std::string format_kernel(const Kernel& kernel);

}  // namespace gradc
