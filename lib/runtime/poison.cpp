#include "runtime/poison.h"

#include <algorithm>
#include <array>

#include "compiler/memory.h"
#include "support/error.h"

namespace gradc {
namespace {

constexpr std::byte kPoison{0xff};

Location moved(Location location, int64_t bytes) { return {location.storage, location.offset + bytes}; }

void fill(Device& device, Location start, int64_t bytes) {
  constexpr int64_t kLargestWrite = int64_t{1} << 24;
  const std::vector<std::byte> poison(std::min(bytes, kLargestWrite), kPoison);
  for (int64_t done = 0; done < bytes; done += kLargestWrite) {
    device.write(moved(start, done), std::span(poison).first(std::min(bytes - done, kLargestWrite)));
  }
}

void check_guards(const Executable& executable, BufferId id, size_t kernel) {
  const Plan& plan = executable.plan();
  for (const int64_t start : {-kGuardBytes, plan.buffers[id].bytes}) {
    std::array<std::byte, kGuardBytes> guard{};
    executable.device().read(moved(executable.location_of(id), start), guard);
    if (std::ranges::count(guard, kPoison) == kGuardBytes) continue;
    const Graph& graph = plan.program.graph;
    throw Error(ExitStatus::Mismatch, fmt::format("memory {} of {} was overwritten, by kernel {} at the latest",
                                                  start < 0 ? "before the start" : "past the end",
                                                  graph.describe(graph[plan.buffers[id].node].origin), kernel));
  }
}

// The arena's buffers that a kernel touches.
std::vector<BufferId> values_of(const Plan& plan, size_t kernel) {
  std::vector<BufferId> ids = buffers_written(plan.kernels[kernel]);
  std::ranges::copy(buffers_read(plan.kernels[kernel]), std::back_inserter(ids));
  std::erase_if(ids, [&](BufferId id) { return plan.buffers[id].home != Buffer::Home::Arena; });
  return ids;
}

}  // namespace

Observer with_poison(const Observer& inner) {
  return [&inner](Executable& executable, size_t next_kernel) {
    const Plan& plan = executable.plan();
    const std::vector<BufferId> used = next_kernel > 0 ? values_of(plan, next_kernel - 1) : std::vector<BufferId>{};
    for (const BufferId id : used) check_guards(executable, id, next_kernel - 1);
    if (inner) inner(executable, next_kernel);
    for (const BufferId id : used) {
      const Buffer& buffer = plan.buffers[id];
      if (buffer.last_use < next_kernel) fill(executable.device(), executable.location_of(id), buffer.bytes);
    }
    if (next_kernel == plan.kernels.size()) return;
    for (const BufferId id : values_of(plan, next_kernel)) {
      const Buffer& buffer = plan.buffers[id];
      if (buffer.first_use != next_kernel) continue;
      fill(executable.device(), moved(executable.location_of(id), -kGuardBytes), buffer.bytes + 2 * kGuardBytes);
    }
  };
}

}  // namespace gradc
