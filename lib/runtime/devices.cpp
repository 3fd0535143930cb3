#include "runtime/devices.h"

#include <charconv>
#include <sstream>

#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"
#include "backends/vulkan/vulkan_backend.h"
#include "runtime/executable.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr std::string_view kVulkanPrefix = "vulkan:";

std::optional<size_t> vulkan_index(std::string_view name) {
  if (!name.starts_with(kVulkanPrefix)) return std::nullopt;
  size_t index = 0;
  const auto [end, error] = std::from_chars(name.data() + kVulkanPrefix.size(), name.data() + name.size(), index);
  return error == std::errc{} && end == name.data() + name.size() ? std::optional(index) : std::nullopt;
}

// One list of --limits serves every device of a run, and each kind of device takes its own profiles from it.
DeviceOptions options_for(std::string_view kind, DeviceOptions options) {
  static const std::map<std::string_view, std::string_view> kinds = {
      {"avx2", "cpu"}, {"portable", "cpu"}, {"minimum", "vulkan"}, {"no-f64", "vulkan"}, {"no-subgroups", "vulkan"}};
  std::vector<std::string> own;
  std::istringstream list(options.limits);
  for (std::string profile; std::getline(list, profile, ',');) {
    if (!kinds.contains(profile)) {
      std::vector<std::string_view> names;
      for (const auto& known : kinds) names.push_back(known.first);
      fail("unknown limits profile {}{}; the profiles are {}", in_quotes(profile), suggestion(profile, names),
           join({names.begin(), names.end()}, ", "));
    }
    if (kinds.at(profile) == kind) own.push_back(profile);
  }
  if (kind == "cpu" && own.size() > 1) fail("--limits takes one of avx2 and portable");
  options.limits = join(own, ",");
  return options;
}

std::shared_ptr<Device> open_by_id(const std::string& id, const DeviceOptions& all) {
  const DeviceOptions options = options_for(kind_of_device(id), all);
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
  const std::vector<DeviceInfo> gpus = vulkan::list_devices(options_for("vulkan", options_));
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
  for (DeviceInfo& gpu : vulkan::list_devices(options_for("vulkan", options_))) all.push_back(std::move(gpu));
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
