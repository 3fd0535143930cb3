#include "support/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "support/error.h"
#include "support/mapped_pages.h"
#include "support/text.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;

// Smaller files are read: it is as fast, and their tensors then survive a rewrite of the file.
constexpr size_t kSmallestMapped = size_t{1} << 20;

// A failure is the system's unless the user can mend it by naming another path.
[[noreturn]] void fail_on(std::string_view action, const fs::path& path, int code) {
  const bool users = code == ENOENT || code == EACCES || code == EPERM || code == EISDIR || code == ENOTDIR ||
                     code == ENAMETOOLONG || code == ELOOP || code == EROFS || code == EEXIST || code == EINVAL ||
                     code == ETXTBSY || code == EBUSY || code == ENXIO || code == EILSEQ;
  throw Error(users ? ExitStatus::BadInput : ExitStatus::SystemFailure,
              fmt::format("cannot {} {}: {}", action, in_quotes(path.native()), std::generic_category().message(code)));
}

// The system would read such a path only as far as its zero byte.
void refuse_zero_byte(std::string_view action, const fs::path& path) {
  if (path.native().find('\0') != std::string::npos) fail_on(action, path, EINVAL);
}

// An open file, whose failures name `shown`.
class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags, const fs::path& shown)
      : action_(flags == O_RDONLY ? "read" : "write"),
        shown_(shown),
        number_(check(::open(path.c_str(), flags | O_CLOEXEC, 0666))) {}
  // For writing, with no name until `link` gives it one. Where that cannot be done, it is not open.
  Descriptor(const fs::path& folder, const fs::path& shown)
      : action_("write"), shown_(shown), number_(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666)) {
    if (is_open() && ::access(proc_path().c_str(), F_OK) != 0) close();
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  int number() const { return number_; }
  bool is_open() const { return number_ >= 0; }

  bool link(const fs::path& name) const {
    return ::linkat(AT_FDCWD, proc_path().c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
  }

  template <class Result>
  Result check(Result result) const {
    if (result < 0) fail_on(action_, shown_, errno);
    return result;
  }

  size_t read(std::span<std::byte> target) const {
    return check(TEMP_FAILURE_RETRY(::read(number_, target.data(), target.size())));
  }

  void write(const std::vector<std::span<const std::byte>>& parts) const {
    for (std::span<const std::byte> rest : parts) {
      while (!rest.empty()) rest = rest.subspan(check(TEMP_FAILURE_RETRY(::write(number_, rest.data(), rest.size()))));
    }
  }

  // A network file system may report a full disk only here.
  void close() { check(::close(std::exchange(number_, -1))); }

 private:
  std::string proc_path() const { return fmt::format("/proc/self/fd/{}", number_); }

  std::string_view action_;
  fs::path shown_;
  int number_;
};

// A name beside the target, for a whole file that is about to replace it. The name never outlives this.
class DraftName {
 public:
  explicit DraftName(const fs::path& folder) {
    static std::atomic<uint64_t> drafts = 0;
    path_ = folder / fmt::format(".gradc-{}-{}.tmp", ::getpid(), drafts++);
    ::unlink(path_.c_str());  // A killed process with the same number may have left one.
  }
  DraftName(const DraftName&) = delete;
  DraftName& operator=(const DraftName&) = delete;
  ~DraftName() { ::unlink(path_.c_str()); }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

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

FileBytes map_file(const fs::path& path) {
  refuse_zero_byte("read", path);
  const Descriptor file(path, O_RDONLY, path);
  struct stat status {};
  file.check(::fstat(file.number(), &status));
  if (S_ISDIR(status.st_mode)) fail_on("read", path, EISDIR);
  const size_t size = S_ISREG(status.st_mode) ? status.st_size : 0;
  if (size < kSmallestMapped) {
    return within(printable(path.native()), [&] {
      return collect_bytes(size, kMaxStreamBytes, [&](std::span<std::byte> target) { return file.read(target); });
    });
  }
  std::shared_ptr<std::byte> pages = map_pages(file.number(), size);
  if (!pages) fail_on("map", path, errno);
  return {std::move(pages), size};
}

void make_folders(const fs::path& path) {
  std::error_code error;
  if (!path.empty()) fs::create_directories(path, error);
  if (error) fail_on("make the folder", path, error.value());
}

void write_file(const fs::path& path, const std::vector<std::span<const std::byte>>& parts) {
  refuse_zero_byte("write", path);
  struct stat old {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {  // A pipe or a device must not be replaced by a file.
    Descriptor stream(path, O_WRONLY, path);
    stream.write(parts);
    return stream.close();
  }
  if (exists && ::access(path.c_str(), W_OK) != 0) fail_on("write", path, errno);
  std::error_code error;
  const fs::path target = exists ? fs::canonical(path, error) : path;  // A link stays a link.
  if (error) fail_on("write", path, error.value());
  make_folders(target.parent_path());

  const auto fill = [&](const Descriptor& file) {
    if (exists) ::fchmod(file.number(), old.st_mode & 0777);
    file.write(parts);
    // Only a file that replaces another has something to lose in a power cut.
    if (exists) file.check(::fdatasync(file.number()));
  };
  // A file with no name vanishes with a killed process. A link cannot replace a file, so that takes a rename too.
  const fs::path folder = target.has_parent_path() ? target.parent_path() : ".";
  const Descriptor nameless(folder, path);
  if (nameless.is_open()) {
    fill(nameless);
    if (nameless.link(target)) return;
  }
  const DraftName draft(folder);
  if (!nameless.is_open() || !nameless.link(draft.path())) {
    Descriptor named(draft.path(), O_WRONLY | O_CREAT | O_EXCL, path);
    fill(named);
    named.close();
  }
  if (::rename(draft.path().c_str(), target.c_str()) != 0) fail_on("write", path, errno);
}

void write_file(const fs::path& path, std::string_view text) { write_file(path, {std::as_bytes(std::span(text))}); }

}  // namespace gradc
