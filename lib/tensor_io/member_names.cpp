#include "tensor_io/member_names.h"

#include <fmt/format.h>

#include <charconv>
#include <cstdint>

namespace gradc {
namespace {

bool starts_wide_control(std::string_view text) {
  return text.size() > 1 && text[0] == '\xc2' && static_cast<unsigned char>(text[1]) < 0xa0;
}

}  // namespace

std::string escape_name(std::string_view name) {
  std::string escaped;
  for (size_t i = 0; i < name.size(); ++i) {
    const auto byte = static_cast<unsigned char>(name[i]);
    const bool unsafe = starts_wide_control(name.substr(i)) || (i > 0 && starts_wide_control(name.substr(i - 1))) ||
                        byte < 0x20 || byte == 0x7f || byte == '/' || byte == '\\' || byte == '%' ||
                        (byte == '.' && escaped.empty());
    escaped += unsafe ? fmt::format("%{:02X}", byte) : std::string(1, static_cast<char>(byte));
  }
  return escaped;
}

std::string unescape_name(std::string_view escaped) {
  std::string name;
  for (size_t i = 0; i < escaped.size(); ++i) {
    uint8_t byte = 0;
    const char* digits = escaped.data() + i + 1;
    const bool is_code =
        escaped[i] == '%' && i + 2 < escaped.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    name += is_code ? static_cast<char>(byte) : escaped[i];
    if (is_code) i += 2;
  }
  return name;
}

}  // namespace gradc
