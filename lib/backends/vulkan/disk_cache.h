// Bytes kept between runs, one file for each key. The cache only ever saves time: an entry that is cut, damaged or
// another program's is a miss, a folder that cannot be written is left alone, and a file appears whole or not at all.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace gradc::vulkan {

class DiskCache {
 public:
  // $XDG_CACHE_HOME/gradc/shaders or ~/.cache/gradc/shaders. Empty, which turns the cache off, where neither is set.
  static std::filesystem::path default_folder();

  // Shaders show a model's structure, so the folder is for its owner alone.
  explicit DiskCache(std::filesystem::path folder);

  std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;
  // Past `most` entries, removes the oldest until half as many are left.
  void trim(size_t most) const;

 private:
  std::filesystem::path path_of(std::string_view key) const;

  std::filesystem::path folder_;
};

}  // namespace gradc::vulkan
