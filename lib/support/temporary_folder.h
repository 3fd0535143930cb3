// A new, private folder among the system's temporary files. It goes, with all that it holds, when this object does.
#pragma once

#include <filesystem>
#include <string_view>

namespace gradc {

class TemporaryFolder {
 public:
  explicit TemporaryFolder(std::string_view purpose);  // A word for its name.
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace gradc
