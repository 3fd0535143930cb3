#include "backends/vulkan/executable.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/error.h"

namespace gradc::vulkan {
namespace {

constexpr uint32_t kNoFailure = ~0U;
constexpr size_t kStatusWords = 2;

}  // namespace

Lowering Executable::lower(size_t index) const {
  const Kernel& kernel = plan_.kernels[index];
  try {
    const double others = wave_multiply_adds_.at(kernel.wave) - multiply_adds(kernel);
    return lower_kernel(kernel, device_.context.capabilities(), {plan_.has_checks, others});
  } catch (const Error& error) {
    if (kernel.nodes.empty()) throw;
    const Graph& graph = plan_.program.graph;
    throw Error(error.kind(), fmt::format("{}: {}", graph.describe(graph[kernel.nodes.back()].origin), error.what()));
  }
}

Executable::Executable(VulkanDevice& device, const Plan& plan, std::span<const Location> buffers)
    : device_(device), plan_(plan), steps_(plan.kernels.size()) {
  for (const Kernel& kernel : plan.kernels) wave_multiply_adds_[kernel.wave] += multiply_adds(kernel);
  std::vector<Lowering> lowerings;
  lowerings.reserve(plan.kernels.size());
  std::vector<const Shader*> shaders;
  size_t words = kStatusWords;
  for (size_t kernel = 0; kernel < plan.kernels.size(); ++kernel) {
    for (const Dispatch& dispatch : lowerings.emplace_back(lower(kernel)).dispatches) {
      shaders.push_back(&dispatch.shader);
      if (dispatch.shader.interface.uses_table) words += dispatch.arguments.size();
    }
  }
  pipelines_ = device.pipelines.get(shaders);
  const std::vector<std::vector<Range>> scratch = place_scratch(lowerings);

  if (plan.has_checks || words > kStatusWords) {
    constants_on_device_ = device.memory.allocate(static_cast<int64_t>(words * sizeof(uint64_t)));
    host_status_ = device.staging.allocate(sizeof kNoFailure);
    constants_ = {host_status_->address(), kNoFailure};
    std::memcpy(host_status_->host(), &kNoFailure, sizeof kNoFailure);
  }

  auto pipeline = pipelines_.begin();
  for (size_t kernel = 0; kernel < lowerings.size(); ++kernel) {
    const BufferId status = lowerings[kernel].status;
    for (const Dispatch& dispatch : lowerings[kernel].dispatches) {
      std::vector<Range> arguments;
      for (const BufferId id : dispatch.arguments) {
        if (id < status) {
          const uint64_t start = allocation_of(buffers[id]).address() + buffers[id].offset;
          ensure(start % 16 == 0, "a buffer is aligned");
          arguments.push_back({start, start + plan.buffers[id].bytes});
        } else if (id == status) {
          ensure(plan.has_checks, "a plan with checks says so");
          const uint64_t start = constants_on_device_->address();
          arguments.push_back({start, start + kStatusWords * sizeof(uint64_t)});
        } else {
          arguments.push_back(scratch[kernel][id.number() - status.number() - 1]);
        }
      }
      add_steps(kernel, dispatch, (*pipeline++)->get(), arguments);
    }
  }
}

// The kernels of a wave lie side by side. Waves take turns in two areas, since the end of one may run beside the next.
std::vector<std::vector<Executable::Range>> Executable::place_scratch(const std::vector<Lowering>& lowerings) {
  std::vector<std::vector<Range>> ranges(lowerings.size());
  std::array<uint64_t, 2> sizes{};
  uint64_t used = 0;
  for (size_t kernel = 0; kernel < lowerings.size(); ++kernel) {
    const int32_t wave = plan_.kernels[kernel].wave;
    if (kernel > 0 && wave != plan_.kernels[kernel - 1].wave) used = 0;
    for (const int64_t bytes : lowerings[kernel].scratch_bytes) {
      ranges[kernel].push_back({used, used + bytes});
      used += round_up(bytes, Heap::kAlignment);
    }
    sizes[wave % 2] = std::max(sizes[wave % 2], used);
  }
  for (size_t area = 0; area < 2; ++area) {
    if (sizes[area] > 0) scratch_[area] = device_.memory.allocate(static_cast<int64_t>(sizes[area]));
  }
  for (size_t kernel = 0; kernel < lowerings.size(); ++kernel) {
    for (Range& range : ranges[kernel]) {
      const uint64_t base = scratch_[plan_.kernels[kernel].wave % 2]->address();
      range = {base + range.start, base + range.end};
    }
  }
  return ranges;
}

void Executable::add_steps(size_t kernel, const Dispatch& dispatch, VkPipeline pipeline,
                           const std::vector<Range>& arguments) {
  const Capabilities& capabilities = device_.context.capabilities();
  std::vector<uint64_t> push_constants = {0};  // The first workgroup.
  const bool uses_table = dispatch.shader.interface.uses_table;
  if (uses_table) push_constants.push_back(constants_on_device_->address() + constants_.size() * sizeof(uint64_t));
  for (const Range& argument : arguments) (uses_table ? constants_ : push_constants).push_back(argument.start);

  const auto pieces = static_cast<int64_t>(std::ceil(dispatch.operations / capabilities.operations_per_submission));
  const int64_t longest = std::min(ceil_div(dispatch.groups, std::max<int64_t>(pieces, 1)), capabilities.max_groups);
  for (int64_t first = 0; first < dispatch.groups; first += longest) {
    const int64_t groups = std::min(longest, dispatch.groups - first);
    push_constants[0] = first;
    steps_[kernel].push_back({pipeline, push_constants, static_cast<uint32_t>(groups),
                              dispatch.operations * static_cast<double>(groups) / static_cast<double>(dispatch.groups),
                              dispatch.phase, arguments});
  }
}

std::optional<Upload> Executable::pending_reset() const {
  if (!constants_on_device_ || !needs_reset_) return std::nullopt;
  return Upload{{constants_on_device_.get()}, std::as_bytes(std::span(constants_))};
}

void Executable::reset_checks() {
  if (!failed_check()) return;
  std::memcpy(host_status_->host(), &kNoFailure, sizeof kNoFailure);
  needs_reset_ = true;
}

std::optional<NodeId> Executable::failed_check() const {
  uint32_t check = kNoFailure;
  if (host_status_) std::memcpy(&check, host_status_->host(), sizeof check);
  if (check == kNoFailure) return std::nullopt;
  return static_cast<NodeId>(check);
}

}  // namespace gradc::vulkan
