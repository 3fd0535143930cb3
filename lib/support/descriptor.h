// An open file, for the few files here that make system calls.
#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace gradc {

// "cannot `action` 'path': cause". It is the system's failure unless the user can mend it by naming another path.
[[noreturn]] void fail_on(std::string_view action, const std::filesystem::path& path, int code);

// The system would read such a path only as far as its zero byte.
void refuse_zero_byte(std::string_view action, const std::filesystem::path& path);

// What a file is, whatever its name.
using FileId = std::pair<dev_t, ino_t>;
inline FileId id_of(const struct stat& status) { return {status.st_dev, status.st_ino}; }

class Descriptor {
 public:
  // Owns `number`, and fails with errno if that is negative. Its failures say "cannot `action` `shown`".
  Descriptor(int number, std::string_view action, const std::filesystem::path& shown);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int number() const { return number_; }
  struct stat status() const;
  size_t read(std::span<std::byte> target) const;
  void write(const std::vector<std::span<const std::byte>>& parts) const;
  void close();  // A network file system may report a full disk only here.

  template <class Result>
  Result check(Result result) const {
    if (result < 0) fail_on(action_, shown_, errno);
    return result;
  }

 private:
  std::string_view action_;
  std::filesystem::path shown_;
  int number_;
};

}  // namespace gradc
