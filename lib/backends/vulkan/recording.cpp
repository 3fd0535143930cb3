#include "backends/vulkan/device.h"

#include <algorithm>

#include "backends/vulkan/encoding.h"
#include "backends/vulkan/transfers.h"
#include "support/error.h"

namespace gradc::vulkan {
namespace {

class VulkanRecording : public Recording {
 public:
  VulkanRecording(VulkanDevice& device, const Plan& plan, std::span<const Location> buffers)
      : device_(device),
        context_(device.context),
        plan_(plan),
        executable_(device, plan, buffers),
        replay_(encode({.end_kernel = plan.kernels.size()})) {
    for (const BufferId output : plan.outputs) outputs_.push_back(buffers[output]);
    for (const Kernel& kernel : plan.kernels) {
      if (!kernel.is_commit) continue;
      for (const BufferId slot : buffers_written(kernel)) committed_.push_back(&allocation_of(buffers[slot]));
    }
    if (!executable_.packing_steps().empty()) packing_.emplace(device, write_packing_script(executable_), false);
  }

  std::optional<NodeId> launch(const Launch& launch) override {
    const size_t end = std::min(launch.end_kernel, plan_.kernels.size());
    const size_t first = std::min(launch.first_kernel, end);
    if (launch.first_kernel == 0) executable_.reset_checks();
    try {
      if (end - first == plan_.kernels.size() && launch.passes_made.empty()) {
        submit(replay_, launch);
      } else {
        Encoding part = encode({first, end, launch.passes_made});
        submit(part, launch);
      }
    } catch (...) {
      if (first > 0 && plan_.kernels[first - 1].is_commit) context_.abandon();
      throw;
    }
    context_.counters.kernels += plan_.count_kernels(first, end);
    return executable_.failed_check();
  }

  std::vector<KernelTime> profile(const Launch& kernels) override {
    const size_t first = kernels.first_kernel;
    const size_t end = std::min(kernels.end_kernel, plan_.kernels.size());
    const VolkDeviceTable& vk = context_.vk;
    const Adapter& adapter = context_.adapter();
    if (adapter.timestamp_bits == 0) fail_system("{} cannot time kernels", device_.info().name);
    auto info = structure<VkQueryPoolCreateInfo>(VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO);
    info.queryType = VK_QUERY_TYPE_TIMESTAMP;
    info.queryCount = static_cast<uint32_t>(end - first + 1);
    const auto pool = context_.create(vk.vkCreateQueryPool, vk.vkDestroyQueryPool, info, "timing kernels");

    // Each kernel runs alone, so that its time is its own.
    Encoding timed(device_, write_script(executable_, {first, end, kernels.passes_made, true, true}), plan_.has_checks,
                   pool.get());
    if (first == 0) executable_.reset_checks();
    submit(timed, {});
    context_.counters.kernels += plan_.count_kernels(first, end);

    std::vector<uint64_t> ticks(info.queryCount);
    check(vk.vkGetQueryPoolResults(context_.device(), pool.get(), 0, info.queryCount, ticks.size() * sizeof(uint64_t),
                                   ticks.data(), sizeof(uint64_t), VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
          "timing kernels");
    const auto microseconds = [&](uint64_t from, uint64_t to) {
      const uint64_t elapsed = (to - from) & (~uint64_t{0} >> (64 - adapter.timestamp_bits));
      return static_cast<double>(elapsed) * adapter.properties.limits.timestampPeriod / 1000;
    };
    std::vector<KernelTime> times;
    for (size_t i = 0; i + 1 < ticks.size(); ++i) {
      times.push_back({microseconds(ticks[0], ticks[i]), microseconds(ticks[i], ticks[i + 1])});
    }
    return times;
  }

  std::string source_of(size_t kernel) const override {
    std::string source;
    for (const Dispatch& dispatch : executable_.lower(kernel).dispatches) source += dispatch.shader.source;
    return source;
  }

 private:
  Encoding encode(ScriptOptions options) const {
    options.every_kernel_waits = device_.full_barriers;
    return {device_, write_script(executable_, options), plan_.has_checks};
  }

  bool encode_prologue(const Launch& launch, std::span<const std::optional<Upload>> own, Transfers& transfers) const {
    if (std::ranges::none_of(own, &std::optional<Upload>::has_value) && launch.copies.empty() && launch.uploads.empty())
      return false;
    VkCommandBuffer commands = device_.prologue.get();
    context_.begin(commands);
    for (const Copy& copy : launch.copies) transfers.copy(commands, copy);
    if (!launch.copies.empty() && !launch.uploads.empty()) context_.barrier(commands, kTransfer, kTransfer);
    for (const Upload& upload : launch.uploads) transfers.upload(commands, upload);
    for (const std::optional<Upload>& upload : own) {
      if (upload) transfers.upload(commands, *upload);
    }
    context_.barrier(commands, kTransfer, kCompute | kTransfer | (plan_.loops.empty() ? 0 : kIndirect));
    context_.end(commands);
    return true;
  }

  bool encode_epilogue(const Launch& launch, Transfers& transfers) const {
    if (launch.downloads.empty()) return false;
    VkCommandBuffer commands = device_.epilogue.get();
    context_.begin(commands);
    context_.barrier(commands, kCompute, kTransfer);
    for (size_t i = 0; i < outputs_.size(); ++i) transfers.download(commands, outputs_[i], launch.downloads[i]);
    context_.barrier(commands, kTransfer, kHost);
    context_.end(commands);
    return true;
  }

  void submit(Encoding& kernels, const Launch& launch) {
    Transfers transfers(context_, device_.staging);
    const std::array own = {executable_.pending_reset(), executable_.pending_zeros(), kernels.pending_upload(),
                            packing_ ? packing_->pending_upload() : std::nullopt};
    const bool has_prologue = encode_prologue(launch, own, transfers);
    const bool has_epilogue = encode_epilogue(launch, transfers);
    for (Allocation* slot : committed_) ++slot->version;
    std::vector<VkCommandBuffer> commands;
    if (has_prologue) commands.push_back(device_.prologue.get());
    bool is_continuation = transfers.write_in_place();
    const auto run = [&](std::span<const VkCommandBuffer> group, bool is_last) {
      commands.insert(commands.end(), group.begin(), group.end());
      if (has_epilogue && is_last) commands.push_back(device_.epilogue.get());
      context_.submit(std::exchange(commands, {}), std::exchange(is_continuation, true));
    };
    // Only now, since the prologue may write a weight.
    if (executable_.has_stale_copies())
      packing_->play([&](auto group, bool) { commands.insert(commands.end(), group.begin(), group.end()); });
    kernels.play(run);
    if (packing_) packing_->confirm_upload();
    kernels.confirm_upload();
    executable_.confirm_copies();
    executable_.confirm_reset();
    transfers.deliver();

    Counters& counters = context_.counters;
    counters.uploads += std::ssize(launch.uploads);
    for (const Upload& upload : launch.uploads) counters.upload_bytes += std::ssize(upload.bytes);
    counters.downloads += has_epilogue ? 1 : 0;
    for (const std::span<std::byte> download : launch.downloads) counters.download_bytes += std::ssize(download);
  }

  VulkanDevice& device_;
  Context& context_;
  const Plan& plan_;
  Executable executable_;
  std::vector<Location> outputs_;
  std::vector<Allocation*> committed_;
  Encoding replay_;
  std::optional<Encoding> packing_;
};

}  // namespace

std::unique_ptr<Recording> record_plan(VulkanDevice& device, const Plan& plan, std::span<const Location> buffers) {
  return std::make_unique<VulkanRecording>(device, plan, buffers);
}

}  // namespace gradc::vulkan
