#include "tensor_io/format.h"

#include <algorithm>
#include <cctype>

#include "support/error.h"
#include "support/json.h"
#include "support/text.h"
#include "tensor_io/deflate.h"

namespace gradc {
namespace {

std::vector<const TensorFormat*>& formats() {
  static std::vector table = {&kNpyFormat, &kNpzFormat, &kSafetensorsFormat, &kGgufFormat, &kCsvFormat, &kIdxFormat};
  return table;
}

template <class Test>
const TensorFormat* find_format(const Test& test) {
  const auto found = std::ranges::find_if(formats(), test);
  return found == formats().end() ? nullptr : *found;
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

const TensorFormat& recognise(std::string_view bytes, std::string name) {
  if (bytes.empty()) fail("the file is empty");
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  const TensorFormat* named = find_format([&](const TensorFormat* format) {
    return std::ranges::any_of(format->suffixes, [&](std::string_view suffix) { return name.ends_with(suffix); });
  });
  if (named != nullptr && named->has_magic == nullptr) return *named;
  const auto has_magic = [&](const TensorFormat* format) { return format->has_magic && format->has_magic(bytes); };
  if (const TensorFormat* format = find_format(has_magic)) return *format;

  if (bytes.starts_with("version https://git-lfs")) fail("it is a Git LFS pointer: fetch the data with 'git lfs pull'");
  if (bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5 && bytes.ends_with('.'))
    refuse_pickle("Python");
  if (named != nullptr) return *named;
  if (std::ranges::none_of(bytes.substr(0, 256), [](char byte) { return byte > 0 && byte < '\t'; })) return kCsvFormat;
  std::vector<std::string> names;
  for (size_t i = 0; i + 1 < formats().size(); ++i) names.emplace_back(formats()[i]->name);
  fail("its format is unknown: tensor files are {} or {}", join(names, ", "), formats().back()->name);
}

}  // namespace

Metadata metadata_of(const Json& object) {
  Metadata metadata;
  for (const auto& [key, value] : object.as_object())
    metadata[key] = value.is_string() ? value.as_string() : value.dump();
  return metadata;
}

void add_tensor_format(const TensorFormat& format) {
  formats().insert(std::ranges::find(formats(), &kCsvFormat), &format);  // With those named by an extension.
}

Contents open_contents(const FileBytes& bytes, const std::string& file_name) {
  // The length that a safetensors file starts with may spell the gzip magic.
  const bool is_gzip = bytes.text().starts_with(kGzipMagic) && !kSafetensorsFormat.has_magic(bytes.text());
  const FileBytes plain = is_gzip ? gunzip(bytes) : bytes;
  return recognise(plain.text(), lower_case(file_name)).open(plain);
}

const TensorFormat* format_to_write(const std::filesystem::path& path) {
  const std::string extension = lower_case(path.extension());
  return find_format([&](const TensorFormat* format) { return format->write && format->name == extension; });
}

BlockFormat parse_block_format(std::string_view name) {
  std::vector<std::string> names;
  for (const BlockTraits& block : all_block_formats()) {
    if (block.name == name) return block.format;
    names.emplace_back(block.name);
  }
  fail("unknown block format {}; the formats are {}", in_quotes(name), join(names, ", "));
}

void refuse_pickle(std::string_view maker) {
  fail("it is a {} pickle, which is refused because loading one can run code: save .safetensors or .npy", maker);
}

}  // namespace gradc
