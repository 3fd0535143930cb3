// NumPy's .npz format: a zip archive of .npy files.
#include <algorithm>
#include <unordered_set>

#include "support/error.h"
#include "support/json.h"
#include "support/text.h"
#include "tensor_io/format.h"
#include "tensor_io/member_names.h"
#include "tensor_io/npy.h"
#include "tensor_io/zip.h"

namespace gradc {
namespace {

// Metadata is JSON in the archive's comment, where NumPy does not see it. If it is too long for that, it is this
// member, of bytes.
constexpr std::string_view kMetadataMember = "__metadata__";

Metadata metadata_in(std::string_view text) {
  try {
    return text.starts_with('{') ? metadata_of(parse_json(text)) : Metadata{};
  } catch (const Error&) {
    return {};  // Another program's comment.
  }
}

// Other names stay as they are, since they are NumPy's keys. Tools that unzip drop a leading slash.
bool is_unsafe_in_zip(std::string name) {
  std::ranges::replace(name, '\\', '/');
  return ('/' + name).find("/../") != std::string::npos || name.find('\0') != std::string::npos;
}

Contents open_npz(const FileBytes& bytes) {
  Contents contents{.metadata = metadata_in(zip_comment(bytes))};
  std::unordered_set<std::string> names;
  for (const ZipEntry& entry : list_zip(bytes)) {
    if (entry.name.ends_with(".pkl")) refuse_pickle("PyTorch");
    if (entry.name == "[Content_Types].xml") fail("it is an Office document: save the sheet as CSV");
    if (entry.name.ends_with('/') || entry.name.starts_with("__MACOSX/")) continue;  // Added by archivers.
    const std::string name = entry.name.substr(0, entry.name.size() - (entry.name.ends_with(".npy") ? 4 : 0));
    const auto decode = [bytes, entry] { return decode_npy(extract_zip(bytes, entry)); };
    if (name == kMetadataMember) {
      const Tensor text = decode();
      contents.metadata = metadata_in({reinterpret_cast<const char*>(text.bytes().data()), text.bytes().size()});
      continue;
    }
    if (!names.insert(name).second) fail("it has two members named {}", in_quotes(name));
    const std::string unescaped = unescape_name(name);
    contents.members.push_back({is_unsafe_in_zip(unescaped) ? unescaped : name, decode, entry.inflated_size()});
  }
  return contents;
}

void write_npz(FileSet& files, const std::filesystem::path& path, const NamedTensors& tensors,
               const Metadata& metadata) {
  std::vector<std::pair<std::string, NpyFile>> arrays;
  for (const auto& [name, tensor] : tensors) {
    if (name == kMetadataMember) fail("a .npz reserves the name {}", in_quotes(name));
    arrays.emplace_back(is_unsafe_in_zip(name) ? escape_name(name) : name, encode_npy(tensor));
  }
  std::string comment = metadata.empty() ? "" : Json(Json::Object(metadata.begin(), metadata.end())).dump();
  if (comment.size() > kLongestZipText) {
    Tensor text(DType::U8, {std::ssize(comment)});
    std::ranges::copy(std::as_bytes(std::span(comment)), text.mutable_bytes().begin());
    arrays.emplace_back(kMetadataMember, encode_npy(text));
    comment.clear();
  }
  std::vector<ZipMember> members;
  for (const auto& [name, array] : arrays) members.push_back({name + ".npy", array.parts()});
  add_zip(files, path, members, comment);
}

}  // namespace

const TensorFormat kNpzFormat{".npz", {".npz"}, looks_like_zip, open_npz, write_npz};

}  // namespace gradc
