#include "support/encoding.h"

#include <cstdint>

#include "support/error.h"

namespace gradc {
namespace {

using namespace std::string_view_literals;

struct Encoding {
  size_t unit = 1;
  bool big_endian = false;
};

// Without a mark, the zero bytes of the first character tell, since JSON and CSV start in ASCII.
Encoding detect(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe\0\0"sv)) return {4, false};
  if (bytes.starts_with("\xff\xfe")) return {2, false};
  if (bytes.starts_with("\xfe\xff")) return {2, true};
  if (bytes.size() < 2) return {};
  if (bytes.starts_with("\0\0"sv)) return {4, true};
  if (bytes.substr(1).starts_with("\0\0\0"sv)) return {4, false};
  if (bytes[0] == 0 || bytes[1] == 0) return {2, bytes[0] == 0};
  return {};
}

void append_utf8(uint32_t code, std::string& text) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  int following = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>((0xff80U >> following) | (code >> (6 * following)));
  while (following-- > 0) text += static_cast<char>(0x80U | ((code >> (6 * following)) & 0x3fU));
}

std::string transcode(std::string_view bytes, Encoding encoding) {
  const size_t bits = encoding.unit * 8;
  size_t position = 0;
  const auto next = [&] {
    if (bytes.size() - position < encoding.unit) fail("the UTF-{} text ends in the middle of a character", bits);
    uint32_t unit = 0;
    for (size_t i = 0; i < encoding.unit; ++i) {
      unit = unit << 8 | static_cast<uint8_t>(bytes[position + (encoding.big_endian ? i : encoding.unit - 1 - i)]);
    }
    position += encoding.unit;
    return unit;
  };
  std::string text;
  while (position < bytes.size()) {
    uint32_t code = next();
    if (encoding.unit == 2 && code >> 10 == 0x36) {
      if (const uint32_t low = next(); low >> 10 == 0x37) code = 0x10000 + ((code & 0x3ffU) << 10 | (low & 0x3ffU));
    }
    if (code == 0 || code > 0x10ffff || code >> 11 == 0x1b) {
      fail("this is not text: byte {} is neither UTF-8 nor UTF-{}", position - encoding.unit, bits);
    }
    append_utf8(code, text);
  }
  return text;
}

}  // namespace

bool is_wide_text(std::string_view bytes) { return detect(bytes).unit > 1; }

std::string to_utf8(std::string_view bytes) {
  const Encoding encoding = detect(bytes);
  std::string text = encoding.unit == 1 ? std::string(bytes) : transcode(bytes, encoding);
  size_t marks = 0;
  while (std::string_view(text).substr(marks).starts_with(kByteOrderMark)) marks += kByteOrderMark.size();
  text.erase(0, marks);
  return text;
}

size_t utf8_length(std::string_view text) {
  if (text.empty()) return 0;
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return 1;
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  uint32_t code = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte >> 6 != 2) return 0;
    code = code << 6 | (byte & 0x3fU);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  return overlong || code > 0x10ffff || code >> 11 == 0x1b ? 0 : length;
}

}  // namespace gradc
