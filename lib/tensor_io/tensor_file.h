// Tensor files by their paths, in any format.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.h"
#include "tensor/tensor.h"
#include "tensor_io/format.h"

namespace gradc {

// A tensor file, a folder of .npy, or the index of sharded safetensors. A member is decoded, and its shard opened, only
// when it is read, so one that is not used can neither fail nor cost. Errors start with the path.
class TensorFile {
 public:
  explicit TensorFile(const std::filesystem::path& path);

  bool has_names() const { return contents().has_names; }
  bool has_dtype() const { return !text(); }
  bool may_hold_blocks() const { return contents().may_hold_blocks; }
  size_t size() const { return contents().members.size(); }
  std::vector<std::string> names() const;
  bool contains(std::string_view name) const;
  const Metadata& metadata() const { return contents().metadata; }
  const std::optional<FileBytes>& text() const { return contents().text; }

  Tensor read(const std::string& name) const;
  // As read_tensor.
  Tensor pick(const std::string& name, const std::optional<std::string>& key) const;
  NamedTensors read_all() const;

 private:
  struct Opened;
  const Contents& contents() const;

  std::shared_ptr<const Opened> opened_;
};

// For taking one member, in a time that does not grow with the others where they are taken in turn.
TensorFile open_tensor_file(const std::filesystem::path& path, const std::string& member);

// One tensor, in the file's own dtype and shape, and over a memory map where the format allows. From a file with
// members it takes `key`; with no key, the member `name`, or the only member if there is just one.
Tensor read_tensor(const std::filesystem::path& path, const std::string& name,
                   const std::optional<std::string>& key = std::nullopt);

// Every member of a file, or every .npy under a folder that write_tensors made (as "N/NAME" in its subfolders).
// A file that holds one nameless tensor gives it the name "".
NamedTensors read_tensors(const std::filesystem::path& path);

// To FILE.safetensors, FILE.npz, FILE.npy (one tensor only), or any other path as a folder of NAME.npy, with names
// escaped so that they stay inside it. All of it appears, or none. The first two keep `metadata`.
void write_tensors(const std::filesystem::path& path, const NamedTensors& tensors, const Metadata& metadata = {});
void add_tensors(FileSet& files, const std::filesystem::path& path, const NamedTensors& tensors,
                 const Metadata& metadata = {});
inline bool names_one_tensor_file(const std::filesystem::path& path) { return format_to_write(path) != nullptr; }

// check_output for such a path, and for those members of a folder whose `names` are known ahead.
void check_tensor_output(std::string_view flag, const std::filesystem::path& path,
                         const std::vector<std::string>& names = {});

// Of an index of sharded safetensors. None for any other file, or one that cannot be read.
std::vector<std::filesystem::path> shards_of(const std::filesystem::path& path);

// Whether its tensors may have formats, as those of GGUF do. It decodes none. False for one that cannot be read.
bool may_hold_blocks(const std::filesystem::path& path);

}  // namespace gradc
