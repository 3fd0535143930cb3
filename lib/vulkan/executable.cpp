#include "vulkan/executable.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/error.h"
#include "support/text.h"

namespace gradc::vulkan {
namespace {

constexpr uint32_t kNoFailure = ~0U;
constexpr size_t kStatusWords = 2;

}  // namespace

Lowering lower_kernel(const Plan& plan, size_t kernel, const Capabilities& device) {
  try {
    return lower_kernel(plan.kernels[kernel], plan.has_checks, device);
  } catch (const Error& error) {
    const std::vector<NodeId>& nodes = plan.kernels[kernel].nodes;
    const Graph& graph = plan.program.graph;
    const int32_t source = nodes.empty() ? -1 : graph[nodes.back()].origin.source;
    if (source < 0) throw;
    throw Error(error.status(), fmt::format("{}: {}", in_quotes(graph.sources[source].name), error.what()));
  }
}

Executable::Executable(VulkanDevice& device, const Plan& plan, std::span<const Location> buffers)
    : device_(device), plan_(plan), steps_(plan.kernels.size()) {
  const Capabilities& capabilities = device.context.capabilities();
  std::vector<Lowering> lowerings;
  lowerings.reserve(plan.kernels.size());
  std::vector<const Shader*> shaders;
  size_t words = kStatusWords;
  for (size_t kernel = 0; kernel < plan.kernels.size(); ++kernel) {
    for (const Dispatch& dispatch : lowerings.emplace_back(lower_kernel(plan, kernel, capabilities)).dispatches) {
      shaders.push_back(&dispatch.shader);
      if (needs_table(dispatch.arguments.size(), capabilities.push_constant_bytes)) words += dispatch.arguments.size();
    }
  }
  pipelines_ = device.pipelines.get(shaders);
  const std::vector<std::vector<uint64_t>> scratch = place_scratch(lowerings);

  if (plan.has_checks || words > kStatusWords) {
    constants_on_device_ = device.memory.allocate(static_cast<int64_t>(words * sizeof(uint64_t)));
    host_status_ = device.staging.allocate(sizeof kNoFailure);
    constants_ = {host_status_->address(), kNoFailure};
    std::memcpy(host_status_->host(), &kNoFailure, sizeof kNoFailure);
  }

  auto pipeline = pipelines_.begin();
  for (size_t kernel = 0; kernel < lowerings.size(); ++kernel) {
    for (const Dispatch& dispatch : lowerings[kernel].dispatches) {
      std::vector<uint64_t> addresses;
      for (const BufferId id : dispatch.arguments) {
        if (id >= 0) {
          addresses.push_back(allocation_of(buffers[id]).address() + buffers[id].offset);
          ensure(addresses.back() % 16 == 0, "a buffer is aligned");
        } else if (id == kStatusBuffer) {
          ensure(plan.has_checks, "a plan with checks says so");
          addresses.push_back(constants_on_device_->address());
        } else {
          addresses.push_back(scratch[kernel][kFirstScratch - id]);
        }
      }
      add_steps(kernel, dispatch, **pipeline++, addresses);
    }
  }
}

// The kernels of a wave lie side by side, and each wave starts again from the front.
std::vector<std::vector<uint64_t>> Executable::place_scratch(const std::vector<Lowering>& lowerings) {
  std::vector<std::vector<uint64_t>> addresses(lowerings.size());
  int64_t used = 0;
  int64_t most = 0;
  for (size_t kernel = 0; kernel < lowerings.size(); ++kernel) {
    if (kernel > 0 && plan_.kernels[kernel].wave != plan_.kernels[kernel - 1].wave) used = 0;
    for (const int64_t bytes : lowerings[kernel].scratch_bytes) {
      addresses[kernel].push_back(used);
      used += round_up(bytes, Heap::kAlignment);
    }
    most = std::max(most, used);
  }
  if (most > 0) scratch_ = device_.memory.allocate(most);
  for (std::vector<uint64_t>& of_kernel : addresses) {
    for (uint64_t& address : of_kernel) address += scratch_->address();
  }
  return addresses;
}

void Executable::add_steps(size_t kernel, const Dispatch& dispatch, const Pipeline& pipeline,
                           const std::vector<uint64_t>& addresses) {
  const Capabilities& capabilities = device_.context.capabilities();
  std::vector<uint64_t> push_constants = {0};  // The first workgroup.
  if (needs_table(addresses.size(), capabilities.push_constant_bytes)) {
    push_constants.push_back(constants_on_device_->address() + constants_.size() * sizeof(uint64_t));
    constants_.insert(constants_.end(), addresses.begin(), addresses.end());
  } else {
    push_constants.insert(push_constants.end(), addresses.begin(), addresses.end());
  }
  ensure(push_constants.size() * sizeof(uint64_t) == pipeline.push_constant_bytes,
         "a shader's reflected interface is the one that was generated");

  const auto pieces = static_cast<int64_t>(std::ceil(dispatch.operations / capabilities.operations_per_submission));
  const int64_t longest = std::min(ceil_div(dispatch.groups, std::max<int64_t>(pieces, 1)), capabilities.max_groups);
  for (int64_t first = 0; first < dispatch.groups; first += longest) {
    const int64_t groups = std::min(longest, dispatch.groups - first);
    push_constants[0] = first;
    steps_[kernel].push_back({&pipeline, push_constants, static_cast<uint32_t>(groups),
                              dispatch.operations * static_cast<double>(groups) / static_cast<double>(dispatch.groups),
                              dispatch.phase});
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
