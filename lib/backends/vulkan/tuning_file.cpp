#include "backends/vulkan/tuning_file.h"

#include <fcntl.h>
#include <sys/file.h>

#include "backends/vulkan/disk_cache.h"
#include "support/descriptor.h"
#include "support/error.h"
#include "support/file_set.h"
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

void add_to_tuning_file(const std::filesystem::path& path, const Adapter& adapter, TileChoices choices) {
  constexpr auto kPrivate = std::filesystem::perms::owner_all;  // Like shaders, products show a model's structure.
  const std::filesystem::path folder = path.parent_path();
  FileSet folders(kPrivate);
  folders.add_folder(folder);
  folders.commit();
  // The file is replaced, so its folder takes the lock. A file system that has no locks goes without.
  const Descriptor lock(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "write", path);
  ::flock(lock.number(), LOCK_EX);
  choices.merge(read_tuning_file(path));

  std::vector<std::string> lines;
  for (const auto& [product, choice] : choices) {
    const Json entry = Json::Object{{"tile", choice.tile}, {"splits", choice.splits}};
    lines.push_back(fmt::format("    {}: {}", Json(product).dump(), entry.dump()));
  }
  write_file(path,
             fmt::format("{{\n  \"device\": {},\n  \"driver\": {},\n  \"products\": {{\n{}\n  }}\n}}\n",
                         Json(adapter.properties.deviceName).dump(), Json(adapter.driver).dump(), join(lines, ",\n")),
             kPrivate);
}

}  // namespace gradc::vulkan
