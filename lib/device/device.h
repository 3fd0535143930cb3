// The interface of a back end: memory, and plans recorded once and launched many times.
#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "device/plan.h"
#include "device/target.h"
#include "support/error.h"

namespace gradc {

// One allocation on a device. It must not outlive the device.
class Storage {
 public:
  virtual ~Storage() = default;
};

struct Location {
  Storage* storage = nullptr;
  int64_t offset = 0;  // In bytes.
};

struct Upload {
  Location target;
  std::span<const std::byte> bytes;
};

struct Copy {
  Location source;
  Location target;
  int64_t bytes = 0;
};

// One submission, which does these in order. It returns when all are complete.
struct Launch {
  std::span<const Copy> copies{};
  std::span<const Upload> uploads{};
  // A replay runs every kernel. Eager calls and diffs run a few at a time, in order, which need not be fast.
  size_t first_kernel = 0;
  size_t end_kernel = std::numeric_limits<size_t>::max();
  // Where each of the plan's outputs goes, or nothing to leave them on the device.
  std::span<const std::span<std::byte>> downloads{};
  // Without these, the kernels include only whole loops. With them, the caller follows the loops, as a PlanCursor does:
  // each kernel runs once, after this many passes of each loop, and a marker does nothing.
  std::span<const int64_t> passes_made{};
};

// Totals since the device was opened, counted where the work happens. A device that computes in host memory counts no
// uploads or downloads.
struct Counters {
  int64_t launches = 0;
  int64_t kernels = 0;
  int64_t uploads = 0;
  int64_t upload_bytes = 0;
  int64_t downloads = 0;
  int64_t download_bytes = 0;
};

struct KernelTime {
  double start_us = 0;  // From the start of the launch.
  double duration_us = 0;
};

class Recording {
 public:
  virtual ~Recording() = default;

  // Returns the lowest Check that has failed since a launch began at kernel 0.
  virtual std::optional<NodeId> launch(const Launch& launch) = 0;
  // Runs the launch's kernels, of which none begins a loop, and times each on the device.
  virtual std::vector<KernelTime> profile(const Launch& kernels) = 0;
  // For a device with no kernels: the pass in which the latest launch's check failed.
  virtual std::vector<int64_t> passes_of_failure() const { return {}; }
  // What the device runs for a kernel: its GLSL, or its list of routines.
  virtual std::string source_of(size_t kernel) const = 0;
};

struct DeviceOptions {
  int threads = 0;             // 0 for one on each core that the process may use.
  std::string limits{};        // The name of a weaker device to behave as, or empty.
  bool matrix_units = true;    // False keeps products off them.
  bool full_barriers = false;  // True puts a barrier after every kernel, whatever its wave.
};

// "vulkan" for "vulkan:1".
inline std::string kind_of_device(const std::string& id) { return id.substr(0, id.find(':')); }

struct DeviceInfo {
  std::string id;    // "cpu", "ref" or "vulkan:0".
  std::string name;  // "NVIDIA H100 80GB HBM3".
  bool is_hardware_gpu = false;
  bool uses_host_memory = false;
  bool has_f64 = true;
  int64_t memory_bytes = 0;
  std::vector<std::pair<std::string, std::string>> properties{};  // Limits and features in use, for `gradc devices`.

  // The interpreter that other devices are judged by. It evaluates a program as it was built, and compiles nothing.
  bool is_reference() const { return id == "ref"; }
  bool is_vulkan() const { return kind_of_device(id) == "vulkan"; }
  bool is_software() const { return is_vulkan() && !is_hardware_gpu; }  // Emulated on the CPU, as lavapipe is.
};

// The one failure of a device that a session can mend, by giving up its other recordings.
struct OutOfDeviceMemory : Error {
  explicit OutOfDeviceMemory(const std::string& message) : Error(ErrorKind::SystemFailure, message) {}
};

// Failures of the device throw with ErrorKind::SystemFailure.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual const Target& target() const = 0;
  virtual const Counters& counters() const = 0;

  // Aligned as the target says, with unspecified contents. `bytes` may be 0.
  virtual std::unique_ptr<Storage> allocate(int64_t bytes) = 0;
  // The tensor's own memory, as storage that nothing will write. Null if the device cannot use it.
  virtual std::unique_ptr<Storage> borrow(const Tensor& /*contents*/) { return nullptr; }
  // Transfers outside any call: a device switch, a checkpoint, a look between two kernels.
  virtual void read(Location source, std::span<std::byte> bytes) = 0;
  virtual void write(Location target, std::span<const std::byte> bytes) = 0;
  virtual void write_together(std::span<const Upload> uploads);  // In one submission, if the device has those.

  // `buffers` has the location of each of the plan's, or for a part, that of its whole. The plan and the storage
  // outlive the recording.
  virtual std::unique_ptr<Recording> record(const Plan& plan, std::span<const Location> buffers) = 0;
};

// For weights. It takes few submissions, and little host memory: the pages of a mapped file are handed back as it goes.
void write_in_batches(Device& device, std::span<const Upload> uploads);

}  // namespace gradc
