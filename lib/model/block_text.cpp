#include "model/block_text.h"

#include <charconv>
#include <span>
#include <vector>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

void collect_rows(const Json& json, std::span<const int64_t> shape, std::vector<std::string_view>& rows) {
  const bool fits =
      shape.size() == 1 ? std::ssize(json.as_string()) == 2 * shape[0] : std::ssize(json.as_array()) == shape[0];
  if (!fits) fail("the rows are ragged, or one has an odd number of digits");
  if (shape.size() == 1) return rows.push_back(json.as_string());
  for (const Json& element : json.as_array()) collect_rows(element, shape.subspan(1), rows);
}

Json rows_to_json(std::span<const std::byte> bytes, std::span<const int64_t> shape) {
  if (shape.size() > 1) {
    const size_t size = bytes.size() / shape[0];
    Json::Array rows;
    for (size_t first = 0; first < bytes.size(); first += size)
      rows.push_back(rows_to_json(bytes.subspan(first, size), shape.subspan(1)));
    return rows;
  }
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  text.reserve(2 * bytes.size());
  for (const std::byte byte : bytes) {
    text += kDigits[std::to_integer<size_t>(byte) / 16];
    text += kDigits[std::to_integer<size_t>(byte) % 16];
  }
  return text;
}

}  // namespace

Tensor parse_blocks(BlockFormat format, const Json& rows) {
  Shape shape;
  const Json* level = &rows;
  for (; level->is_array() && !level->as_array().empty(); level = level->as_array().data())
    shape.push_back(std::ssize(level->as_array()));
  if (!level->is_string()) fail("with a \"format\", each row is a text of its bytes in hexadecimal");
  shape.push_back(std::ssize(level->as_string()) / 2);
  if (shape.size() > kMaxRank) fail("rank {} is past the limit of {}", shape.size(), kMaxRank);
  std::vector<std::string_view> texts;
  collect_rows(rows, shape, texts);

  Tensor bytes(DType::U8, shape);
  auto* next = reinterpret_cast<uint8_t*>(bytes.mutable_bytes().data());
  for (const std::string_view text : texts) {
    for (size_t i = 0; i < text.size(); i += 2) {
      const char* digits = text.data() + i;
      if (std::from_chars(digits, digits + 2, *next++, 16).ptr != digits + 2)
        fail("{} is not a byte in hexadecimal", in_quotes(text.substr(i, 2)));
    }
  }
  return Tensor::of_blocks(format, bytes);
}

Json blocks_to_json(const Tensor& tensor) {
  const Tensor bytes = tensor.stored();
  return rows_to_json(bytes.bytes(), bytes.shape());
}

}  // namespace gradc
