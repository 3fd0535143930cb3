// Tensor files. Read: .npy, .npz, .safetensors, .csv, IDX and ONNX's .pb. Written: the first three, and a folder of
// .npy.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.h"
#include "tensor/tensor.h"

namespace gradc {

class FileSet;

using Metadata = std::map<std::string, std::string>;

// A tensor file, a folder of .npy, or the index of sharded safetensors. A member is decoded, and its shard opened, only
// when it is read, so one that is not used can neither fail nor cost. Errors start with the path.
class TensorFile {
 public:
  explicit TensorFile(const std::filesystem::path& path);

  bool has_names() const;  // Otherwise there is one member, named "".
  bool has_dtype() const;  // Text has none.
  size_t size() const;
  std::vector<std::string> names() const;
  bool contains(std::string_view name) const;
  const Metadata& metadata() const;
  const std::optional<FileBytes>& text() const;  // Of a table.

  Tensor read(const std::string& name) const;
  // As read_tensor.
  Tensor pick(const std::string& name, const std::optional<std::string>& key) const;
  NamedTensors read_all() const;

 private:
  struct Opened;
  std::shared_ptr<const Opened> opened_;
};

// For taking one member, in a time that does not grow with the others where they are taken in turn.
TensorFile open_tensor_file(const std::filesystem::path& path, const std::string& member);

// One tensor, in the file's own dtype and shape, and over a memory map where the format allows. From a file with
// members it takes `key`; with no key, the member `name`, or the only member if there is just one.
Tensor read_tensor(const std::filesystem::path& path, const std::string& name,
                   const std::optional<std::string>& key = std::nullopt);

struct TensorType {
  DType dtype;
  Shape shape;
};

// What a graph takes from the file when it declares neither: as read_tensor gives, but f32 for a CSV.
TensorType read_tensor_type(const std::filesystem::path& path, const std::string& name,
                            const std::optional<std::string>& key = std::nullopt);

// Every member of a file, or every .npy under a folder that write_tensors made (as "N/NAME" in its subfolders).
// A file that holds one nameless tensor gives it the name "".
NamedTensors read_tensors(const std::filesystem::path& path);

// To FILE.safetensors, FILE.npz, FILE.npy (one tensor only), or any other path as a folder of NAME.npy, with names
// escaped so that they stay inside it. All of it appears, or none. The first two keep `metadata`.
void write_tensors(const std::filesystem::path& path, const NamedTensors& tensors, const Metadata& metadata = {});
void add_tensors(FileSet& files, const std::filesystem::path& path, const NamedTensors& tensors,
                 const Metadata& metadata = {});
bool names_one_tensor_file(const std::filesystem::path& path);  // And not a folder.

// check_output for such a path, and for those members of a folder whose `names` are known ahead.
void check_tensor_output(std::string_view flag, const std::filesystem::path& path,
                         const std::vector<std::string>& names = {});

struct Safetensors {
  NamedTensors tensors;
  Metadata metadata;
};

Safetensors read_safetensors(const std::filesystem::path& path);
void write_safetensors(const std::filesystem::path& path, const Safetensors& contents);
void add_safetensors(FileSet& files, const std::filesystem::path& path, const Safetensors& contents);

}  // namespace gradc
