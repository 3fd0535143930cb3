#include "runtime/guarded_device.h"

#include "compiler/memory.h"

namespace gradc {
namespace {

struct Margin {
  int64_t bytes;

  Location past(Location location) const { return {location.storage, location.offset + bytes}; }
};

class GuardedRecording : public Recording {
 public:
  GuardedRecording(Device& device, Margin margin, const Plan& plan, std::span<const Location> buffers)
      : margin_(margin) {
    for (const Location buffer : buffers) buffers_.push_back(margin.past(buffer));
    inner_ = device.record(plan, buffers_);
  }

  std::optional<NodeId> launch(const Launch& asked) override {
    std::vector<Copy> copies;
    for (const Copy& copy : asked.copies) {
      copies.push_back({margin_.past(copy.source), margin_.past(copy.target), copy.bytes});
    }
    std::vector<Upload> uploads;
    for (const Upload& upload : asked.uploads) uploads.push_back({margin_.past(upload.target), upload.bytes});
    return inner_->launch({copies, uploads, asked.first_kernel, asked.end_kernel, asked.downloads});
  }
  std::vector<KernelTime> profile() override { return inner_->profile(); }
  std::string source_of(size_t kernel) const override { return inner_->source_of(kernel); }

 private:
  Margin margin_;
  std::vector<Location> buffers_;
  std::unique_ptr<Recording> inner_;
};

class GuardedDevice : public Device {
 public:
  explicit GuardedDevice(std::shared_ptr<Device> inner)
      : inner_(std::move(inner)), target_(inner_->target()), margin_{round_up(kGuardBytes, target_.alignment)} {
    target_.largest_block -= 2 * margin_.bytes;
  }

  const DeviceInfo& info() const override { return inner_->info(); }
  const Target& target() const override { return target_; }
  const Counters& counters() const override { return inner_->counters(); }

  std::unique_ptr<Storage> allocate(int64_t bytes) override { return inner_->allocate(bytes + 2 * margin_.bytes); }
  void read(Location source, std::span<std::byte> bytes) override { inner_->read(margin_.past(source), bytes); }
  void write(Location target, std::span<const std::byte> bytes) override { inner_->write(margin_.past(target), bytes); }
  std::unique_ptr<Recording> record(const Plan& plan, std::span<const Location> buffers) override {
    return std::make_unique<GuardedRecording>(*inner_, margin_, plan, buffers);
  }

 private:
  std::shared_ptr<Device> inner_;
  Target target_;
  Margin margin_;
};

}  // namespace

std::shared_ptr<Device> with_guards(std::shared_ptr<Device> device) {
  return std::make_shared<GuardedDevice>(std::move(device));
}

bool has_guards(const Device& device) { return dynamic_cast<const GuardedDevice*>(&device) != nullptr; }

}  // namespace gradc
