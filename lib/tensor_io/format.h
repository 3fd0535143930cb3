// The table of tensor formats, and what a file of any of them holds.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.h"
#include "tensor/tensor.h"

namespace gradc {

class FileSet;
class Json;

using Metadata = std::map<std::string, std::string>;

// The members of a JSON object, as text.
Metadata metadata_of(const Json& object);

// It is decoded on demand, so that taking one from a large file does not pay for the rest.
struct Member {
  std::string name;
  std::function<Tensor()> decode;
  uint64_t inflated_size = 0;  // In bytes, if it is compressed.
};

struct Contents {
  std::vector<Member> members{};
  bool has_names = true;  // Otherwise there is one member, named "".
  Metadata metadata{};
  std::optional<FileBytes> text{};  // Of a table, which has no dtype and whose reading takes options.
  bool may_hold_blocks = false;
};

// Opens a format that holds one nameless tensor.
template <Tensor (*Decode)(const FileBytes&)>
Contents open_single(const FileBytes& bytes) {
  return {.members = {{"", [=] { return Decode(bytes); }}}, .has_names = false};
}

struct TensorFormat {
  std::string_view name;                   // For messages. A format that is written has its extension as its name.
  std::vector<std::string_view> suffixes;  // Of a file's name, in lower case and before any ".gz".
  // Null where a file may start as any other format does, so that only its suffix can tell.
  bool (*has_magic)(std::string_view bytes) = nullptr;
  Contents (*open)(const FileBytes&) = nullptr;
  void (*write)(FileSet&, const std::filesystem::path&, const NamedTensors&, const Metadata&) = nullptr;  // Or null.
};

// Each is in the file of its name, and has a row in format.cpp.
extern const TensorFormat kNpyFormat, kNpzFormat, kSafetensorsFormat, kGgufFormat, kCsvFormat, kIdxFormat;

// For a format that a higher library decodes. Call it before any thread reads a file.
void add_tensor_format(const TensorFormat& format);

// The first bytes decide the format. Only where they fit none does `file_name` choose which reader says why.
Contents open_contents(const FileBytes& bytes, const std::string& file_name);

// By its extension, or null.
const TensorFormat* format_to_write(const std::filesystem::path& path);

// Fails on an unknown name, and lists the formats.
BlockFormat parse_block_format(std::string_view name);

[[noreturn]] void refuse_pickle(std::string_view maker);

// The safetensors format: the length of a JSON header, the header, then each tensor's bytes with no gaps.
bool looks_like_safetensors(std::string_view bytes);
Contents open_safetensors(const FileBytes& bytes);

}  // namespace gradc
