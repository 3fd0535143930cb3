#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>

#include "backends/cpu/cpu.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/machine.h"
#include "device/cursor.h"
#include "support/overloaded.h"
#include "support/threads.h"

namespace gradc::cpu {
namespace {

void write_bytes(Location target, const std::byte* source, size_t bytes) {
  if (bytes == 0) return;
  std::memmove(HostStorage::address(target), source, bytes);
  ++HostStorage::at(target).version;
}

void read_bytes(Location source, std::span<std::byte> bytes) {
  if (!bytes.empty()) std::memcpy(bytes.data(), HostStorage::address(source), bytes.size());
}

// A last-level cache of a usual size. The size that a system reports is often that of a whole host.
bool fits_in_cache(const Plan& plan) {
  constexpr int64_t kCacheBytes = 32 << 20;
  int64_t bytes = plan.arena_bytes();
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.kind == Buffer::Kind::Slot || buffer.kind == Buffer::Kind::Constant) bytes += buffer.bytes;
  }
  return bytes <= kCacheBytes;
}

std::vector<BufferUse> find_uses(const Plan& plan) {
  constexpr int64_t kLargeBytes = 6 << 20;
  const std::vector<bool> is_weight = plan.find_weights();
  std::vector<BufferUse> uses;
  for (const BufferId id : plan.buffer_ids()) {
    const bool is_large = plan.buffers[id].kind == Buffer::Kind::Arena && plan.buffers[id].bytes >= kLargeBytes;
    uses.push_back(is_weight[id] ? BufferUse::Weight : is_large ? BufferUse::LargeResult : BufferUse::Ordinary);
  }
  const auto keep_cached = [&](const std::vector<BufferId>& buffers) {
    for (const BufferId buffer : buffers) {
      if (uses[buffer] == BufferUse::LargeResult) uses[buffer] = BufferUse::Ordinary;
    }
  };
  const bool is_all_cached = fits_in_cache(plan);
  for (const Kernel& kernel : plan.kernels) {
    keep_cached(buffers_read(kernel));
    // A map can write to the cache three times as fast as to memory. A row kernel is limited by its arithmetic.
    if (is_all_cached && std::holds_alternative<MapKernel>(kernel.work)) keep_cached(buffers_written(kernel));
  }
  return uses;
}

class CpuRecording final : public Recording, private LoopControls {
 public:
  CpuRecording(const Plan& plan, std::span<const Location> locations, Machine& machine, Counters& counters)
      : plan_(plan),
        pool_(machine.pool),
        counters_(counters),
        locations_(locations.begin(), locations.end()),
        moving_(plan.loops.size()),
        cursor_(plan) {
    for (const BufferId id : plan.buffer_ids()) {
      addresses_.push_back(HostStorage::address(locations[id]) + plan.offset_of(id, cursor_.made()));
      for (BufferId part = id; !part.is_none(); part = plan.buffers[part].placement.whole) {
        if (const LoopId loop = plan.buffers[part].placement.loop; !loop.is_none()) moving_[loop].push_back(id);
      }
    }
    const std::vector<BufferUse> uses = find_uses(plan);
    const Binding binding{machine, locations, addresses_, uses, failed_check_};
    for (const Kernel& kernel : plan.kernels) {
      Entry& entry = entries_.emplace_back();
      entry.runner = visit_cases(
          kernel.work, [](const LoopMarker auto&) { return std::unique_ptr<Runner>(); },
          [&](const auto& work) { return prepare(work, binding); });
      entry.kernel = &kernel;
      if (!kernel.is_commit) continue;
      for (const Store& store : std::get<MapKernel>(kernel.work).body.stores) {
        entry.commits_to.push_back(&HostStorage::at(locations[store.access.buffer]));
      }
    }
    find_upcoming_weights();
  }

  std::optional<NodeId> launch(const Launch& launch) override {
    const size_t end = begin(launch);
    for (const Copy& copy : launch.copies) write_bytes(copy.target, HostStorage::address(copy.source), copy.bytes);
    for (const Upload& upload : launch.uploads) write_bytes(upload.target, upload.bytes.data(), upload.bytes.size());
    const bool follows_loops = launch.passes_made.empty();
    for (cursor_.move_to(launch.first_kernel); cursor_.kernel() < end;) {
      run(entries_[cursor_.kernel()]);
      if (!follows_loops) {
        cursor_.move_to(cursor_.kernel() + 1);
      } else if (const LoopId loop = cursor_.advance(*this); !loop.is_none()) {
        move_parts(loop, cursor_.made());
      }
    }
    for (size_t output = 0; output < launch.downloads.size(); ++output)
      read_bytes(locations_[plan_.outputs[output]], launch.downloads[output]);
    if (failed_check_ == kNoFailedCheck) return std::nullopt;
    return static_cast<NodeId>(failed_check_);
  }

  std::vector<KernelTime> profile(const Launch& kernels) override {
    const size_t end = begin(kernels);
    std::vector<KernelTime> times;
    const auto began = std::chrono::steady_clock::now();
    double start_us = 0;
    for (size_t kernel = kernels.first_kernel; kernel < end; ++kernel) {
      run(entries_[kernel]);
      const double end_us = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count();
      times.push_back({start_us, end_us - start_us});
      start_us = end_us;
    }
    return times;
  }

  std::string source_of(size_t kernel) const override {
    return entries_[kernel].runner ? entries_[kernel].runner->describe() : "";
  }

 private:
  struct Entry {
    const Kernel* kernel = nullptr;
    std::unique_ptr<Runner> runner;
    std::vector<HostStorage*> commits_to;
    std::vector<std::span<const std::byte>> first_weights;  // For each thread, if it has any.
    std::span<const std::span<const std::byte>> upcoming;   // The next first_weights that are not empty.
  };

  void find_upcoming_weights() {
    std::span<const std::span<const std::byte>> upcoming;
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
      entry->upcoming = upcoming;
      if (!entry->runner || entry->runner->first_weights(0).empty()) continue;
      for (int thread = 0; thread < pool_.threads(); ++thread)
        entry->first_weights.push_back(entry->runner->first_weights(thread));
      upcoming = entry->first_weights;
    }
  }

  void read(BufferId buffer, std::span<std::byte> bytes) override {
    std::copy_n(addresses_[buffer], bytes.size(), bytes.data());
  }
  void write(BufferId buffer, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, addresses_[buffer]);
  }

  // Returns the end of the launch's kernels.
  size_t begin(const Launch& launch) {
    const size_t end = std::min(launch.end_kernel, entries_.size());
    ++counters_.launches;
    counters_.kernels += plan_.count_kernels(launch.first_kernel, end);
    if (launch.first_kernel == 0) failed_check_ = kNoFailedCheck;
    for (size_t loop = 0; loop < launch.passes_made.size(); ++loop) move_parts(LoopId(loop), launch.passes_made);
    return end;
  }

  void move_parts(LoopId loop, std::span<const int64_t> passes_made) {
    for (const BufferId id : moving_[loop])
      addresses_[id] = HostStorage::address(locations_[id]) + plan_.offset_of(id, passes_made);
  }

  void run(const Entry& entry) {
    const Kernel& kernel = *entry.kernel;
    if (!entry.runner || ((kernel.is_commit || kernel.update) && failed_check_ != kNoFailedCheck)) return;
    const Scoped prefetched(pool_.upcoming, entry.upcoming);
    if (const std::optional<SliceUpdate>& update = kernel.update) {
      std::byte*& target = addresses_[std::get<MapKernel>(kernel.work).body.stores[0].access.buffer];
      const Scoped moved(target, target + *as<int64_t>(addresses_[update->start]) * update->stride);
      return entry.runner->run();
    }
    entry.runner->run();
    for (HostStorage* storage : entry.commits_to) ++storage->version;
  }

  const Plan& plan_;
  Pool& pool_;
  Counters& counters_;
  std::vector<Location> locations_;
  std::vector<std::byte*> addresses_;
  std::vector<std::vector<BufferId>> moving_;  // With each loop.
  PlanCursor cursor_;
  std::atomic<uint32_t> failed_check_ = kNoFailedCheck;
  std::vector<Entry> entries_;
};

std::string processor_name() {
  constexpr std::string_view kKey = "model name\t: ";
  std::ifstream file("/proc/cpuinfo");
  // The first processor's record is enough, and the kernel makes each further one on demand.
  for (std::string line; std::getline(file, line) && !line.empty();) {
    if (line.starts_with(kKey)) return line.substr(kKey.size());
  }
  return "CPU";
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const DeviceOptions& options)
      : machine_{choose_routines(options.limits), Pool(options.threads > 0 ? options.threads : available_cores())} {
    machine_.byte_products = choose_byte_products(options.limits);
    info_.id = "cpu";
    info_.name = processor_name();
    info_.uses_host_memory = true;
    info_.memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    info_.properties = {{"threads", fmt::format("{}", machine_.pool.threads())},
                        {"instruction set", std::string(machine_.routines.instruction_set)}};
    target_.alignment = kCacheLine;
    target_.threads_cache_their_parts = true;
    target_.longest_row = int64_t{1} << 22;  // Sums are blocked here, so stages serve only to share out the work.
    target_.longest_prod_in_range = int64_t{1} << 23;  // The sum of the exponents fits an i32.
    target_.fewest_columns = 128;
    target_.takes_base = adds_wide_rows;
    target_.has_fourier = true;
    // Queries fill the lanes, so one or two alone are better served by products with a vector.
    target_.has_attention = [](const AttentionShape& shape) {
      return shape.dtype != DType::F64 && (shape.queries > 2 || shape.bounded);
    };
  }

  const DeviceInfo& info() const override { return info_; }
  const Target& target() const override { return target_; }
  const Counters& counters() const override { return counters_; }

  std::unique_ptr<Storage> allocate(int64_t bytes) override { return std::make_unique<HostStorage>(bytes); }
  std::unique_ptr<Storage> borrow(const Tensor& contents) override { return std::make_unique<HostStorage>(contents); }
  void read(Location source, std::span<std::byte> bytes) override { read_bytes(source, bytes); }
  void write(Location target, std::span<const std::byte> bytes) override {
    write_bytes(target, bytes.data(), bytes.size());
  }

  std::unique_ptr<Recording> record(const Plan& plan, std::span<const Location> buffers) override {
    return std::make_unique<CpuRecording>(plan, buffers, machine_, counters_);
  }

 private:
  Machine machine_;
  DeviceInfo info_;
  Target target_;
  Counters counters_;
};

}  // namespace

std::unique_ptr<Device> open_device(const DeviceOptions& options) { return std::make_unique<CpuDevice>(options); }

}  // namespace gradc::cpu
