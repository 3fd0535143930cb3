// Whole files in and out.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gradc {

// A file's bytes, mapped read-only where it is a large regular file, and otherwise read.
struct FileBytes {
  std::shared_ptr<std::byte> data;
  size_t size = 0;

  std::string_view text() const { return {reinterpret_cast<const char*>(data.get()), size}; }
  FileBytes part(size_t offset, size_t count) const { return {{data, data.get() + offset}, count}; }
};

// A file that cannot be opened is bad input.
FileBytes map_file(const std::filesystem::path& path);

constexpr size_t kMaxStreamBytes = size_t{1} << 30;  // From a pipe or a gzipped file, whose size is not known ahead.

// Calls `read` to fill free space until it returns 0. `expected` is a guess at the total. Fails past `limit`.
FileBytes collect_bytes(size_t expected, size_t limit, const std::function<size_t(std::span<std::byte>)>& read);

void make_folders(const std::filesystem::path& path);

// Writes beside `path` and renames, so that a reader sees the old file or the whole new one. Makes missing folders.
// A full disk is a system failure, and a path that cannot be written is bad input.
void write_file(const std::filesystem::path& path, const std::vector<std::span<const std::byte>>& parts);
void write_file(const std::filesystem::path& path, std::string_view text);

}  // namespace gradc
