// gradc devices
#include "graph_flags.h"
#include "output.h"
#include "runtime/software_device.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

class Devices : public Command {
 public:
  std::vector<Flag> flags() override { return options_.only({"--limits", "--threads", "--json"}); }

  ExitStatus run() override {
    const std::shared_ptr<DevicePool> pool = options_.device_pool();
    const std::vector<DeviceInfo> devices = pool->list();
    const std::string chosen = pool->id_of("");
    write_output(options_.json ? as_json(devices, chosen).dump() + "\n" : as_text(devices, chosen));
    if (kind_of_device(devices.back().id) != "vulkan") {
      write_note("No Vulkan device was found. Install your GPU's driver, or mesa-vulkan-drivers for a software one.");
    }
    return ExitStatus::Success;
  }

 private:
  static Json as_json(const std::vector<DeviceInfo>& devices, const std::string& chosen) {
    Json::Array rows;
    for (const DeviceInfo& device : devices) {
      rows.emplace_back(Json::Object{{"id", device.id},
                                     {"name", device.name},
                                     {"hardware_gpu", device.is_hardware_gpu},
                                     {"memory_bytes", device.memory_bytes},
                                     {"properties", Json::Object(device.properties.begin(), device.properties.end())}});
      mark_software(rows.back(), device);
    }
    return Json::Object{{"default", chosen}, {"devices", rows}};
  }

  static std::string as_text(const std::vector<DeviceInfo>& devices, const std::string& chosen) {
    std::vector<std::string> parts;
    for (const DeviceInfo& device : devices) {
      std::vector<std::vector<std::string>> rows = {{"", "memory", format_bytes(device.memory_bytes)}};
      for (const auto& [key, value] : device.properties) rows.push_back({"", key, printable(value)});
      parts.push_back(fmt::format("{}  {}{}{}\n{}", styled(Style::Bold, device.id), printable(device.name),
                                  device.is_software() ? " (software)" : "", device.id == chosen ? " (default)" : "",
                                  format_table(rows)));
    }
    return join(parts, "\n");
  }

  GraphFlags options_;
};

}  // namespace

const CommandRow kDevices{"devices",
                          make_command<Devices>,
                          "List each device, its limits and the features in use",
                          {"gradc devices", "gradc devices --limits minimum --json"}};

}  // namespace gradc::cli
