#include "runtime/device_pool.h"

#include "backends/backends.h"
#include "runtime/executable.h"

namespace gradc {

std::string DevicePool::id_of(const std::string& name) const {
  return name == "vulkan" ? default_vulkan_ : device_id(name, options_);
}

std::shared_future<std::shared_ptr<Device>>& DevicePool::opening(const std::string& id, std::launch policy) {
  auto& device = devices_[id];
  if (!device.valid()) {
    device = std::async(policy, [id, options = options_, wrap = decorate] {
      const std::shared_ptr<Device> opened = open_device(id, options);
      return wrap ? wrap(opened) : opened;
    });
  }
  return device;
}

std::shared_ptr<Device> DevicePool::get(const std::string& name) {
  return opening(id_of(name), std::launch::deferred).get();
}

void DevicePool::prefetch(const std::string& name) {
  if (kind_of_device(name) == "vulkan") opening(id_of(name), std::launch::async);
}

std::vector<DeviceInfo> DevicePool::list() {
  std::vector<DeviceInfo> all = {get("cpu")->info(), get("ref")->info()};
  for (DeviceInfo& gpu : list_vulkan_devices(options_)) all.push_back(std::move(gpu));
  return all;
}

compiler::Evaluator DevicePool::evaluator() {
  return [this](Program program) {
    const std::scoped_lock lock(folding_mutex_);
    if (!folding_device_) folding_device_ = open_device("cpu", {.threads = options_.threads});
    return run_once(folding_device_, compiler::compile(std::move(program), folding_device_->target(), {}, {}), {});
  };
}

}  // namespace gradc
