#include "tensor_io/format.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <numeric>

#include "support/error.h"
#include "support/file_set.h"
#include "support/json.h"
#include "support/text.h"
#include "tensor_io/bytes.h"

namespace gradc {
namespace {

constexpr size_t kLengthSize = 8;
constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.
constexpr std::string_view kMetadataKey = "__metadata__";
// The format has no blocks, so they are saved as U8. This entry of the metadata is {NAME: [FORMAT, DTYPE], ...}.
constexpr const char* kFormatsKey = "gradc.formats";

std::string safetensors_code(DType dtype) {
  std::string code(name_of(dtype));
  for (char& letter : code) letter = static_cast<char>(std::toupper(letter));
  return code;
}

ArrayLayout layout_of(const std::string& code, const Shape& shape) {
  if (code == "U64") return {.dtype = DType::I64, .shape = shape, .is_u64 = true};
  for (const DType dtype : all_dtypes()) {
    if (code == safetensors_code(dtype)) return {.dtype = dtype, .shape = shape};
  }
  fail("dtype {} is not supported", in_quotes(code));
}

using Range = std::pair<int64_t, int64_t>;

Range range_of(const Json& entry, size_t data_size) {
  const Json::Array& offsets = entry.at("data_offsets").as_array();
  if (offsets.size() != 2) fail("data_offsets must be a start and an end");
  const Range range(offsets[0].as_integer(), offsets[1].as_integer());
  if (range.first < 0 || range.second < range.first || std::cmp_greater(range.second, data_size)) {
    fail("the file is cut short or damaged: data_offsets [{}, {}] do not lie in its {} bytes of data", range.first,
         range.second, data_size);
  }
  return range;
}

void check_tiling(std::vector<Range> ranges, size_t data_size) {
  ranges.emplace_back(data_size, data_size);
  std::sort(ranges.begin(), ranges.end());
  int64_t covered = 0;
  for (const auto& [start, end] : ranges) {
    if (start < covered) fail("the file is damaged: two tensors overlap at byte {} of the data", start);
    if (start > covered) fail("the file is damaged: no tensor holds bytes {} to {} of the data", covered, start);
    covered = end;
  }
}

void restore_formats(Contents& contents) {
  const auto entry = contents.metadata.extract(kFormatsKey);
  if (!entry) return;
  const Json listed = parse_json(entry.mapped());
  const std::map<std::string, Json> formats(listed.as_object().begin(), listed.as_object().end());
  contents.may_hold_blocks = true;
  for (Member& member : contents.members) {
    const auto found = formats.find(member.name);
    if (found == formats.end()) continue;
    member.decode = [bytes_of = member.decode, kind = found->second.as_array()] {
      if (kind.size() != 2) fail("{} must give it a format and a dtype", kFormatsKey);
      const Tensor bytes = bytes_of();
      const DType dtype = parse_dtype(kind[1].as_string());
      if (bytes.dtype() != DType::U8 || compute_type(dtype) != DType::F32)
        fail("{} says that it is {} in blocks, but it is {}", kFormatsKey, name_of(dtype), name_of(bytes.dtype()));
      return Tensor::of_blocks(parse_block_format(kind[0].as_string()), bytes, dtype);
    };
  }
}

void add_plain_tensors(FileSet& files, const std::filesystem::path& path, const NamedTensors& tensors,
                       const Metadata& metadata) {
  // With the widest dtypes first every tensor is aligned, though the format allows no padding.
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return size_of(tensors[index].second.dtype()); });

  Json::Object header(tensors.size());
  std::vector<std::span<const std::byte>> parts(1);
  int64_t offset = 0;
  for (const size_t index : order) {
    const auto& [name, tensor] = tensors[index];
    if (name == kMetadataKey) fail("safetensors reserves the name {}", in_quotes(name));
    header[index] = {name, Json::Object{{"dtype", safetensors_code(tensor.dtype())},
                                        {"shape", Json::Array(tensor.shape().begin(), tensor.shape().end())},
                                        {"data_offsets", Json::Array{offset, offset + tensor.byte_size()}}}};
    parts.push_back(tensor.bytes());
    offset += tensor.byte_size();
  }
  if (!metadata.empty()) header.emplace_back(kMetadataKey, Json::Object(metadata.begin(), metadata.end()));

  std::string text = Json(std::move(header)).dump();
  text.resize(round_up(std::ssize(text), kLengthSize), ' ');
  std::string start;
  append_little_endian(text.size(), kLengthSize, start);
  start += text;
  parts[0] = std::as_bytes(std::span(start));
  files.add(path, parts);
}

void add_safetensors(FileSet& files, const std::filesystem::path& path, const NamedTensors& tensors,
                     const Metadata& metadata) {
  NamedTensors plain = tensors;
  Json::Object formats;
  for (auto& [name, tensor] : plain) {
    const std::optional<BlockFormat> format = tensor.format();
    if (!format || traits_of(*format).plain) continue;
    formats.emplace_back(name, Json::Array{name_of(*format), name_of(tensor.dtype())});
    tensor = tensor.stored();
  }
  Metadata whole = metadata;
  if (!formats.empty()) whole[kFormatsKey] = Json(std::move(formats)).dump();
  add_plain_tensors(files, path, plain, whole);
}

}  // namespace

bool looks_like_safetensors(std::string_view bytes) {
  if (bytes.size() <= kLengthSize || bytes[kLengthSize] != '{') return false;
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthSize);
  return length <= bytes.size() - kLengthSize;
}

Contents open_safetensors(const FileBytes& bytes) {
  ByteReader reader(bytes);
  const uint64_t length = reader.little_endian(kLengthSize);
  if (length > kLongestHeader) {
    fail("this is not a safetensors file: it claims a header of {} bytes, past the limit of {}", length,
         kLongestHeader);
  }
  const FileBytes text = reader.take(length);
  const Json::Object header = within("the header", [&] { return std::move(parse_json(text.text()).as_object()); });
  const FileBytes data = reader.rest();

  Contents contents;
  std::vector<Range> ranges;
  for (const auto& member : header) {
    const Json& entry = member.second;
    within(fmt::format("member {}", in_quotes(member.first)), [&] {
      if (member.first == kMetadataKey) {
        if (!entry.is_null()) contents.metadata = metadata_of(entry);
        return;
      }
      const Range range = ranges.emplace_back(range_of(entry, data.size));
      Shape shape;
      for (const Json& size : entry.at("shape").as_array()) shape.push_back(size.as_integer());
      contents.members.push_back({member.first, [part = data.part(range.first, range.second - range.first),
                                                 code = entry.at("dtype").as_string(),
                                                 shape] { return decode_array(part, layout_of(code, shape)); }});
    });
  }
  check_tiling(std::move(ranges), data.size);
  within(kFormatsKey, [&] { restore_formats(contents); });
  return contents;
}

const TensorFormat kSafetensorsFormat{
    ".safetensors", {".safetensors"}, looks_like_safetensors, open_safetensors, add_safetensors};

}  // namespace gradc
