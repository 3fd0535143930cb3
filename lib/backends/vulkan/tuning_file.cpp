#include "backends/vulkan/tuning_file.h"

#include "backends/vulkan/disk_cache.h"
#include "support/error.h"
#include "support/files.h"
#include "support/json.h"
#include "support/text.h"

namespace gradc::vulkan {

std::filesystem::path tuning_file_of(const Adapter& adapter, const std::string& limits) {
  const std::filesystem::path shaders = DiskCache::default_folder();
  if (shaders.empty()) return {};
  const VkPhysicalDeviceProperties& device = adapter.properties;
  return shaders.parent_path() / "tuning" /
         fmt::format("{:04x}-{:04x}-{:x}{}{}.json", device.vendorID, device.deviceID, device.driverVersion,
                     limits.empty() ? "" : "-", limits);
}

TileChoices read_tuning_file(const std::filesystem::path& path) {
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) return {};
  return within(fmt::format("the tuning file {}, which may be deleted", printable(path.native())), [&] {
    TileChoices choices;
    const Json file = parse_json(peek_file(path).text());
    for (const auto& [product, choice] : file.at("products").as_object())
      choices[product] = {choice.at("tile").as_string(), choice.at("splits").as_integer()};
    return choices;
  });
}

void write_tuning_file(const std::filesystem::path& path, const Adapter& adapter, const TileChoices& choices) {
  if (path.empty()) fail("there is no folder for a tuning file: set XDG_CACHE_HOME or HOME");
  std::vector<std::string> lines;
  for (const auto& [product, choice] : choices) {
    const Json entry = Json::Object{{"tile", choice.tile}, {"splits", choice.splits}};
    lines.push_back(fmt::format("    {}: {}", Json(product).dump(), entry.dump()));
  }
  // Like shaders, products show a model's structure.
  write_file(path,
             fmt::format("{{\n  \"device\": {},\n  \"driver\": {},\n  \"products\": {{\n{}\n  }}\n}}\n",
                         Json(adapter.properties.deviceName).dump(), Json(adapter.driver).dump(), join(lines, ",\n")),
             std::filesystem::perms::owner_all);
}

}  // namespace gradc::vulkan
