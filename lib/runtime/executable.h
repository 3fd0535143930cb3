// A plan made ready on a device: its arena, its constants and its recording.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "device/device.h"

namespace gradc {

class Executable;

// Called before each kernel, and once after the last with `next_kernel` past the end. The program is the real one,
// with its fusion and memory plan, run one kernel at a time.
using Observer = std::function<void(Executable& executable, size_t next_kernel)>;

struct RunRequest {
  std::span<const Copy> copies{};
  std::span<const Upload> uploads{};
  bool download = true;
  bool launch_each_op = false;
  const Observer* observer = nullptr;
};

struct RunResult {
  std::vector<Tensor> outputs;
  std::optional<NodeId> failed_check;
};

class Executable {
 public:
  // `slots` has the storage of each slot that the plan uses. It outlives this object.
  Executable(std::shared_ptr<Device> device, Plan plan, const std::vector<Storage*>& slots);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  RunResult run(const RunRequest& request);

  const Plan& plan() const { return plan_; }
  Device& device() const { return *device_; }
  Recording& recording() const { return *recording_; }
  Location location_of(BufferId buffer) const { return locations_[buffer]; }
  Tensor read(BufferId buffer) const;  // What the buffer holds now.

  // The constants that the next run will send.
  const std::vector<Upload>& unsent_constants() const { return unsent_; }

 private:
  size_t end_of_op(size_t first) const;

  std::shared_ptr<Device> device_;
  Plan plan_;
  std::vector<std::unique_ptr<Storage>> owned_;
  std::vector<Location> locations_;
  std::vector<Upload> unsent_;
  std::unique_ptr<Recording> recording_;
};

}  // namespace gradc
