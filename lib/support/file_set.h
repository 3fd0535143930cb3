// Files that change together or not at all. Each is written beside its place and then renamed, so that a reader sees
// the old file or the whole new one.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace gradc {

class FileSet {
 public:
  using Append = std::function<void(const std::vector<std::span<const std::byte>>& parts)>;

  // A file keeps the permissions of the one that it replaces. No file or new folder gets more than `at_most`.
  explicit FileSet(std::filesystem::perms at_most = std::filesystem::perms::all);
  FileSet(const FileSet&) = delete;
  FileSet& operator=(const FileSet&) = delete;
  ~FileSet();  // Before `commit`, it leaves all as it was.

  // Writes the bytes now, and makes missing folders. A link is followed, even if it dangles. A pipe, a device or
  // /dev/stdout is appended to, which cannot be undone.
  // A full disk is a system failure. A path that cannot be written, or that the command reads, is bad input.
  void add(const std::filesystem::path& path, const std::vector<std::span<const std::byte>>& parts);
  void add(const std::filesystem::path& path, std::string_view text);
  // For a file that is too large to hold: `produce` appends it a piece at a time.
  void add_in_pieces(const std::filesystem::path& path, const std::function<void(const Append&)>& produce);
  void add_folder(const std::filesystem::path& path);

  // Puts the files in place in the order of `add`, so add last the one that refers to the others.
  void commit();

 private:
  class PendingFile;

  std::filesystem::perms at_most_;
  std::vector<std::unique_ptr<PendingFile>> pending_;
  std::vector<std::filesystem::path> new_folders_;
};

// Where a write lands: an absolute path with no links, whether or not anything is there yet.
std::filesystem::path destination_of(const std::filesystem::path& path);

// Whether a write would be appended to a pipe, a device or one of the process's open files, and replace nothing.
bool is_appended_to(const std::filesystem::path& path);

}  // namespace gradc
