#include "backends/vulkan/executable.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/error.h"

namespace gradc::vulkan {
namespace {

constexpr uint32_t kNoFailure = ~0U;
constexpr size_t kStatusWords = 2;

template <class Visit>
void for_each_dispatch(const Lowering& lowering, const Visit& visit) {
  for (const Scratch& scratch : lowering.scratch) {
    for (const Dispatch& dispatch : scratch.packing) visit(dispatch, true);
  }
  for (const Dispatch& dispatch : lowering.dispatches) visit(dispatch, false);
}

}  // namespace

Lowering Executable::lower(size_t index) const {
  const Kernel& kernel = plan_.kernels[index];
  try {
    const double others = wave_multiply_adds_.at(kernel.wave) - multiply_adds(kernel);
    return lower_kernel(kernel, device_.context.capabilities(),
                        {plan_.has_checks, others, [this](BufferId id) -> bool { return is_weight_[id]; }});
  } catch (const Error& error) {
    if (kernel.nodes.empty()) throw;
    const Graph& graph = plan_.program.graph;
    throw Error(error.kind(), fmt::format("{}: {}", graph.describe(graph[kernel.nodes.back()].origin), error.what()));
  }
}

Executable::Executable(VulkanDevice& device, const Plan& plan, std::span<const Location> buffers)
    : device_(device), plan_(plan), steps_(plan.kernels.size()), is_weight_(plan.find_weights()) {
  for (const Kernel& kernel : plan.kernels) wave_multiply_adds_[kernel.wave] += multiply_adds(kernel);
  std::vector<Lowering> lowerings;
  lowerings.reserve(plan.kernels.size());
  std::vector<const Shader*> shaders;
  size_t words = kStatusWords;
  for (size_t kernel = 0; kernel < plan.kernels.size(); ++kernel) {
    for_each_dispatch(lowerings.emplace_back(lower(kernel)), [&](const Dispatch& dispatch, bool /*packs*/) {
      shaders.push_back(&dispatch.shader);
      if (dispatch.shader.interface.uses_table) words += dispatch.arguments.size();
    });
  }
  pipelines_ = device.pipelines.get(shaders);
  const std::vector<std::vector<Range>> scratch = place_scratch(lowerings, buffers);

  if (plan.has_checks || words > kStatusWords) {
    constants_on_device_ = device.memory.allocate(static_cast<int64_t>(words * sizeof(uint64_t)));
    host_status_ = device.staging.allocate(sizeof kNoFailure);
    constants_ = {host_status_->address(), kNoFailure};
    std::memcpy(host_status_->host(), &kNoFailure, sizeof kNoFailure);
  }

  auto pipeline = pipelines_.begin();
  for (size_t kernel = 0; kernel < lowerings.size(); ++kernel) {
    const BufferId status = lowerings[kernel].status;
    for_each_dispatch(lowerings[kernel], [&](const Dispatch& dispatch, bool packs) {
      std::vector<Range> arguments;
      std::vector<uint64_t> words_given;
      for (const auto [id, literal] : dispatch.arguments) {
        if (id.is_none()) {
          words_given.push_back(literal);
          continue;
        }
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
        words_given.push_back(arguments.back().start + lowerings[kernel].shifts[id]);
      }
      add_steps(packs ? packing_steps_ : steps_[kernel], dispatch, (*pipeline++)->get(), arguments, words_given);
    });
  }
}

// The kernels of a wave lie side by side. Waves take turns in two areas, since the end of one may run beside the next.
std::vector<std::vector<Executable::Range>> Executable::place_scratch(const std::vector<Lowering>& lowerings,
                                                                      std::span<const Location> buffers) {
  std::vector<std::vector<Range>> ranges(lowerings.size());
  std::array<uint64_t, 2> sizes{};
  uint64_t used = 0;
  for (size_t kernel = 0; kernel < lowerings.size(); ++kernel) {
    const int32_t wave = plan_.kernels[kernel].wave;
    if (kernel > 0 && wave != plan_.kernels[kernel - 1].wave) used = 0;
    for (const Scratch& scratch : lowerings[kernel].scratch) {
      ranges[kernel].push_back({used, used + scratch.bytes});
      if (scratch.weight.is_none()) used += round_up(scratch.bytes, Heap::kAlignment);
    }
    sizes[wave % 2] = std::max(sizes[wave % 2], used);
  }
  for (size_t area = 0; area < 2; ++area) {
    if (sizes[area] > 0) scratch_[area] = device_.memory.allocate(static_cast<int64_t>(sizes[area]));
  }
  for (size_t kernel = 0; kernel < lowerings.size(); ++kernel) {
    for (size_t i = 0; const Scratch& scratch : lowerings[kernel].scratch) {
      Range& range = ranges[kernel][i++];
      if (!scratch.weight.is_none()) {
        Location weight = buffers[scratch.weight];
        const auto shift = lowerings[kernel].shifts.find(scratch.weight);
        if (shift != lowerings[kernel].shifts.end()) weight.offset += shift->second;
        range = keep(scratch, weight);
        continue;
      }
      const uint64_t base = scratch_[plan_.kernels[kernel].wave % 2]->address();
      range = {base + range.start, base + range.end};
    }
  }
  return ranges;
}

Executable::Range Executable::keep(const Scratch& copy, Location weight) {
  Allocation& source = allocation_of(weight);
  std::erase_if(source.copies, [](const auto& each) { return each.second.expired(); });
  std::weak_ptr<KeptCopy>& shared =
      source.copies[fmt::format("{} {}", weight.offset, copy.packing.back().shader.source)];
  std::shared_ptr<KeptCopy>& kept = copies_.emplace_back(shared.lock());
  if (!kept) shared = kept = std::make_shared<KeptCopy>(KeptCopy{device_.memory.allocate(copy.bytes), source});
  return {kept->memory->address(), kept->memory->address() + copy.bytes};
}

bool Executable::has_stale_copies() const {
  return std::ranges::any_of(copies_, [](const auto& copy) { return copy->version != copy->weight.version; });
}

void Executable::confirm_copies() {
  for (const std::shared_ptr<KeptCopy>& copy : copies_) copy->version = copy->weight.version;
}

void Executable::add_steps(std::vector<Step>& steps, const Dispatch& dispatch, VkPipeline pipeline,
                           const std::vector<Range>& arguments, const std::vector<uint64_t>& words) {
  const Capabilities& capabilities = device_.context.capabilities();
  std::vector<uint64_t> push_constants = {0};  // The first workgroup.
  const bool uses_table = dispatch.shader.interface.uses_table;
  if (uses_table) push_constants.push_back(constants_on_device_->address() + constants_.size() * sizeof(uint64_t));
  std::ranges::copy(words, std::back_inserter(uses_table ? constants_ : push_constants));

  const auto pieces = static_cast<int64_t>(std::ceil(dispatch.operations / capabilities.operations_per_submission));
  const int64_t longest = std::min(ceil_div(dispatch.groups, std::max<int64_t>(pieces, 1)), capabilities.max_groups);
  for (int64_t first = 0; first < dispatch.groups; first += longest) {
    const int64_t groups = std::min(longest, dispatch.groups - first);
    push_constants[0] = first;
    steps.push_back({pipeline, push_constants, static_cast<uint32_t>(groups),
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
