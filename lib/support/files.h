// Whole files in and out.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gradc {

// A file's bytes, mapped where it is a regular file and read where it is a pipe.
struct FileBytes {
  std::shared_ptr<std::byte> data;
  size_t size = 0;

  std::string_view text() const { return {reinterpret_cast<const char*>(data.get()), size}; }
};

// A file that cannot be opened is bad input.
FileBytes map_file(const std::filesystem::path& path);

// Writes beside `path` and renames, so that a reader sees the old file or the whole new one. Makes missing folders.
void write_file(const std::filesystem::path& path, const std::vector<std::span<const std::byte>>& parts);
void write_file(const std::filesystem::path& path, std::string_view text);

}  // namespace gradc
