// Text files as editors and shells save them.
#pragma once

#include <string>
#include <string_view>

namespace gradc {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// Whether text that starts with these bytes, two or more, is UTF-16 or UTF-32.
bool is_wide_text(std::string_view bytes);

// UTF-8 with no byte-order mark, from UTF-8, UTF-16 or UTF-32 with or without one. Fails on broken UTF-16 or UTF-32.
std::string to_utf8(std::string_view bytes);

// The length of the well-formed UTF-8 character that `text` starts with, or 0.
size_t utf8_length(std::string_view text);

}  // namespace gradc
