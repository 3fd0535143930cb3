#include "support/descriptor.h"

#include <poll.h>
#include <unistd.h>

#include <system_error>

#include "support/error.h"
#include "support/text.h"

namespace gradc {

void fail_on(std::string_view action, const std::filesystem::path& path, int code) {
  const bool users = code == ENOENT || code == EACCES || code == EPERM || code == EISDIR || code == ENOTDIR ||
                     code == ENAMETOOLONG || code == ELOOP || code == EROFS || code == EEXIST || code == EINVAL ||
                     code == ETXTBSY || code == EBUSY || code == ENXIO || code == EILSEQ || code == EBADF;
  throw Error(users ? ErrorKind::BadInput : ErrorKind::SystemFailure,
              fmt::format("cannot {} {}: {}", action, in_quotes(path.native()), std::generic_category().message(code)));
}

void refuse_zero_byte(std::string_view action, const std::filesystem::path& path) {
  if (path.native().find('\0') != std::string::npos) fail_on(action, path, EINVAL);
}

Descriptor::Descriptor(int number, std::string_view action, const std::filesystem::path& shown)
    : action_(action), shown_(shown), number_(check(number)) {}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

struct stat Descriptor::status() const {
  struct stat status {};
  check(::fstat(number_, &status));
  return status;
}

size_t Descriptor::read(std::span<std::byte> target) const {
  return check(TEMP_FAILURE_RETRY(::read(number_, target.data(), target.size())));
}

void Descriptor::write(const std::vector<std::span<const std::byte>>& parts) const {
  for (std::span<const std::byte> rest : parts) {
    while (!rest.empty()) {
      const ssize_t count = TEMP_FAILURE_RETRY(::write(number_, rest.data(), rest.size()));
      if (count < 0 && errno == EAGAIN) {  // Whoever handed down a pipe may have made it non-blocking.
        pollfd room{number_, POLLOUT, 0};
        ::poll(&room, 1, -1);
      } else {
        rest = rest.subspan(check(count));
      }
    }
  }
}

void Descriptor::close() { check(::close(std::exchange(number_, -1))); }

}  // namespace gradc
