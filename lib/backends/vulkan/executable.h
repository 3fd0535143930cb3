// A plan's kernels made ready to dispatch: their pipelines, their scratch memory and every address that they take.
#pragma once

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
    int64_t first_group = 0;
    uint32_t groups = 0;
    std::vector<uint64_t> arguments{};                 // For a part of a buffer, the address is that of the whole.
    std::vector<std::pair<size_t, BufferId>> parts{};  // Which arguments those are.
    bool uses_table = false;
    double operations = 0;
    int phase = 0;
    std::vector<Range> ranges{};  // Of its arguments.
  };

  Executable(VulkanDevice& device, const Plan& plan, std::span<const Location> buffers);

  // Errors name the kernel's node.
  Lowering lower(size_t index) const;
  const Plan& plan() const { return plan_; }
  uint64_t address_of(BufferId buffer) const { return addresses_[buffer]; }  // Of its whole.
  // How many of a loop's passes are recorded one after another. A longer loop repeats that recording.
  int64_t unrolled_passes(LoopId loop) const { return unrolled_[loop]; }
  // Whether shaders/loop.comp runs between its passes. Otherwise each pass is recorded with its own addresses.
  bool is_steered(LoopId loop) const;
  VkPipeline steering() const { return pipelines_.back()->get(); }
  const std::vector<Step>& steps_of(size_t kernel) const { return steps_[kernel]; }
  // What makes the packed copies of weights. It must run before any kernel if one of them is stale.
  const std::vector<Step>& packing_steps() const { return packing_steps_; }
  bool has_stale_copies() const;
  void confirm_copies();

  // Forgets any failed check. Until `confirm_reset`, `pending_reset` then gives what the device must be sent before it
  // runs a kernel.
  void reset_checks();
  std::optional<Upload> pending_reset() const;
  std::optional<Upload> pending_zeros() const;
  void confirm_reset() { needs_reset_ = false; }
  std::optional<NodeId> failed_check() const;

 private:
  std::vector<std::vector<Range>> place_scratch(const std::vector<Lowering>& lowerings,
                                                std::span<const Location> buffers);
  Range keep(const Scratch& copy, Location weight);
  void choose_unrolling();
  bool moves_on_device(const Kernel& kernel) const;
  void add_steps(std::vector<Step>& steps, const Dispatch& dispatch, Step step) const;

  VulkanDevice& device_;
  const Plan& plan_;
  std::vector<uint64_t> addresses_;
  std::vector<int64_t> unrolled_;
  std::vector<std::shared_ptr<const Pipeline>> pipelines_;
  std::vector<std::vector<Step>> steps_;
  std::vector<Step> packing_steps_;
  PlanContext context_;
  std::vector<std::shared_ptr<KeptCopy>> copies_;
  std::array<std::unique_ptr<Allocation>, 2> scratch_;
  std::array<uint64_t, 2> status_{};  // As in shaders/status.glsl.
  std::vector<std::byte> zeros_;
  std::unique_ptr<Allocation> counters_;
  std::unique_ptr<Allocation> status_on_device_;
  std::unique_ptr<Allocation> host_status_;
  bool needs_reset_ = true;
};

// Steps with no barrier between them.
using Batch = std::vector<Executable::Step>;

// For the kernels from `first` to `end`, none of which is a marker. Those of a wave share their barriers, unless
// `every_kernel_waits`: all their first phases go together, then all their second phases. A last phase that the next
// wave does not depend on joins that wave's first.
std::vector<Batch> batches_of(const Plan& plan, const Executable& executable, size_t first, size_t end,
                              bool every_kernel_waits);

}  // namespace gradc::vulkan
