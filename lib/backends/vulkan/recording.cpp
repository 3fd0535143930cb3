#include "backends/vulkan/device.h"

#include <algorithm>

#include "backends/vulkan/executable.h"
#include "backends/vulkan/transfers.h"
#include "support/error.h"

namespace gradc::vulkan {
namespace {

// One command buffer for each submission. There is only one, unless the work would come near a watchdog's limit.
using Submissions = std::vector<Owned<VkCommandBuffer>>;

class Encoder {
 public:
  explicit Encoder(const VulkanDevice& device) : device_(device), context_(device.context) { begin(); }

  VkCommandBuffer commands() const { return submissions_.back().get(); }

  void add(const Batch& batch) {
    if (operations_ > 0) context_.barrier(commands(), kCompute, kCompute);
    for (const Executable::Step& step : batch) add(step);
  }

  Submissions finish(bool host_reads_status) {
    if (host_reads_status) context_.barrier(commands(), kCompute, kHost);
    end();
    return std::move(submissions_);
  }

 private:
  void add(const Executable::Step& step) {
    const VolkDeviceTable& vk = context_.vk;
    if (operations_ > 0 && operations_ + step.operations > context_.capabilities().operations_per_submission) {
      end();
      begin();
    }
    if (std::exchange(bound_, step.pipeline) != step.pipeline) {
      vk.vkCmdBindPipeline(commands(), VK_PIPELINE_BIND_POINT_COMPUTE, step.pipeline);
    }
    vk.vkCmdPushConstants(commands(), device_.pipelines.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                          static_cast<uint32_t>(step.push_constants.size() * sizeof(uint64_t)),
                          step.push_constants.data());
    vk.vkCmdDispatch(commands(), step.groups, 1, 1);
    operations_ += std::max(step.operations, 1.0);
  }

  void begin() {
    context_.begin(submissions_.emplace_back(context_.allocate_commands()).get());
    bound_ = VK_NULL_HANDLE;
    operations_ = 0;
  }
  void end() const { context_.end(commands()); }

  const VulkanDevice& device_;
  const Context& context_;
  Submissions submissions_;
  VkPipeline bound_ = VK_NULL_HANDLE;
  double operations_ = 0;
};

class VulkanRecording : public Recording {
 public:
  VulkanRecording(VulkanDevice& device, const Plan& plan, std::span<const Location> buffers)
      : device_(device), context_(device.context), plan_(plan), executable_(device, plan, buffers) {
    for (const BufferId output : plan.outputs) outputs_.push_back(buffers[output]);
    for (const Kernel& kernel : plan.kernels) {
      if (!kernel.is_commit) continue;
      for (const BufferId slot : buffers_written(kernel)) committed_.push_back(&allocation_of(buffers[slot]));
    }
    replay_ = encode(0, plan.kernels.size());
    if (executable_.packing_steps().empty()) return;
    Encoder encoder(device_);
    encoder.add(executable_.packing_steps());
    context_.barrier(encoder.commands(), kCompute, kCompute);
    packing_ = encoder.finish(false);
  }

  std::optional<NodeId> launch(const Launch& launch) override {
    const size_t end = std::min(launch.end_kernel, plan_.kernels.size());
    const size_t first = std::min(launch.first_kernel, end);
    if (launch.first_kernel == 0) executable_.reset_checks();
    try {
      if (end - first == plan_.kernels.size()) {
        submit(replay_, launch);
      } else {
        submit(encode(first, end), launch);
      }
    } catch (...) {
      if (first > 0 && plan_.kernels[first - 1].is_commit) context_.abandon();
      throw;
    }
    context_.counters.kernels += static_cast<int64_t>(end - first);
    return executable_.failed_check();
  }

  std::vector<KernelTime> profile() override {
    const VolkDeviceTable& vk = context_.vk;
    const Adapter& adapter = context_.adapter();
    if (adapter.timestamp_bits == 0) fail_system("{} cannot time kernels", device_.info().name);
    auto info = structure<VkQueryPoolCreateInfo>(VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO);
    info.queryType = VK_QUERY_TYPE_TIMESTAMP;
    info.queryCount = static_cast<uint32_t>(plan_.kernels.size() + 1);
    const auto pool = context_.create(vk.vkCreateQueryPool, vk.vkDestroyQueryPool, info, "timing kernels");

    // Each kernel runs alone, so that its time is its own.
    Encoder encoder(device_);
    vk.vkCmdResetQueryPool(encoder.commands(), pool.get(), 0, info.queryCount);
    for (uint32_t done = 0; done < info.queryCount; ++done) {
      for (const Batch& batch : batches_of(plan_, executable_, done > 0 ? done - 1 : 0, done, true)) encoder.add(batch);
      vk.vkCmdWriteTimestamp(encoder.commands(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool.get(), done);
    }
    executable_.reset_checks();
    submit(encoder.finish(plan_.has_checks), {});
    context_.counters.kernels += std::ssize(plan_.kernels);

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
  Submissions encode(size_t first, size_t end) const {
    Encoder encoder(device_);
    for (const Batch& batch : batches_of(plan_, executable_, first, end, device_.full_barriers)) encoder.add(batch);
    return encoder.finish(plan_.has_checks);
  }

  bool encode_prologue(const Launch& launch, Transfers& transfers) const {
    const std::optional<Upload> reset = executable_.pending_reset();
    if (!reset && launch.copies.empty() && launch.uploads.empty()) return false;
    VkCommandBuffer commands = device_.prologue.get();
    context_.begin(commands);
    for (const Copy& copy : launch.copies) transfers.copy(commands, copy);
    if (!launch.copies.empty() && !launch.uploads.empty()) context_.barrier(commands, kTransfer, kTransfer);
    for (const Upload& upload : launch.uploads) transfers.upload(commands, upload);
    if (reset) transfers.upload(commands, *reset);
    context_.barrier(commands, kTransfer, kCompute | kTransfer);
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

  void submit(const Submissions& kernels, const Launch& launch) {
    Transfers transfers(context_, device_.staging);
    const bool has_prologue = encode_prologue(launch, transfers);
    const bool has_epilogue = encode_epilogue(launch, transfers);
    for (Allocation* slot : committed_) ++slot->version;
    std::vector<VkCommandBuffer> commands;
    if (has_prologue) commands.push_back(device_.prologue.get());
    if (executable_.has_stale_copies()) {
      for (const Owned<VkCommandBuffer>& part : packing_) commands.push_back(part.get());
    }
    for (size_t i = 0; i < kernels.size(); ++i, commands.clear()) {
      commands.push_back(kernels[i].get());
      if (has_epilogue && i + 1 == kernels.size()) commands.push_back(device_.epilogue.get());
      context_.submit(commands, i > 0);
    }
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
  Submissions packing_;
  Submissions replay_;
};

}  // namespace

std::unique_ptr<Recording> record_plan(VulkanDevice& device, const Plan& plan, std::span<const Location> buffers) {
  return std::make_unique<VulkanRecording>(device, plan, buffers);
}

}  // namespace gradc::vulkan
