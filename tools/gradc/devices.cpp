// gradc devices
#include "backends/backends.h"
#include "device_check.h"
#include "graph_flags.h"
#include "output.h"
#include "runtime/software_device.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

class Devices : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> own = {
        {"--check", &check_, "", "Hold a device to the reference on every kind of kernel, function and limit"},
        Flag{"--device", &options_.device, "NAME", "The device to check (default vulkan)"}.needs("--check"),
        Flag{"--filter", &filter_, "TEXT", "Only the checks whose names hold this"}.needs("--check"),
        Flag{"--out", &out_, "DIR", "Where failing cases go (default device-failures)"}.needs("--check")};
    return own + options_.only({"--limits", "--threads", "--json"});
  }

  ExitStatus run() override {
    if (check_) return check_device(options_, out_, filter_);
    const std::shared_ptr<DevicePool> pool = options_.device_pool();
    const std::vector<DeviceInfo> devices = pool->list();
    const std::string chosen = pool->id_of("");
    unusable_ = list_unusable_devices();
    write_output(options_.json ? as_json(devices, chosen).dump() + "\n" : as_text(devices, chosen));
    if (kind_of_device(devices.back().id) != "vulkan" && unusable_.empty()) {
      write_note("No Vulkan device was found. Install your GPU's driver, or mesa-vulkan-drivers for a software one.");
    }
    return ExitStatus::Success;
  }

 private:
  Json as_json(const std::vector<DeviceInfo>& devices, const std::string& chosen) const {
    Json::Array rows;
    for (const DeviceInfo& device : devices) {
      rows.emplace_back(Json::Object{{"id", device.id},
                                     {"name", device.name},
                                     {"hardware_gpu", device.is_hardware_gpu},
                                     {"memory_bytes", device.memory_bytes},
                                     {"properties", Json::Object(device.properties.begin(), device.properties.end())}});
      mark_software(rows.back(), device);
    }
    Json::Array unusable;
    for (const UnusableDevice& device : unusable_)
      unusable.emplace_back(Json::Object{{"id", device.id}, {"name", device.name}, {"lacks", device.lack}});
    return Json::Object{{"default", chosen}, {"devices", rows}, {"unusable", unusable}};
  }

  std::string as_text(const std::vector<DeviceInfo>& devices, const std::string& chosen) const {
    std::vector<std::string> parts;
    for (const DeviceInfo& device : devices) {
      std::vector<std::vector<std::string>> rows = {{"", "memory", format_bytes(device.memory_bytes)}};
      for (const auto& [key, value] : device.properties) rows.push_back({"", key, printable(value)});
      parts.push_back(fmt::format("{}  {}{}{}\n{}", styled(Style::Bold, device.id), printable(device.name),
                                  device.is_software() ? " (software)" : "", device.id == chosen ? " (default)" : "",
                                  format_table(rows)));
    }
    for (const UnusableDevice& device : unusable_) {
      parts.push_back(fmt::format("{}  {} (not usable: it lacks {})\n", styled(Style::Bold, device.id),
                                  printable(device.name), device.lack));
    }
    return join(parts, "\n");
  }

  GraphFlags options_;
  bool check_ = false;
  std::string filter_;
  std::string out_ = "device-failures";
  std::vector<UnusableDevice> unusable_;
};

}  // namespace

const CommandRow kDevices{"devices",
                          make_command<Devices>,
                          "List each device, its limits and the features in use, or check one",
                          {"gradc devices", "gradc devices --limits minimum --json", "gradc devices --check"}};

}  // namespace gradc::cli
