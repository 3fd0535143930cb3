// Whole files in and out. During a command, file_guard.h keeps what is read here from being written over.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

namespace gradc {

// A file's bytes, mapped read-only where it is a large regular file, and otherwise read.
struct FileBytes {
  std::shared_ptr<std::byte> data;
  size_t size = 0;

  std::string_view text() const { return {reinterpret_cast<const char*>(data.get()), size}; }
  FileBytes part(size_t offset, size_t count) const { return {{data, data.get() + offset}, count}; }
};

// A file that cannot be opened is bad input. Those who hold one file at the same time share one map.
FileBytes map_file(const std::filesystem::path& path);

// `count` bytes from `offset`, or as many as there are, at a cost that does not depend on the rest of the file.
FileBytes map_part(const std::filesystem::path& path, size_t offset, size_t count);

// As map_file, for what is no input: an entry of a cache, or an old output that may be about to be replaced.
FileBytes peek_file(const std::filesystem::path& path);

// Whether it is a pipe or a device, which may give its bytes only once.
bool is_stream(const std::filesystem::path& path);

constexpr size_t kMaxStreamBytes = size_t{1} << 30;  // From a pipe or a gzipped file, whose size is not known ahead.

// Calls `read` to fill free space until it returns 0. `expected` is a guess at the total. Fails past `limit`.
FileBytes collect_bytes(size_t expected, size_t limit, const std::function<size_t(std::span<std::byte>)>& read);

// A FileSet of one file: see file_set.h.
void write_file(const std::filesystem::path& path, std::string_view text,
                std::filesystem::perms at_most = std::filesystem::perms::all);

}  // namespace gradc
