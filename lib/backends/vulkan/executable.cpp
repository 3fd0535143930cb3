#include "backends/vulkan/executable.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/error.h"

namespace gradc::vulkan {
namespace {

constexpr uint32_t kNoFailure = ~0U;
// Recording this many kernels takes less time than finding one shader in the cache.
constexpr int64_t kMostUnrolledKernels = 1024;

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
    PlanContext context = context_;
    if (const auto* product = std::get_if<ContractionKernel>(&kernel.work))
      context.other_multiply_adds = product->other_multiply_adds;
    context.addresses_move = moves_on_device(kernel);
    return lower_kernel(kernel, device_.context.capabilities(), context);
  } catch (const Error& error) {
    if (kernel.nodes.empty()) throw;
    const Graph& graph = plan_.program.graph;
    throw Error(error.kind(), fmt::format("{}: {}", graph.describe(graph[kernel.nodes.back()].origin), error.what()));
  }
}

Executable::Executable(VulkanDevice& device, const Plan& plan, std::span<const Location> buffers)
    : device_(device), plan_(plan), steps_(plan.kernels.size()), context_(context_of(plan)) {
  for (const Location buffer : buffers) addresses_.push_back(allocation_of(buffer).address() + buffer.offset);
  choose_unrolling();
  std::vector<Lowering> lowerings;
  lowerings.reserve(plan.kernels.size());
  std::vector<const Shader*> shaders;
  for (size_t kernel = 0; kernel < plan.kernels.size(); ++kernel) {
    for_each_dispatch(lowerings.emplace_back(lower(kernel)),
                      [&](const Dispatch& dispatch, bool /*packs*/) { shaders.push_back(&dispatch.shader); });
  }
  std::optional<Shader> steering;
  if (std::ranges::any_of(LoopId::below(plan.loops.size()), [&](LoopId loop) { return is_steered(loop); }))
    shaders.push_back(&steering.emplace(loop_shader(device.context.capabilities())));
  pipelines_ = device.pipelines.get(shaders);
  const std::vector<std::vector<Range>> scratch = place_scratch(lowerings, buffers);

  if (plan.has_checks) {
    status_on_device_ = device.memory.allocate(sizeof status_);
    host_status_ = device.staging.allocate(sizeof kNoFailure);
    status_ = {host_status_->address(), kNoFailure};
    std::memcpy(host_status_->host(), &kNoFailure, sizeof kNoFailure);
  }

  auto pipeline = pipelines_.begin();
  for (size_t kernel = 0; kernel < lowerings.size(); ++kernel) {
    const BufferId status = lowerings[kernel].status;
    for_each_dispatch(lowerings[kernel], [&](const Dispatch& dispatch, bool packs) {
      Step step{.pipeline = (*pipeline++)->get(),
                .uses_table = dispatch.shader.interface.uses_table,
                .phase = dispatch.phase};
      for (const auto [id, literal] : dispatch.arguments) {
        if (id.is_none()) {
          step.arguments.push_back(literal);
          continue;
        }
        if (id < status) {
          ensure(addresses_[id] % kLeastAlignment == 0, "a buffer is aligned");
          step.ranges.push_back({addresses_[id], addresses_[id] + plan.buffers[plan.whole_of(id)].bytes});
          if (plan.buffers[id].kind == Buffer::Kind::Part) step.parts.emplace_back(step.arguments.size(), id);
        } else if (id == status) {
          ensure(plan.has_checks, "a plan with checks says so");
          step.ranges.push_back({status_on_device_->address(), status_on_device_->address() + sizeof status_});
        } else {
          step.ranges.push_back(scratch[kernel][id.number() - status.number() - 1]);
        }
        step.arguments.push_back(step.ranges.back().start + lowerings[kernel].shifts[id]);
      }
      add_steps(packs ? packing_steps_ : steps_[kernel], dispatch, std::move(step));
    });
  }
}

// From the inner loops outwards.
void Executable::choose_unrolling() {
  unrolled_.resize(plan_.loops.size());
  std::vector<int64_t> repeated(plan_.loops.size());  // The kernels that unrolling adds to each body.
  for (size_t index = plan_.loops.size(); index-- > 0;) {
    const PlanLoop& loop = plan_.loops[index];
    const int64_t kernels = static_cast<int64_t>(loop.end - loop.begin) + repeated[index];
    const int64_t steps = plan_.begin_of(LoopId(index)).settings.steps;
    unrolled_[index] = std::clamp<int64_t>(kMostUnrolledKernels / kernels, 1, steps);
    if (!loop.around.is_none()) repeated[loop.around] += repeated[index] + (unrolled_[index] - 1) * kernels;
  }
}

bool Executable::is_steered(LoopId loop) const {
  const prim::Loop& settings = plan_.begin_of(loop).settings;
  return settings.is_counted || unrolled_[loop] < settings.steps;
}

bool Executable::moves_on_device(const Kernel& kernel) const {
  const auto moves = [&](BufferId id) {
    for (; !id.is_none(); id = plan_.buffers[id].placement.whole) {
      if (const LoopId loop = plan_.buffers[id].placement.loop; !loop.is_none() && is_steered(loop)) return true;
    }
    return false;
  };
  return !plan_.loops.empty() &&
         (std::ranges::any_of(buffers_read(kernel), moves) || std::ranges::any_of(buffers_written(kernel), moves));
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
      if (scratch.starts_as_zeros) {
        ranges[kernel].back() = {zeros_.size(), zeros_.size() + scratch.bytes};
        zeros_.resize(ranges[kernel].back().end);
      }
      if (scratch.weight.is_none() && !scratch.starts_as_zeros) used += round_up(scratch.bytes, Heap::kAlignment);
    }
    sizes[wave % 2] = std::max(sizes[wave % 2], used);
  }
  if (!zeros_.empty()) counters_ = device_.memory.allocate(std::ssize(zeros_));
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
      const uint64_t base = (scratch.starts_as_zeros ? counters_ : scratch_[plan_.kernels[kernel].wave % 2])->address();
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

void Executable::add_steps(std::vector<Step>& steps, const Dispatch& dispatch, Step step) const {
  const Capabilities& capabilities = device_.context.capabilities();
  const auto pieces = static_cast<int64_t>(std::ceil(dispatch.operations / capabilities.operations_per_submission));
  const int64_t longest = std::min(ceil_div(dispatch.groups, std::max<int64_t>(pieces, 1)), capabilities.max_groups);
  for (; step.first_group < dispatch.groups; step.first_group += longest) {
    step.groups = static_cast<uint32_t>(std::min(longest, dispatch.groups - step.first_group));
    step.operations = dispatch.operations * static_cast<double>(step.groups) / static_cast<double>(dispatch.groups);
    steps.push_back(step);
  }
}

std::optional<Upload> Executable::pending_reset() const {
  if (!status_on_device_ || !needs_reset_) return std::nullopt;
  return Upload{{status_on_device_.get()}, std::as_bytes(std::span(status_))};
}

std::optional<Upload> Executable::pending_zeros() const {
  if (!counters_ || !needs_reset_) return std::nullopt;
  return Upload{{counters_.get()}, zeros_};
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
