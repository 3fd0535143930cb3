// A script as command buffers, and the order in which to submit them.
#pragma once

#include <functional>
#include <vector>

#include "backends/vulkan/script.h"

namespace gradc::vulkan {

class Encoding {
 public:
  // `queries` takes the script's timestamps.
  Encoding(VulkanDevice& device, Script script, bool host_reads_status, VkQueryPool queries = VK_NULL_HANDLE);

  // What the device must be sent before the first submission.
  std::optional<Upload> pending_upload() const;
  void confirm_upload() { is_sent_ = true; }

  // Calls `submit` on each group of command buffers, which it must run before it returns. There is one group, unless
  // the work would come near a watchdog's limit, or the host must see whether a long loop has stopped.
  using Submit = std::function<void(std::span<const VkCommandBuffer> commands, bool is_last)>;
  void play(const Submit& submit) const;

 private:
  struct Piece {
    Owned<VkCommandBuffer> commands;
    double operations = 0;
    std::optional<command::EndRepeat> repeat{};  // Which ends with this piece...
    size_t repeat_from = 0;                      // ...and starts with that one.
  };

  void place_memory(Script& script);
  void record(const command::Dispatch& dispatch);
  void begin_piece();
  VkCommandBuffer open_piece() const { return pieces_.back().commands.get(); }
  bool is_raised(size_t flag) const;

  VulkanDevice& device_;
  const Context& context_;
  std::vector<uint64_t> words_;
  std::unique_ptr<Allocation> memory_;
  std::unique_ptr<Allocation> flags_;
  bool is_sent_ = false;
  std::vector<Piece> pieces_;
  // While it is recorded.
  std::vector<size_t> open_repeats_;
  VkPipeline bound_ = VK_NULL_HANDLE;
};

}  // namespace gradc::vulkan
