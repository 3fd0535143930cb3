// From a kernel to dispatches: a skeleton from shaders/, filled in with the kernel's body and literal shapes. Nothing
// here touches a device.
#pragma once

#include <string>
#include <vector>

#include "backends/vulkan/capabilities.h"
#include "device/kernel.h"
#include "device/target.h"

namespace gradc::vulkan {

// Besides the plan's buffers, a dispatch may name the status of checks and its kernel's scratch buffers.
constexpr BufferId kStatusBuffer{-2};
constexpr int32_t kFirstScratch = -3;  // Further ones count down.

struct Shader {
  std::string source;  // With its #include lines.
  bool uses_subgroups = false;
  bool uses_matrices = false;
};

struct Dispatch {
  Shader shader;
  std::vector<BufferId> arguments;
  int64_t groups = 0;
  double operations = 0;  // A rough count, to keep submissions short.
  int phase = 0;          // A barrier separates it from its kernel's dispatches of lower phases.
};

// What a kernel's lowering needs to know of its plan.
struct Surroundings {
  bool may_fail = false;  // Whether the plan has checks, whose failure cancels a commit.
  double company = 0;     // The multiply-adds of the other products in its wave.
};

class Lowering {
 public:
  Lowering(const Capabilities& capabilities, const Surroundings& around) : device(capabilities), surroundings(around) {}

  BufferId next_scratch() const { return BufferId(kFirstScratch - std::ssize(scratch_bytes)); }
  BufferId add_scratch(int64_t bytes) {
    const BufferId id = next_scratch();
    scratch_bytes.push_back(bytes);
    return id;
  }
  // Dispatches added from now on see the results of those before.
  void barrier() { phase = dispatches.empty() ? 0 : dispatches.back().phase + 1; }

  const Capabilities& device;
  Surroundings surroundings;
  std::vector<Dispatch> dispatches;
  std::vector<int64_t> scratch_bytes;
  int phase = 0;
};

Lowering lower_kernel(const Kernel& kernel, const Capabilities& device, const Surroundings& surroundings = {});

// Of a product, and 0 for any other kernel.
double multiply_adds(const Kernel& kernel);

// What the compiler should hand to this lowering.
Target target_for(const Capabilities& device);

// Whether a dispatch's addresses go through a table, because push constants cannot hold them.
constexpr bool needs_table(size_t arguments, int push_constant_bytes) {
  return (arguments + 1) * sizeof(uint64_t) > static_cast<size_t>(push_constant_bytes);
}

void lower(const MapKernel& kernel, Lowering& lowering, bool is_cancellable = false);
void lower(const RowKernel& kernel, Lowering& lowering);
void lower(const ContractionKernel& kernel, Lowering& lowering);
void lower(const ScanKernel& kernel, Lowering& lowering);
void lower(const ScatterKernel& kernel, Lowering& lowering);
void lower(const AttentionKernel& kernel, Lowering& lowering);
void lower(const AttentionBackKernel& kernel, Lowering& lowering);

bool has_attention_kernel(const AttentionShape& shape, const Capabilities& device);

}  // namespace gradc::vulkan
