#include "runtime/poison.h"

#include <algorithm>
#include <array>
#include <set>

#include "compiler/passes.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

Location moved(Location location, int64_t bytes) { return {location.storage, location.offset + bytes}; }

class GuardedRecording : public Recording {
 public:
  GuardedRecording(Device& device, int64_t margin, const Plan& plan, std::span<const Location> buffers)
      : margin_(margin) {
    for (const Location buffer : buffers) buffers_.push_back(moved(buffer, margin));
    inner_ = device.record(plan, buffers_);
  }

  std::optional<NodeId> launch(const Launch& asked) override {
    std::vector<Copy> copies;
    for (const Copy& copy : asked.copies) {
      copies.push_back({moved(copy.source, margin_), moved(copy.target, margin_), copy.bytes});
    }
    std::vector<Upload> uploads;
    for (const Upload& upload : asked.uploads) uploads.push_back({moved(upload.target, margin_), upload.bytes});
    return inner_->launch({copies, uploads, asked.first_kernel, asked.end_kernel, asked.downloads, asked.passes_made});
  }
  std::vector<KernelTime> profile(const Launch& kernels) override { return inner_->profile(kernels); }
  std::string source_of(size_t kernel) const override { return inner_->source_of(kernel); }

 private:
  int64_t margin_;
  std::vector<Location> buffers_;
  std::unique_ptr<Recording> inner_;
};

class GuardedDevice : public Device {
 public:
  explicit GuardedDevice(std::shared_ptr<Device> inner)
      : inner_(std::move(inner)),
        target_(inner_->target()),
        margin_{round_up(compiler::kMarginBytes, target_.alignment)} {
    target_.largest_block -= 2 * margin_;
  }

  const DeviceInfo& info() const override { return inner_->info(); }
  const Target& target() const override { return target_; }
  const Counters& counters() const override { return inner_->counters(); }

  std::unique_ptr<Storage> allocate(int64_t bytes) override { return inner_->allocate(bytes + 2 * margin_); }
  void read(Location source, std::span<std::byte> bytes) override { inner_->read(moved(source, margin_), bytes); }
  void write(Location target, std::span<const std::byte> bytes) override {
    inner_->write(moved(target, margin_), bytes);
  }
  std::unique_ptr<Recording> record(const Plan& plan, std::span<const Location> buffers) override {
    return std::make_unique<GuardedRecording>(*inner_, margin_, plan, buffers);
  }

 private:
  std::shared_ptr<Device> inner_;
  Target target_;
  int64_t margin_;
};

constexpr std::byte kPoison{0xff};

void fill(Device& device, Location start, int64_t bytes) {
  constexpr int64_t kLargestWrite = int64_t{1} << 24;
  const std::vector<std::byte> poison(std::min(bytes, kLargestWrite), kPoison);
  for (int64_t done = 0; done < bytes; done += kLargestWrite) {
    device.write(moved(start, done), std::span(poison).first(std::min(bytes - done, kLargestWrite)));
  }
}

std::string name_in(const Plan& plan, const Buffer& buffer) {
  const Graph& graph = plan.program.graph;
  return buffer.kind == Buffer::Kind::Slot ? in_quotes(plan.value_in(buffer).name)
                                           : graph.describe(graph[buffer.node].origin);
}

void check_guards(Device& device, const Executable& executable, BufferId id, size_t kernel, const Passes& passes) {
  const Plan& plan = executable.plan();
  for (const int64_t start : {-compiler::kMarginBytes, plan.buffers[id].bytes}) {
    std::array<std::byte, compiler::kMarginBytes> guard{};
    device.read(moved(executable.location_of(id), start), guard);
    if (std::ranges::count(guard, kPoison) == compiler::kMarginBytes) continue;
    throw Error(ErrorKind::Mismatch, fmt::format("memory {} of {} was overwritten, by kernel {}{} at the latest",
                                                 start < 0 ? "before the start" : "past the end",
                                                 name_in(plan, plan.buffers[id]), kernel, describe_passes(passes)));
  }
}

// Of those that a kernel touches.
std::vector<BufferId> guarded_buffers(const Device& device, const Plan& plan, size_t kernel) {
  std::vector<BufferId> ids = buffers_written(plan.kernels[kernel]);
  std::ranges::copy(buffers_read(plan.kernels[kernel]), std::back_inserter(ids));
  for (BufferId& id : ids) id = plan.whole_of(id);
  if (dynamic_cast<const GuardedDevice*>(&device) == nullptr) {
    std::erase_if(ids, [&](BufferId id) { return plan.buffers[id].kind != Buffer::Kind::Arena; });
  }
  return ids;
}

}  // namespace

std::shared_ptr<Device> with_guards(std::shared_ptr<Device> device) {
  return std::make_shared<GuardedDevice>(std::move(device));
}

Observer with_poison(Device& device, const Executable& executable, const Observer& inner) {
  const Plan& plan = executable.plan();
  std::vector<std::vector<BufferId>> born(plan.kernels.size() + 1);
  std::vector<std::vector<BufferId>> dying(plan.kernels.size() + 1);
  std::set<BufferId> guarded;
  for (size_t kernel = 0; kernel < plan.kernels.size(); ++kernel) {
    for (const BufferId id : guarded_buffers(device, plan, kernel)) guarded.insert(id);
  }
  for (const BufferId id : guarded) {
    born[plan.buffers[id].first_use].push_back(id);
    if (plan.buffers[id].kind == Buffer::Kind::Arena) dying[plan.buffers[id].last_use].push_back(id);
  }
  return [&, born, dying, previous = size_t{0}](Inspector& inspector, size_t next_kernel) mutable {
    // In a later pass, the loop's beginning has not run again.
    const bool has_run = next_kernel > std::exchange(previous, next_kernel);
    for (const BufferId id : has_run ? guarded_buffers(device, plan, next_kernel - 1) : std::vector<BufferId>()) {
      if (!plan.kernels[next_kernel - 1].is_loop_marker())
        check_guards(device, executable, id, next_kernel - 1, inspector.passes());
    }
    if (inner) inner(inspector, next_kernel);
    for (const BufferId id : has_run ? dying[next_kernel - 1] : std::vector<BufferId>())
      fill(device, executable.location_of(id), plan.buffers[id].bytes);
    for (const BufferId id : born[next_kernel]) {
      const Buffer& buffer = plan.buffers[id];
      const Location start = executable.location_of(id);
      for (const int64_t edge : {-compiler::kMarginBytes, buffer.bytes})
        fill(device, moved(start, edge), compiler::kMarginBytes);
      if (buffer.kind == Buffer::Kind::Arena) fill(device, start, buffer.bytes);
    }
  };
}

}  // namespace gradc
