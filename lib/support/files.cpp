#include "support/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "support/descriptor.h"
#include "support/error.h"
#include "support/file_guard.h"
#include "support/file_set.h"
#include "support/mapped_pages.h"
#include "support/text.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;

// Fewer bytes are read: it is as fast, and their tensors then survive a rewrite of the file.
constexpr size_t kSmallestMapped = size_t{1} << 20;

Descriptor open_to_read(const fs::path& path) {
  refuse_zero_byte("read", path);
  return {::open(path.c_str(), O_RDONLY | O_CLOEXEC), "read", path};
}

}  // namespace

FileBytes collect_bytes(size_t expected, size_t limit, const std::function<size_t(std::span<std::byte>)>& read) {
  std::unique_ptr<std::byte, decltype(&std::free)> buffer(nullptr, std::free);
  size_t size = 0;
  size_t capacity = 0;
  while (true) {
    if (size > limit) {
      fail("the data is past the limit of {} for a pipe or compressed file", format_bytes(static_cast<int64_t>(limit)));
    }
    if (size == capacity) {
      // One byte more than expected lets `read` report the end without a second buffer.
      capacity = std::min(std::max({expected, capacity * 2, size_t{4096}}), limit) + 1;
      void* grown = std::realloc(buffer.get(), capacity);  // Remaps a large block, with no copy.
      if (grown == nullptr) fail_system("out of host memory for {}", format_bytes(static_cast<int64_t>(capacity)));
      static_cast<void>(buffer.release());
      buffer.reset(static_cast<std::byte*>(grown));
    }
    const size_t count = read({buffer.get() + size, capacity - size});
    if (count == 0) return {std::move(buffer), size};
    size += count;
  }
}

FileBytes peek_file(const fs::path& path) {
  const Descriptor file = open_to_read(path);
  const struct stat status = file.status();
  if (S_ISDIR(status.st_mode)) fail_on("read", path, EISDIR);
  const size_t size = S_ISREG(status.st_mode) ? status.st_size : 0;
  if (size >= kSmallestMapped) return {map_pages(file, size, path), size};
  return within(printable(path.native()), [&] {
    return collect_bytes(size, kMaxStreamBytes, [&](std::span<std::byte> target) { return file.read(target); });
  });
}

FileBytes map_file(const fs::path& path) {
  protect_input(path);
  return is_stream(path) ? read_stream_once(path) : peek_file(path);
}

FileBytes map_part(const fs::path& path, size_t offset, size_t count) {
  if (std::error_code ignored; count >= kSmallestMapped || !fs::is_regular_file(path, ignored)) {
    const FileBytes whole = map_file(path);
    offset = std::min(offset, whole.size);
    return whole.part(offset, std::min(count, whole.size - offset));
  }
  protect_input(path);
  const Descriptor file = open_to_read(path);
  file.check(::lseek(file.number(), std::min(static_cast<off_t>(offset), file.status().st_size), SEEK_SET));
  size_t left = count;
  return collect_bytes(count, count, [&](std::span<std::byte> target) {
    const size_t got = file.read(target.first(std::min(left, target.size())));
    left -= got;
    return got;
  });
}

bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

void write_file(const fs::path& path, std::string_view text, fs::perms at_most) {
  FileSet files(at_most);
  files.add(path, text);
  files.commit();
}

}  // namespace gradc
