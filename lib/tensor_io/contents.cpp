#include "tensor_io/contents.h"

#include <algorithm>
#include <cctype>
#include <unordered_set>

#include "onnx/file/file.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor_io/csv.h"
#include "tensor_io/deflate.h"
#include "tensor_io/idx.h"
#include "tensor_io/npy.h"
#include "tensor_io/safetensors.h"
#include "tensor_io/zip.h"

namespace gradc {
namespace {

constexpr std::string_view kPickleAdvice =
    "which is refused because loading one can run code: save .safetensors or .npy";

Contents single(Tensor (*decode)(const FileBytes&), const FileBytes& bytes) {
  return {.members = {{"", [=] { return decode(bytes); }}}, .has_names = false};
}

Metadata metadata_in(std::string_view text) {
  try {
    return text.starts_with('{') ? metadata_of(parse_json(text)) : Metadata{};
  } catch (const Error&) {
    return {};  // Another program's comment.
  }
}

Contents open_npz(const FileBytes& bytes) {
  Contents contents{.metadata = metadata_in(zip_comment(bytes))};
  std::unordered_set<std::string> names;
  for (const ZipEntry& entry : list_zip(bytes)) {
    if (entry.name.ends_with(".pkl")) fail("it is a PyTorch pickle, {}", kPickleAdvice);
    if (entry.name == "[Content_Types].xml") fail("it is an Office document: save the sheet as CSV");
    if (entry.name.ends_with('/') || entry.name.starts_with("__MACOSX/")) continue;  // Added by archivers.
    const std::string name = entry.name.substr(0, entry.name.size() - (entry.name.ends_with(".npy") ? 4 : 0));
    if (name == kNpzMetadata) {
      const Tensor text = decode_npy(extract_zip(bytes, entry));
      contents.metadata = metadata_in({reinterpret_cast<const char*>(text.bytes().data()), text.bytes().size()});
      continue;
    }
    if (!names.insert(name).second) fail("it has two members named {}", in_quotes(name));
    contents.members.push_back(
        {name, [bytes, entry] { return decode_npy(extract_zip(bytes, entry)); }, entry.inflated_size()});
  }
  return contents;
}

Contents open_uncompressed(const FileBytes& bytes, const std::string& file_name) {
  const std::string_view text = bytes.text();
  if (text.empty()) fail("the file is empty");
  // A TensorProto has no magic, and may start as any other format does.
  if (file_name.ends_with(".pb") || file_name.ends_with(".pb.gz")) return single(onnx::decode_tensor, bytes);
  if (text.starts_with(kNpyMagic)) return single(decode_npy, bytes);
  if (looks_like_zip(text)) return open_npz(bytes);
  if (looks_like_safetensors(text)) return open_safetensors(bytes);
  if (looks_like_idx(text)) return single(decode_idx, bytes);
  if (text.starts_with("version https://git-lfs")) fail("it is a Git LFS pointer: fetch the data with 'git lfs pull'");
  if (text.size() > 1 && text[0] == '\x80' && text[1] >= 2 && text[1] <= 5 && text.ends_with('.')) {
    fail("it is a Python pickle, {}", kPickleAdvice);
  }

  std::string name = file_name;
  std::transform(name.begin(), name.end(), name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  if (name.ends_with(".npy")) return single(decode_npy, bytes);
  if (name.ends_with(".npz")) return open_npz(bytes);
  if (name.ends_with(".safetensors")) return open_safetensors(bytes);
  if (name.ends_with("-ubyte") || name.ends_with(".idx")) return single(decode_idx, bytes);
  const std::string_view start = text.substr(0, 256);
  if (std::any_of(start.begin(), start.end(), [](char byte) { return byte > 0 && byte < '\t'; }) &&
      !name.ends_with(".csv")) {
    fail("its format is unknown: tensor files are .npy, .npz, .safetensors, .pb, CSV or IDX");
  }
  return {.members = {{"", [=] { return decode_table(bytes, {}).values; }}},
          .has_names = false,
          .has_dtype = false,
          .text = bytes};
}

}  // namespace

Metadata metadata_of(const Json& object) {
  Metadata metadata;
  for (const auto& [key, value] : object.as_object())
    metadata[key] = value.is_string() ? value.as_string() : value.dump();
  return metadata;
}

Contents open_contents(const FileBytes& bytes, const std::string& file_name) {
  // The length that a safetensors file starts with may spell the gzip magic.
  const bool is_gzip = bytes.text().starts_with(kGzipMagic) && !looks_like_safetensors(bytes.text());
  return open_uncompressed(is_gzip ? gunzip(bytes) : bytes, file_name);
}

}  // namespace gradc
