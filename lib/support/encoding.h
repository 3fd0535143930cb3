// Text files as editors and shells save them.
#pragma once

#include <string>
#include <string_view>

namespace gradc {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// Whether text that starts with these bytes is UTF-16 or UTF-32.
bool is_wide_text(std::string_view bytes);

// UTF-8 with no byte-order mark. UTF-16 and UTF-32 are converted, and other bytes stay as they are.
std::string to_utf8(std::string_view bytes);

// Removes the first character of UTF-8 text, and returns it. It is negative where the first byte is ill-formed.
int32_t take_character(std::string_view& text);

}  // namespace gradc
