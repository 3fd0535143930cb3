// A plan made ready on a device: its arena, its constants and its recording.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "device/cursor.h"
#include "device/device.h"
#include "runtime/inspector.h"
#include "runtime/output_stream.h"

namespace gradc {

struct RunRequest {
  std::span<const Copy> copies{};
  std::span<const Upload> uploads{};
  bool download = true;
  bool launch_each_op = false;
  const Observer* observer = nullptr;
  const OutputStream* stream = nullptr;
  size_t first_streamed = 0;  // The others follow it among the outputs. The result has an empty tensor for each.
};

struct RunResult {
  std::vector<Tensor> outputs;
  std::optional<NodeId> failed_check;
};

class Executable final : public Inspector, private LoopControls {
 public:
  // `slots` has the storage of each slot that the plan uses. It outlives this object.
  Executable(std::shared_ptr<Device> device, Plan plan, const std::vector<Storage*>& slots);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  RunResult run(const RunRequest& request);
  // Runs the kernels again, short of the commits, to find the pass in which a check fails.
  Passes passes_of_failure(NodeId check);

  const Plan& plan() const override { return plan_; }
  const DeviceInfo& device() const override { return device_->info(); }
  Tensor read(BufferId buffer) const override;
  std::string source_of(size_t kernel) const override { return recording_->source_of(kernel); }
  Passes passes() const override { return cursor_.passes(); }
  int64_t passes_made(LoopId loop) const override { return cursor_.made()[loop]; }
  void launch(size_t first, size_t end) override { recording_->launch({.first_kernel = first, .end_kernel = end}); }
  std::vector<KernelTime> profile() override;

  Location location_of(BufferId buffer) const;
  // The constants that the next run will send.
  const std::vector<Upload>& unsent_constants() const { return unsent_; }

 private:
  void read(BufferId buffer, std::span<std::byte> bytes) override { device_->read(location_of(buffer), bytes); }
  void write(BufferId buffer, std::span<const std::byte> bytes) override { device_->write(location_of(buffer), bytes); }

  size_t end_of_op(size_t first) const;
  // The groups of the request's stream, by the number of kernels after which they can leave.
  std::map<size_t, std::vector<size_t>> groups_by_end(const RunRequest& request);
  // Calls `work` on each run of kernels between two markers, in each pass, for as long as it returns true.
  void for_each_stretch(size_t end, const std::function<bool(const Launch&)>& work);

  std::shared_ptr<Device> device_;
  Plan plan_;
  PlanCursor cursor_{plan_};
  std::vector<std::unique_ptr<Storage>> owned_;
  std::vector<Location> locations_;
  std::vector<Upload> unsent_;
  std::vector<size_t> written_by_;  // For each buffer, the number of kernels after which it is complete.
  std::unique_ptr<Recording> recording_;
};

// Returns the plan's outputs, from a value for each of its slots. If a check fails, there are none.
std::vector<Tensor> run_once(const std::shared_ptr<Device>& device, Plan plan, const std::vector<Tensor>& slots);

}  // namespace gradc
