// Tells whether what was read from a file still stands, without reading it again.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <filesystem>

namespace gradc {

class FileStamp {
 public:
  // Take it before reading. Pass the file's `previous` stamp, if there is one.
  FileStamp(const std::filesystem::path& path, const FileStamp* previous);

  bool proves_unchanged(const FileStamp& later) const { return is_settled_ && marks_ == later.marks_; }

 private:
  std::array<int64_t, 5> marks_{};
  std::chrono::steady_clock::time_point first_seen_;
  bool is_settled_ = false;  // Within one tick of its file system's clock, a file can change and keep its times.
};

}  // namespace gradc
