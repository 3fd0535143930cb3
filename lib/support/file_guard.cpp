#include "support/file_guard.h"

#include <unistd.h>

#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "support/descriptor.h"
#include "support/error.h"
#include "support/file_set.h"
#include "support/text.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;

struct Ledger {
  std::map<FileId, fs::path> inputs;
  std::map<FileId, FileBytes> streams;
  std::set<fs::path> replaceable;           // Destinations, since a file's identity changes as it is replaced.
  std::map<fs::path, std::string> outputs;  // Each destination's flag.
  std::map<FileId, fs::path> doomed_files;  // The destinations that hold a file now.
};

std::mutex ledger_mutex;
std::optional<Ledger> ledger;

std::optional<struct stat> status_of(const fs::path& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 ? std::optional(status) : std::nullopt;
}

// The listed path of the regular file at `path`. A deleted file's identity is handed on, so the entry is checked.
const fs::path* find_same_file(const std::map<FileId, fs::path>& files, const fs::path& path) {
  const auto status = status_of(path);
  const auto found = status && S_ISREG(status->st_mode) ? files.find(id_of(*status)) : files.end();
  std::error_code ignored;
  return found != files.end() && fs::equivalent(found->second, path, ignored) ? &found->second : nullptr;
}

[[noreturn]] void fail_replacing(std::string_view writer, const fs::path& input) {
  fail("{} would replace {}, which is being read: name another output", writer, in_quotes(input.native()));
}

void check_writable(const fs::path& path, OutputKind kind) {
  if (is_appended_to(path)) return;
  std::error_code error;
  const fs::path target = destination_of(path);
  fs::path existing = target;
  while (!fs::exists(existing, error) && !error) existing = existing.parent_path();
  if (error) fail_on("write", path, error.value());
  const bool is_folder = fs::is_directory(existing, error);
  const bool needs_folder = existing != target || kind == OutputKind::Folder;
  if (is_folder && !needs_folder) fail("{} is a folder", in_quotes(path.native()));
  if (!is_folder && needs_folder) fail_on("write", path, ENOTDIR);
  if (::access(existing.c_str(), W_OK) != 0 || (!is_folder && ::access(existing.parent_path().c_str(), W_OK) != 0))
    fail_on("write", path, errno);
}

// Which of the group and the others may use `status`'s file as `others_bit` says. Another group counts as others.
mode_t outsiders_allowed(const struct stat& status, mode_t others_bit) {
  const bool others = (status.st_mode & others_bit) != 0;
  const bool group = (status.st_mode & others_bit << 3) != 0;
  if (others && group) return S_IRWXG | S_IRWXO;
  return group && status.st_gid == ::getegid() ? S_IRWXG : 0;
}

}  // namespace

FileGuard::FileGuard() {
  const std::scoped_lock lock(ledger_mutex);
  ensure(!ledger, "one command runs at a time");
  ledger.emplace();
}

FileGuard::~FileGuard() {
  const std::scoped_lock lock(ledger_mutex);
  ledger.reset();
}

void protect_input(const fs::path& path) {
  const std::scoped_lock lock(ledger_mutex);
  const auto status = ledger ? status_of(path) : std::nullopt;
  if (!status) return;
  ledger->inputs[id_of(*status)] = path;
  if (const fs::path* output = find_same_file(ledger->doomed_files, path))
    fail_replacing(ledger->outputs.at(*output), path);
}

void allow_replacing(const fs::path& path) {
  const std::scoped_lock lock(ledger_mutex);
  if (ledger && !path.empty()) ledger->replaceable.insert(destination_of(path));
}

void check_output(std::string_view flag, const fs::path& path, OutputKind kind) {
  if (path.empty()) return;
  within(flag, [&] { check_writable(path, kind); });
  const std::scoped_lock lock(ledger_mutex);
  if (!ledger || is_appended_to(path)) return;
  const fs::path target = destination_of(path);
  const std::string& other = ledger->outputs.emplace(target, flag).first->second;
  if (other != flag) fail("{} and {} name the same file", other, flag);
  if (ledger->replaceable.contains(target)) return;
  if (const fs::path* input = find_same_file(ledger->inputs, target)) fail_replacing(flag, *input);
  if (const auto status = status_of(target)) ledger->doomed_files[id_of(*status)] = target;
}

void refuse_replacing_input(const fs::path& path) {
  const std::scoped_lock lock(ledger_mutex);
  if (!ledger) return;
  const fs::path target = destination_of(path);
  const fs::path* input = find_same_file(ledger->inputs, target);
  if (input != nullptr && !ledger->replaceable.contains(target))
    fail_replacing("writing " + in_quotes(path.native()), *input);
}

fs::perms permissions_of_inputs() {
  const std::scoped_lock lock(ledger_mutex);
  if (!ledger) return fs::perms::owner_all;
  mode_t outsiders = S_IRWXG | S_IRWXO;
  for (const auto& input : ledger->inputs) {
    std::error_code error;
    fs::path place = fs::canonical(input.second, error);
    if (error) return fs::perms::owner_all;  // A pipe, or a file that has gone.
    for (mode_t needed = S_IROTH; place.has_relative_path(); place = place.parent_path(), needed = S_IXOTH) {
      const auto status = status_of(place);
      outsiders &= status ? outsiders_allowed(*status, needed) : 0;
    }
  }
  return static_cast<fs::perms>(S_IRWXU | outsiders);
}

FileBytes read_stream_once(const fs::path& path) {
  const auto status = status_of(path);
  std::unique_lock lock(ledger_mutex);
  if (ledger && status && ledger->streams.contains(id_of(*status))) return ledger->streams.at(id_of(*status));
  lock.unlock();  // The writer may take its time.
  FileBytes bytes = peek_file(path);
  lock.lock();
  if (ledger && status) ledger->streams.emplace(id_of(*status), bytes);
  return bytes;
}

void forget_named_pipe(const fs::path& path) {
  std::error_code nameless;
  const auto status = status_of(fs::canonical(path, nameless));
  const std::scoped_lock lock(ledger_mutex);
  if (ledger && status) ledger->streams.erase(id_of(*status));
}

}  // namespace gradc
