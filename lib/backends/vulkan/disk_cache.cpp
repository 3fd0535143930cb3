#include "backends/vulkan/disk_cache.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "support/error.h"
#include "support/files.h"
#include "support/hashes.h"

namespace gradc::vulkan {
namespace {

constexpr std::string_view kExtension = ".pipeline";

// An entry is this line, the key and the value. It holds the whole key, so keys that share a file name do no harm.
std::string header_of(std::string_view key, std::string_view value) {
  return fmt::format("gradc {:016x} {:016x}\n", key.size(), fingerprint(value));
}

}  // namespace

std::filesystem::path DiskCache::default_folder() {
  // The XDG specification says to ignore a relative path.
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::filesystem::path(value != nullptr && value[0] == '/' ? value : "");
  };
  if (const auto cache = variable("XDG_CACHE_HOME"); !cache.empty()) return cache / "gradc/shaders";
  if (const auto home = variable("HOME"); !home.empty()) return home / ".cache/gradc/shaders";
  return {};
}

DiskCache::DiskCache(std::filesystem::path folder) : folder_(std::move(folder)) {
  using enum std::filesystem::perms;
  const auto keep_private = [](const std::filesystem::path& path) {
    std::error_code ignored;
    std::filesystem::permissions(path, group_all | others_all, std::filesystem::perm_options::remove, ignored);
  };
  keep_private(folder_);
  if (folder_.parent_path().filename() == "gradc") keep_private(folder_.parent_path());
}

std::filesystem::path DiskCache::path_of(std::string_view key) const {
  return folder_ / fmt::format("{:016x}{}", fingerprint(key), kExtension);
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  const std::filesystem::path path = path_of(key);
  std::error_code ignored;
  if (folder_.empty() || !std::filesystem::is_regular_file(path, ignored)) return std::nullopt;
  try {
    const FileBytes file = peek_file(path);
    const size_t header_size = header_of("", "").size();
    if (file.size < header_size + key.size()) return std::nullopt;
    const std::string_view value = file.text().substr(header_size + key.size());
    if (!file.text().starts_with(header_of(key, value)) || file.text().substr(header_size, key.size()) != key) {
      return std::nullopt;
    }
    return std::string(value);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  if (folder_.empty()) return;
  try {
    write_file(path_of(key), header_of(key, value).append(key).append(value), std::filesystem::perms::owner_all);
  } catch (const Error&) {
    return;  // The next run compiles again.
  }
}

void DiskCache::trim(size_t most) const {
  namespace fs = std::filesystem;
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error); !error && file != fs::directory_iterator(); file.increment(error)) {
    if (file->path().extension() == kExtension) entries.emplace_back(fs::file_time_type{}, file->path());
  }
  if (entries.size() <= most) return;
  for (auto& [time, path] : entries) time = fs::last_write_time(path, error);
  std::sort(entries.begin(), entries.end());
  for (size_t i = 0; i < entries.size() - most / 2; ++i) fs::remove(entries[i].second, error);
}

}  // namespace gradc::vulkan
