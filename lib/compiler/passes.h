// The passes, in the order in which compile() runs them.
#pragma once

#include "compiler/compile.h"
#include "compiler/virtual_buffers.h"
#include "device/plan.h"
#include "device/target.h"
#include "graph/graph.h"
#include "support/error.h"

namespace gradc::compiler {

// Replaces each fused kernel that the target lacks by its decomposition. The default target has none.
Program decompose(Program program, const Target& target = {});

// Does the same for Fourier transforms, which the reference runs as they are.
void decompose_fourier(Program& program, const Target& target);

// Of an Attention, or of the one that an AttentionBack differentiates.
AttentionShape attention_shape(const Graph& graph, const Node& kernel);

// Drops dead nodes, dead carried values and aliases, shares common subexpressions, and applies identities that change
// no bit:
//
//   transpose(transpose(x * 1)) + x   ->   x + x
//
// Afterwards only a Fill can be empty, so no kernel meets an empty axis. What Node::recomputes keeps apart stays so.
Program simplify(const Program& program);

// Makes each product of quantised bytes one of u8 with i8, whose sums are exact:
//
//   contract((x - z) * s, w * t)   ->   (contract(x, w) - z * sum(w)) * (s * t)
//
// Padding becomes the zero point. Any other product of integers becomes a sum of elementwise products.
void use_integer_products(Program& program);

// Replaces work on constants by its result:
//
//   x * sqrt(c + 1)   ->   x * d
//
// A result is never larger than the constants that it came from, so a broadcast is not written out.
void fold_constants(Program& program, const Evaluator& evaluator);

// Gives the values around convolutions the order of axes that products read and write fastest, which is channels last:
//
//   conv(relu(transpose(product)))   ->   conv(transpose(relu(product)))
//
// Each node takes its order from its arguments, so the transposes cancel or end up in the operands of products. Inputs,
// params and results keep the user's layout.
void choose_layouts(Program& program);

// Turns a concat of two slices into a choice between them, so that it needs no kernels of its own:
//
//   concat(-x[n:], x[:n]) * s   ->   where(half == 0, -x[n:], x[:n]) * s
void inline_concats(Program& program);

// Turns a concat of thin slices of one tensor into a gather, as padding by reflection needs:
//
//   concat(x[:, 2:0:-1], x, x[:, -2:-4:-1])   ->   x[:, [2, 1, 0, 1, 2, ...]]
//
// Otherwise each margin would take a pass over memory of its own, and so would each padded axis.
void gather_margins(Program& program);

// Rounds the f32 operands of products to f16:
//
//   contract(relu(h), transpose(w))   ->   contract(cast(relu(h)), transpose(cast(w)))
//
// The cast goes beneath the views, so that the forward and backward products share one copy, and it fuses into the
// kernel that makes the operand.
void use_half_products(Program& program, const Target& target);

// Lets each product with quantised weights quantise its other operand. Whether it does is for the back end to say.
void use_int8_products(Program& program);

// Keeps the partial products of a float `prod` in range, by carrying the exponent apart:
//
//   prod(x)   ->   prod(m) * 2^sum(e),   where x = m * 2^e and 1 <= |m| < 2
//
// Otherwise one lane or stage could overflow while another underflows, and a finite product would come out as NaN.
// Scaling by a power of two is exact, so nothing else changes, and no device needs f64.
// A `prod` that the device keeps in range is left whole, here and by split_reductions.
void scale_prod(Program& program, const Target& target);
bool is_prod_kept_in_range(const Graph& graph, const Node& node, const Target& target);

// Does a long reduction in stages:
//
//   sum(x[1000000])   ->   sum(sum(x as [125, 8000], the last axis))
//
// That gives every core or workgroup a row, keeps a sum from stalling at 2^24, and bounds a shader's loops. The stages
// depend on the target and the shape alone, so the result does not change with the number of threads.
void split_reductions(Program& program, const Target& target);

// Keeps each prim::UpdateSlice that can be written straight into its slot, as a growing cache is, and turns the others
// into copies. One is kept if it is the slot's next value and its only reader, and if no check depends on it. It then
// waits for all checks, so a call that fails still changes nothing.
void place_updates(Program& program);

// Keeps two products with one vector in the same wave, where a prologue will combine them:
//
//   (silu(gate x) * up x) down   ->   (materialize(silu(gate x)) * materialize(up x)) down
//
// Otherwise the second's epilogue would do it, and wait for the first.
void separate_vector_products(Program& program, const Target& target);

// Makes each loop's nodes contiguous, and joins loops that can make their passes together. Each value that is carried
// or stacked gets a node of its own, so that its kernel can write it straight into its place. Rows are padded to be
// aligned.
void arrange_loops(Program& program);

// Drops commits that change nothing, and copies the results that a commit would overwrite.
void isolate_commits(Program& program);

// Groups nodes into kernels. Adds nodes for the results of a kernel that nothing reads but that it writes all the same.
FusedKernels fuse(Program& program, const Target& target, bool fusing);

// Moves a kernel that makes a vector into the products of blocks that alone read it. Each workgroup then computes the
// vector for itself, which takes less time than a wave.
void attach_prologues(FusedKernels& fused, const Program& program, const Target& target);

// Moves a scatter into the map that adds its sums to another tensor, so that the sums are never stored.
void attach_bases(FusedKernels& fused, const Program& program, const Target& target);

// Gives each stored node a buffer, and turns the commits into kernels that run last.
Plan assign_buffers(Program program, FusedKernels fused);

// A plan with a buffer for each slot that the program uses, and nothing else.
Plan plan_slots(Program program);

// Puts kernels into waves. On a target that overlaps kernels, each runs in the first wave after those it depends on,
// so that there are as few barriers as the graph's depth allows. Commits wait for every other kernel.
void schedule(Plan& plan, const Target& target);

// A guarded value has this many spare bytes on each side.
constexpr int64_t kMarginBytes = 64;

// Places every computed value in the arena.
void plan_memory(Plan& plan, const Target& target, bool reuse, bool guarded);

// Places the values again, so that each thread keeps to much the same bytes, unless the arena would have to grow.
void centre_values(Plan& plan, const Target& target, int64_t guard);

struct ArenaTooSmall : Error {
  ArenaTooSmall(const std::string& message, int64_t least) : Error(ErrorKind::BadInput, message), least_bytes(least) {}
  int64_t least_bytes;
};

// Assigns buffers, schedules and places them within options.memory. If the usual plan is past that, it reorders kernels
// and runs some again, which changes no bit. Throws ArenaTooSmall if no plan fits.
Plan fit_arena(const Program& program, const FusedKernels& fused, const Target& target, const CompileOptions& options);

// As assign_buffers, but each long scan that passes a stack to another is cut into pieces. Nothing if there is none.
std::optional<Plan> cut_scans(const Program& program, const FusedKernels& fused, const Target& target);

// Gives neighbouring kernels one wave wherever they need no barrier, with each value left in its place.
void join_waves(Plan& plan);

// Throws a system failure on an access outside its buffer, a buffer outside its block, a read of a value that is not
// there, or two kernels in one wave that need a barrier between them. Takes O(n log n).
void verify_plan(const Plan& plan, const Target& target);

}  // namespace gradc::compiler
