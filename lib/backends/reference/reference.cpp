#include "backends/reference/reference.h"

#include <unistd.h>

#include <algorithm>

#include "backends/reference/interpreter.h"

namespace gradc::reference {
namespace {

struct HostStorage : Storage {
  explicit HostStorage(int64_t size) : memory(DType::U8, {size}) {}
  Tensor memory;
};

std::byte* address_of(Location location) {
  return static_cast<HostStorage*>(location.storage)->memory.mutable_bytes().data() + location.offset;
}

class Interpretation : public Recording {
 public:
  Interpretation(const Plan& plan, std::span<const Location> buffers, Counters& counters)
      : program_(plan.program), slots_(program_.slots.size()), counters_(counters) {
    for (size_t i = 0; i < buffers.size(); ++i) slots_[plan.buffers[i].index] = address_of(buffers[i]);
  }

  std::optional<NodeId> launch(const Launch& launch) override {
    for (const Copy& copy : launch.copies) std::copy_n(address_of(copy.source), copy.bytes, address_of(copy.target));
    for (const Upload& upload : launch.uploads) std::ranges::copy(upload.bytes, address_of(upload.target));
    ++counters_.launches;
    if (launch.end_kernel == 0) return std::nullopt;

    const Evaluation result = evaluate(program_.graph, results_of(program_), [&](NodeId id) { return input(id); });
    counters_.kernels += result.nodes;
    failed_passes_ = result.failed_passes;
    if (result.failed_check) return result.failed_check;
    for (size_t i = 0; i < launch.downloads.size(); ++i) store(result.values[i], launch.downloads[i].data());
    for (size_t i = 0; i < program_.commits.size(); ++i) {
      store(result.values[program_.outputs.size() + i], slots_[program_.commits[i].slot]);
    }
    return std::nullopt;
  }

  std::vector<KernelTime> profile(const Launch& /*kernels*/) override { return {}; }
  Passes passes_of_failure() const override { return failed_passes_; }
  std::string source_of(size_t /*kernel*/) const override { return format_program(program_); }

 private:
  static void store(const Array& value, std::byte* target) {
    const Tensor rounded = value.rounded();
    std::ranges::copy(rounded.bytes(), target);
  }

  std::optional<Array> input(NodeId id) const {
    const Node& node = program_.graph[id];
    const auto* input = node.as<prim::Input>();
    if (input == nullptr) return std::nullopt;
    return Array(Tensor(node.dtype, node.shape, {std::shared_ptr<std::byte>(), slots_[input->slot]}));
  }

  const Program& program_;
  std::vector<std::byte*> slots_;
  Counters& counters_;
  Passes failed_passes_;
};

class ReferenceDevice : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }
  const Target& target() const override { return target_; }
  const Counters& counters() const override { return counters_; }

  std::unique_ptr<Storage> allocate(int64_t bytes) override { return std::make_unique<HostStorage>(bytes); }
  void read(Location source, std::span<std::byte> bytes) override {
    std::copy_n(address_of(source), bytes.size(), bytes.data());
  }
  void write(Location target, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, address_of(target));
  }

  std::unique_ptr<Recording> record(const Plan& plan, std::span<const Location> buffers) override {
    return std::make_unique<Interpretation>(plan, buffers, counters_);
  }

 private:
  DeviceInfo info_{.id = "ref",
                   .name = "reference interpreter",
                   .uses_host_memory = true,
                   .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                   .properties = {{"arithmetic", "f64, unfused"}}};
  Target target_{.interprets_graph = true};
  Counters counters_;
};

}  // namespace

std::unique_ptr<Device> open_device() { return std::make_unique<ReferenceDevice>(); }

}  // namespace gradc::reference
