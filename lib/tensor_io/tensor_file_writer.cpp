#include <algorithm>
#include <cctype>

#include "support/error.h"
#include "support/file_guard.h"
#include "support/file_set.h"
#include "support/text.h"
#include "tensor_io/contents.h"
#include "tensor_io/member_names.h"
#include "tensor_io/npy.h"
#include "tensor_io/tensor_file.h"
#include "tensor_io/zip.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;

std::string lower_extension(const fs::path& path) {
  std::string extension = path.extension();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return extension;
}

void add_npz(FileSet& set, const fs::path& path, NamedTensors tensors, const Metadata& metadata) {
  if (std::ranges::count(tensors, kNpzMetadata, &NamedTensors::value_type::first) > 0)
    fail("a .npz reserves the name {}", in_quotes(kNpzMetadata));
  std::string comment = metadata.empty() ? "" : Json(Json::Object(metadata.begin(), metadata.end())).dump();
  if (comment.size() > kLongestZipText) {
    Tensor& text = tensors.emplace_back(kNpzMetadata, Tensor(DType::U8, {std::ssize(comment)})).second;
    std::ranges::copy(std::as_bytes(std::span(comment)), text.mutable_bytes().begin());
    comment.clear();
  }
  std::vector<NpyFile> files;
  for (const auto& named : tensors) files.push_back(encode_npy(named.second));
  std::vector<ZipMember> members;
  for (size_t i = 0; i < files.size(); ++i) {
    const std::string& name = tensors[i].first;
    members.push_back({(is_unsafe_in_zip(name) ? escape_name(name) : name) + ".npy", files[i].parts()});
  }
  add_zip(set, path, members, comment);
}

}  // namespace

bool names_one_tensor_file(const fs::path& path) {
  const std::string extension = lower_extension(path);
  return extension == ".safetensors" || extension == ".npz" || extension == ".npy";
}

void check_tensor_output(std::string_view flag, const fs::path& path, const std::vector<std::string>& names) {
  if (path.empty() || names_one_tensor_file(path)) return check_output(flag, path);
  check_output(flag, path, OutputKind::Folder);
  for (const std::string& name : names) check_output(flag, member_path(path, name));
}

void add_tensors(FileSet& files, const fs::path& path, const NamedTensors& tensors, const Metadata& metadata) {
  const std::string extension = lower_extension(path);
  if (extension == ".safetensors") return add_safetensors(files, path, {tensors, metadata});
  if (extension == ".npz") return add_npz(files, path, tensors, metadata);
  if (extension == ".npy") {
    if (tensors.size() != 1) {
      fail("cannot write {} tensors to {}, which holds one: name a folder, a .npz or a .safetensors", tensors.size(),
           in_quotes(path.native()));
    }
    return files.add(path, encode_npy(tensors[0].second).parts());
  }
  files.add_folder(path);
  for (const auto& [name, tensor] : tensors) files.add(member_path(path, name), encode_npy(tensor).parts());
}

void write_tensors(const fs::path& path, const NamedTensors& tensors, const Metadata& metadata) {
  FileSet files;
  add_tensors(files, path, tensors, metadata);
  files.commit();
}

void write_safetensors(const fs::path& path, const Safetensors& contents) {
  FileSet files;
  add_safetensors(files, path, contents);
  files.commit();
}

}  // namespace gradc
