#include "support/file_set.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <charconv>
#include <csignal>
#include <optional>

#include "support/descriptor.h"
#include "support/error.h"
#include "support/file_guard.h"
#include "support/files.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLinks = 40;         // In a chain, as the kernel allows.
constexpr size_t kMostOpenFiles = 64;  // A process may have as few as 1,024 descriptors.

// N for /proc/self/fd/N, which is where /dev/stdout and /dev/fd/N lead.
std::optional<int> own_descriptor(const fs::path& destination) {
  std::error_code ignored;
  if (!destination.native().starts_with("/proc/") ||
      destination.parent_path() != fs::canonical("/proc/self/fd", ignored)) {
    return std::nullopt;
  }
  const std::string name = destination.filename();
  int number = -1;
  std::from_chars(name.data(), name.data() + name.size(), number);
  return number;
}

// Keeps Ctrl-C and its kin from ending this thread between two renames.
class DeferredSignals {
 public:
  DeferredSignals() {
    sigset_t deferred;
    sigemptyset(&deferred);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&deferred, signal);
    ::pthread_sigmask(SIG_BLOCK, &deferred, &before_);
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

// A whole file that is about to take its place. While it has no name, it vanishes with a killed process.
class FileSet::PendingFile {
 public:
  PendingFile(const fs::path& shown, const fs::path& target, const std::function<void(const Append&)>& produce,
              fs::perms at_most)
      : shown_(shown), target_(target), name_(target.parent_path()) {
    struct stat old {};
    replaces_ = ::stat(target.c_str(), &old) == 0;
    if (replaces_ && ::access(target.c_str(), W_OK) != 0) fail_on("write", shown, errno);
    const mode_t mode = (replaces_ ? old.st_mode & 0777 : 0666) & static_cast<mode_t>(at_most);
    open(mode);
    if (replaces_) {
      // Under another group, the same permissions would let in other people.
      const bool same_group = ::fchown(file_->number(), -1, old.st_gid) == 0;
      ::fchmod(file_->number(), same_group ? mode : mode & (~S_IRWXG | (mode & S_IRWXO) << 3));
    }
    produce([&](const auto& parts) { file_->write(parts); });
    // Only a file that replaces another has something to lose in a power cut.
    if (replaces_) file_->check(::fdatasync(file_->number()));
    if (has_name_) close();
  }

  void close() {
    if (!file_) return;
    if (!has_name_ && !link(name_.c_str())) fail_on("write", shown_, errno);
    has_name_ = true;
    file_->close();
    file_.reset();
  }

  void put_in_place(bool may_be_undone) {
    if (!has_name_ && link(target_.c_str())) return;
    close();  // A link cannot replace a file, so that takes a rename.
    if (replaces_ && may_be_undone) {
      const SpareName& old = old_.emplace(target_.parent_path());
      // FAT has no links.
      if (::link(target_.c_str(), old.c_str()) != 0 && ::rename(target_.c_str(), old.c_str()) != 0)
        fail_on("write", shown_, errno);
    }
    if (::rename(name_.c_str(), target_.c_str()) == 0) return;
    const int cause = errno;
    if (old_) undo();
    fail_on("write", shown_, cause);
  }

  void undo() const { old_ ? ::rename(old_->c_str(), target_.c_str()) : ::unlink(target_.c_str()); }

 private:
  // A name in `folder` that never outlives this.
  class SpareName {
   public:
    explicit SpareName(const fs::path& folder) {
      static std::atomic<uint64_t> count = 0;
      path_ = folder / fmt::format(".gradc-{}-{}.tmp", ::getpid(), count++);
      ::unlink(path_.c_str());  // A killed process with the same number may have left one.
    }
    SpareName(const SpareName&) = delete;
    SpareName& operator=(const SpareName&) = delete;
    ~SpareName() { ::unlink(path_.c_str()); }

    const char* c_str() const { return path_.c_str(); }

   private:
    fs::path path_;
  };

  void open(mode_t mode) {
    const int nameless = ::open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    if (nameless >= 0) file_.emplace(nameless, "write", shown_);
    has_name_ = !file_ || ::access(proc_path().c_str(), F_OK) != 0;
    if (has_name_) file_.emplace(::open(name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode), "write", shown_);
  }

  std::string proc_path() const { return fmt::format("/proc/self/fd/{}", file_->number()); }
  bool link(const char* name) const {
    return ::linkat(AT_FDCWD, proc_path().c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
  }

  fs::path shown_;
  fs::path target_;
  SpareName name_;
  std::optional<SpareName> old_;
  std::optional<Descriptor> file_;
  bool has_name_ = false;
  bool replaces_ = false;
};

FileSet::FileSet(fs::perms at_most) : at_most_(at_most) {}

FileSet::~FileSet() {
  pending_.clear();
  for (size_t i = new_folders_.size(); i-- > 0;) ::rmdir(new_folders_[i].c_str());
}

void FileSet::add(const fs::path& path, const std::vector<std::span<const std::byte>>& parts) {
  add_in_pieces(path, [&](const Append& append) { append(parts); });
}

void FileSet::add_in_pieces(const fs::path& path, const std::function<void(const Append&)>& produce) {
  const fs::path target = destination_of(path);
  refuse_replacing_input(path);
  if (is_appended_to(path)) {
    const std::optional<int> own = own_descriptor(target);
    // Opened anew, a redirected file would be written from its start.
    Descriptor stream(own ? ::fcntl(*own, F_DUPFD_CLOEXEC, 0) : ::open(path.c_str(), O_WRONLY | O_CLOEXEC), "write",
                      path);
    produce([&](const auto& parts) { stream.write(parts); });
    return stream.close();
  }
  if (std::error_code ignored; !path.has_filename() || fs::is_directory(target, ignored))
    fail_on("write", path, EISDIR);
  add_folder(path.parent_path());
  add_folder(target.parent_path());
  pending_.push_back(std::make_unique<PendingFile>(path, target, produce, at_most_));
  if (pending_.size() > kMostOpenFiles) pending_.back()->close();
}

void FileSet::add(const fs::path& path, std::string_view text) { add(path, {std::as_bytes(std::span(text))}); }

void FileSet::add_folder(const fs::path& path) {
  std::error_code ignored;
  if (path.empty() || fs::is_directory(path, ignored)) return;
  const auto allowed = static_cast<mode_t>(at_most_);
  const mode_t mode = allowed | S_IRWXU | (allowed & 0444) >> 2;  // Whoever may read may also search.
  fs::path folder;
  for (const fs::path& part : destination_of(path)) {
    folder /= part;
    if (::mkdir(folder.c_str(), mode) == 0) {
      new_folders_.push_back(folder);
    } else if (const int cause = errno; !fs::is_directory(folder, ignored)) {
      fail_on("make the folder", path, cause == EEXIST ? ENOTDIR : cause);
    }
  }
}

void FileSet::commit() {
  const DeferredSignals deferred;
  size_t placed = 0;
  try {
    for (; placed < pending_.size(); ++placed) pending_[placed]->put_in_place(placed + 1 < pending_.size());
  } catch (...) {
    while (placed-- > 0) pending_[placed]->undo();
    throw;
  }
  pending_.clear();
  new_folders_.clear();
}

fs::path destination_of(const fs::path& path) {
  refuse_zero_byte("write", path);
  std::error_code error;
  fs::path rest = fs::absolute(path, error);
  fs::path reached;
  for (int links = 0; !error && links <= kMostLinks; ++links) {
    auto part = rest.begin();
    for (; part != rest.end(); ++part) {
      if (part->empty() || *part == ".") continue;
      reached = *part == ".." ? reached.parent_path() : reached / *part;
      const bool is_own_file = std::next(part) == rest.end() && own_descriptor(reached);
      if (std::error_code ignored; !is_own_file && fs::is_symlink(reached, ignored)) break;
    }
    if (part == rest.end()) return reached;
    fs::path followed = reached.parent_path() / fs::read_symlink(reached, error);
    while (++part != rest.end()) followed /= *part;
    rest = std::move(followed);
  }
  fail_on("write", path, error ? error.value() : ELOOP);
}

bool is_appended_to(const fs::path& path) {
  const fs::path target = destination_of(path);
  return is_stream(path) || is_stream(target) || own_descriptor(target);
}

}  // namespace gradc
