// A plan's kernels made ready to dispatch: their pipelines, their scratch memory and every address that they take.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backends/vulkan/device.h"

namespace gradc::vulkan {

class Executable {
 public:
  struct Range {
    uint64_t start = 0;  // A device address.
    uint64_t end = 0;
  };

  // One vkCmdDispatch: a dispatch, or a piece of one whose grid or work is too long.
  struct Step {
    VkPipeline pipeline = VK_NULL_HANDLE;
    std::vector<uint64_t> push_constants;
    uint32_t groups = 0;
    double operations = 0;
    int phase = 0;
    std::vector<Range> ranges{};  // Its arguments.
  };

  Executable(VulkanDevice& device, const Plan& plan, std::span<const Location> buffers);

  // Errors name the kernel's node.
  Lowering lower(size_t index) const;
  const std::vector<Step>& steps_of(size_t kernel) const { return steps_[kernel]; }
  // What makes the packed copies of weights. It must run before any kernel if one of them is stale.
  const std::vector<Step>& packing_steps() const { return packing_steps_; }
  bool has_stale_copies() const;
  void confirm_copies();

  // Forgets any failed check. Until `confirm_reset`, `pending_reset` then gives what the device must be sent before it
  // runs a kernel: the status of checks, and the tables of addresses.
  void reset_checks();
  std::optional<Upload> pending_reset() const;
  void confirm_reset() { needs_reset_ = false; }
  std::optional<NodeId> failed_check() const;

 private:
  std::vector<std::vector<Range>> place_scratch(const std::vector<Lowering>& lowerings,
                                                std::span<const Location> buffers);
  Range keep(const Scratch& copy, Location weight);
  void add_steps(std::vector<Step>& steps, const Dispatch& dispatch, VkPipeline pipeline,
                 const std::vector<Range>& arguments, const std::vector<uint64_t>& words);

  VulkanDevice& device_;
  const Plan& plan_;
  std::map<int64_t, double> wave_multiply_adds_;
  std::vector<std::shared_ptr<const Pipeline>> pipelines_;
  std::vector<std::vector<Step>> steps_;
  std::vector<Step> packing_steps_;
  std::vector<bool> is_weight_;
  std::vector<std::shared_ptr<KeptCopy>> copies_;
  std::array<std::unique_ptr<Allocation>, 2> scratch_;
  // Starts with the Status of shaders/status.glsl.
  std::vector<uint64_t> constants_;
  std::unique_ptr<Allocation> constants_on_device_;
  std::unique_ptr<Allocation> host_status_;
  bool needs_reset_ = true;
};

// Steps with no barrier between them.
using Batch = std::vector<Executable::Step>;

// For the kernels from `first` to `end`. Those of a wave share their barriers, unless `every_kernel_waits`: all their
// first phases go together, then all their second phases. A last phase that the next wave does not depend on joins that
// wave's first.
std::vector<Batch> batches_of(const Plan& plan, const Executable& executable, size_t first, size_t end,
                              bool every_kernel_waits);

}  // namespace gradc::vulkan
