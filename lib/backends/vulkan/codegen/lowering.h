// From a kernel to dispatches: a skeleton from shaders/, filled in with the kernel's body and literal shapes. Nothing
// here touches a device.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/vulkan/capabilities.h"
#include "device/plan.h"
#include "device/target.h"

namespace gradc::vulkan {

// What the host must know to dispatch a shader, as shaders/common.glsl lays it out.
struct Interface {
  int threads = 0;  // In a workgroup.
  size_t arguments = 0;
  bool uses_table = false;  // For the arguments' addresses, where push constants cannot hold them.

  // The first workgroup's index, then each address or the table's.
  size_t push_constant_bytes() const { return (1 + (uses_table ? 1 : arguments)) * sizeof(uint64_t); }
};

struct Shader {
  std::string source;  // With its #include lines.
  Interface interface;
  bool uses_subgroups = false;
  bool uses_matrices = false;
  std::string skeleton{};  // The file that it was made from.
};

// A buffer's address, or else a number. Kernels that differ only in these share a shader.
struct Argument {
  BufferId buffer{};
  uint64_t literal = 0;
};

struct Dispatch {
  Shader shader;
  std::vector<Argument> arguments;
  int64_t groups = 0;
  double operations = 0;  // A rough count, to keep submissions short.
  int phase = 0;          // A barrier separates it from its kernel's dispatches of lower phases.
};

// What a kernel's lowering needs to know of its plan.
struct PlanContext {
  bool may_fail = false;           // Whether the plan has checks, whose failure cancels a commit.
  double other_multiply_adds = 0;  // Of the other products in its wave.
  // Whether a buffer seldom changes, and never during a launch.
  std::function<bool(BufferId)> is_weight = [](BufferId) { return false; };
  int64_t weight_bytes = 0;     // Of all such buffers.
  bool addresses_move = false;  // On the device, from one pass of a loop to the next. They are then in a table.
};

struct Scratch {
  int64_t bytes = 0;
  // Where it holds a copy of this weight, it lasts from call to call. The packing dispatches then fill it, and run only
  // when the weight has changed.
  BufferId weight{};
  std::vector<Dispatch> packing{};
  bool starts_as_zeros = false;  // And its dispatches leave it so.
};

// A kernel's dispatches. Besides the kernel's own buffers they may name `status` and scratch, whose ids come after
// those.
struct Lowering {
  BufferId next_scratch() const { return BufferId(status.number() + 1 + scratch.size()); }
  BufferId add_scratch(int64_t bytes) {
    const BufferId id = next_scratch();
    scratch.push_back({bytes});
    return id;
  }
  BufferId add_counters(int64_t count) {
    const BufferId id = add_scratch(count * size_of(DType::U32));
    scratch.back().starts_as_zeros = true;
    return id;
  }
  // See compiler::padded_copy. Returns the copy's access, or nothing if it would take more than `most_bytes`.
  std::optional<Access> add_padded_copy(const Access& operand, const Shape& space, AxisRange group, int lanes,
                                        int64_t most_bytes);
  // Scratch that `fill` computes from `source` alone, by kernels that it lowers. That of a weight is kept.
  BufferId add_derived(BufferId source, int64_t bytes, const std::function<void(BufferId, Lowering&)>& fill);
  // Whether it is a weight, and the device could hold a copy of every weight with room to spare.
  bool has_room_to_keep(BufferId buffer) const {
    return context.is_weight(buffer) && context.weight_bytes <= device.memory_bytes / 8;
  }
  // Dispatches added from now on see the results of those before.
  void barrier() { phase = dispatches.empty() ? 0 : dispatches.back().phase + 1; }

  const Capabilities& device;
  PlanContext context;
  BufferId status;  // Of checks.
  std::vector<Dispatch> dispatches{};
  std::vector<Scratch> scratch{};
  int phase = 0;
  std::map<BufferId, int64_t> shifts{};  // In bytes, to add to the address of one of the kernel's buffers.
  std::optional<SliceUpdate> update{};
  BufferId updated{};                   // What that moves.
  std::optional<ProductShape> tiled{};  // The product, if the table of tiles was asked about it.
};

// The part that holds for all of the plan's kernels.
PlanContext context_of(const Plan& plan);

Lowering lower_kernel(Kernel kernel, const Capabilities& device, const PlanContext& context = {});

// What the compiler should hand to this lowering.
Target target_for(const Capabilities& device);

void lower(const MapKernel& kernel, Lowering& lowering, bool is_cancellable = false);
void lower(const RowKernel& kernel, Lowering& lowering);
void lower(const ContractionKernel& kernel, Lowering& lowering);
// Each is false unless it suits the kernel and the device. See compiler::multiplies_blocks.
bool lower_vector_product(const ContractionKernel& kernel, Lowering& lowering);
bool lower_block_product(const ContractionKernel& kernel, Lowering& lowering);
int64_t longest_prologue(const Capabilities& device);
// False if its windows do not slide evenly. See compiler::is_channelwise.
bool lower_channelwise(const ContractionKernel& kernel, Lowering& lowering);
void lower(const CumulativeKernel& kernel, Lowering& lowering);
void lower(const ScatterKernel& kernel, Lowering& lowering);
void lower(const TopKernel& kernel, Lowering& lowering);
void lower(const EliminationKernel& kernel, Lowering& lowering);
void lower(const SubstitutionKernel& kernel, Lowering& lowering);
void lower(const AttentionKernel& kernel, Lowering& lowering);
void lower(const AttentionBackKernel& kernel, Lowering& lowering);

// See shaders/loop.comp.
Shader loop_shader(const Capabilities& device);

// A bounded one, with a workgroup for each query.
void lower_short_attention(const AttentionKernel& kernel, Lowering& lowering);
bool has_short_attention(const AttentionShape& shape, const Capabilities& device);
bool has_attention_kernel(const AttentionShape& shape, const Capabilities& device);

}  // namespace gradc::vulkan
