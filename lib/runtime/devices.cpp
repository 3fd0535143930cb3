#include "runtime/devices.h"

#include <charconv>

#include "cpu/cpu.h"
#include "reference/reference.h"
#include "runtime/executable.h"
#include "support/error.h"
#include "support/text.h"
#include "vulkan/vulkan_backend.h"

namespace gradc {
namespace {

constexpr std::string_view kVulkanPrefix = "vulkan:";

std::optional<size_t> vulkan_index(std::string_view name) {
  if (!name.starts_with(kVulkanPrefix)) return std::nullopt;
  size_t index = 0;
  const auto [end, error] = std::from_chars(name.data() + kVulkanPrefix.size(), name.data() + name.size(), index);
  return error == std::errc{} && end == name.data() + name.size() ? std::optional(index) : std::nullopt;
}

std::shared_ptr<Device> open_by_id(const std::string& id, const DeviceOptions& options) {
  if (const std::optional<size_t> index = vulkan_index(id)) return vulkan::open_device(*index, options);
  return id == "ref" ? reference::open_device() : cpu::open_device(options);
}

}  // namespace

std::string DevicePool::id_of(const std::string& name) const {
  if (name == "cpu" || name == "ref") return name;
  if (name == "vulkan") return default_vulkan_;
  if (const std::optional<size_t> index = vulkan_index(name)) return fmt::format("{}{}", kVulkanPrefix, *index);
  if (!name.empty()) {
    fail("unknown device {}{}: the devices are cpu, ref, vulkan and vulkan:N", in_quotes(name),
         suggestion(name, {"cpu", "ref", "vulkan"}));
  }
  const std::vector<DeviceInfo> gpus = vulkan::list_devices(options_);
  return !gpus.empty() && gpus[0].is_hardware_gpu ? gpus[0].id : "cpu";
}

std::shared_future<std::shared_ptr<Device>>& DevicePool::opening(const std::string& id, std::launch policy) {
  auto& device = devices_[id];
  if (!device.valid()) {
    device = std::async(policy, [id, options = options_, wrap = decorate] {
      const std::shared_ptr<Device> opened = open_by_id(id, options);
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
  for (DeviceInfo& gpu : vulkan::list_devices(options_)) all.push_back(std::move(gpu));
  return all;
}

Evaluator DevicePool::evaluator() {
  return [this](Program program) {
    if (!folder_) folder_ = cpu::open_device({.threads = 1});
    Executable executable(folder_, compile(std::move(program), folder_->target(), {}, {}), {});
    return executable.run({}).outputs;
  };
}

}  // namespace gradc
