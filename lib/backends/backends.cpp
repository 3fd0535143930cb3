#include "backends/backends.h"

#include <fmt/ranges.h>

#include <charconv>
#include <map>
#include <sstream>

#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"
#include "backends/vulkan/vulkan_backend.h"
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

// One list of limits serves every device of a run, and each kind of device takes its own profiles from it.
DeviceOptions options_for(std::string_view kind, DeviceOptions options) {
  static const std::map<std::string_view, std::string_view> kinds = {
      {"avx-vnni", "cpu"},        {"avx2", "cpu"},         {"sse4", "cpu"},
      {"portable", "cpu"},        {"minimum", "vulkan"},   {"no-f64", "vulkan"},
      {"no-subgroups", "vulkan"}, {"poor-tiles", "vulkan"}};
  std::vector<std::string> own;
  std::istringstream list(options.limits);
  for (std::string profile; std::getline(list, profile, ',');) {
    if (!kinds.contains(profile)) {
      std::vector<std::string_view> names;
      for (const auto& known : kinds) names.push_back(known.first);
      fail("unknown limits profile {}{}; the profiles are {}", in_quotes(profile), suggestion(profile, names),
           fmt::join(names, ", "));
    }
    if (kinds.at(profile) == kind) own.push_back(profile);
  }
  if (kind == "cpu" && own.size() > 1) fail("{} takes one of avx-vnni, avx2, sse4 and portable", Option::Limits);
  options.limits = join(own, ",");
  return options;
}

}  // namespace

std::string device_id(const std::string& name, const DeviceOptions& options) {
  if (name == "cpu" || name == "ref") return name;
  if (name == "vulkan") return "vulkan:0";
  if (const std::optional<size_t> index = vulkan_index(name)) return fmt::format("{}{}", kVulkanPrefix, *index);
  if (!name.empty()) {
    fail("unknown device {}{}: the devices are cpu, ref, vulkan and vulkan:N", in_quotes(name),
         suggestion(name, {"cpu", "ref", "vulkan"}));
  }
  const std::vector<DeviceInfo> gpus = list_vulkan_devices(options);
  return !gpus.empty() && gpus[0].is_hardware_gpu ? gpus[0].id : "cpu";
}

std::shared_ptr<Device> open_device(const std::string& id, const DeviceOptions& options) {
  const DeviceOptions own = options_for(kind_of_device(id), options);
  if (const std::optional<size_t> index = vulkan_index(id)) return vulkan::open_device(*index, own);
  return id == "ref" ? reference::open_device() : cpu::open_device(own);
}

std::vector<DeviceInfo> list_vulkan_devices(const DeviceOptions& options) {
  return vulkan::list_devices(options_for("vulkan", options));
}

std::vector<UnusableDevice> list_unusable_devices() { return vulkan::list_unusable_devices(); }

int validation_message_count() { return vulkan::validation_message_count(); }

}  // namespace gradc
