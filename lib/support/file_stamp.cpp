#include "support/file_stamp.h"

#include <sys/stat.h>

namespace gradc {

FileStamp::FileStamp(const std::filesystem::path& path, const FileStamp* previous)
    : first_seen_(std::chrono::steady_clock::now()) {
  using std::chrono::milliseconds;
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  // Not the time of modification, which an archive sets to anything.
  const timespec changed = status.st_ctim;
  marks_ = {static_cast<int64_t>(status.st_dev), static_cast<int64_t>(status.st_ino), status.st_size, changed.tv_sec,
            changed.tv_nsec};
  const milliseconds tick(changed.tv_nsec == 0 ? 2000 : 20);
  const auto now = first_seen_;
  if (previous != nullptr && previous->marks_ == marks_) first_seen_ = previous->first_seen_;
  const auto age = std::chrono::system_clock::now().time_since_epoch() - std::chrono::seconds(changed.tv_sec) -
                   std::chrono::nanoseconds(changed.tv_nsec);
  // A file server's clock may be ahead of ours.
  is_settled_ = age > tick || now - first_seen_ > tick;
}

}  // namespace gradc
