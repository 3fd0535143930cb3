// Devices by name. Each is opened once, when it is first asked for, and shared by the sessions that use it.
#pragma once

#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "device/device.h"

namespace gradc {

class DevicePool {
 public:
  explicit DevicePool(DeviceOptions options = {}) : options_(std::move(options)) {}

  // By a name that device_id takes. A named device is never replaced by another.
  std::shared_ptr<Device> get(const std::string& name);
  std::string id_of(const std::string& name) const;  // Of the device that `get` would give.
  // Starts opening a Vulkan device on another thread, since its driver takes longer than reading a graph.
  void prefetch(const std::string& name);
  // The CPU, the reference, and every Vulkan device.
  std::vector<DeviceInfo> list();

  // Computes constants and shapes on a CPU device of its own, so that no call's counters see it. Threads take turns.
  compiler::Evaluator evaluator();

  const DeviceOptions& options() const { return options_; }
  // What a bare "vulkan" means.
  void set_default_vulkan(std::string id) { default_vulkan_ = std::move(id); }

  // Applied to each device as it is opened: to add guards, or in tests to plant a fault.
  std::function<std::shared_ptr<Device>(std::shared_ptr<Device>)> decorate;

 private:
  std::shared_future<std::shared_ptr<Device>>& opening(const std::string& id, std::launch policy);

  DeviceOptions options_;
  std::string default_vulkan_ = "vulkan:0";
  std::map<std::string, std::shared_future<std::shared_ptr<Device>>> devices_;
  std::mutex folding_mutex_;
  std::shared_ptr<Device> folding_device_;
};

}  // namespace gradc
