// Text for messages and tables.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gradc {

// A user's text with control characters escaped, so that it cannot drive a terminal.
std::string printable(std::string_view text);

// 'text', printable, and shortened if it is very long.
std::string in_quotes(std::string_view text);

// " (did you mean 'relu'?)" for the candidate nearest to `word`, or "" when none is near.
std::string suggestion(std::string_view word, const std::vector<std::string_view>& candidates);

std::string join(const std::vector<std::string>& parts, std::string_view separator);

// "512 B", "1.5 MiB".
std::string format_bytes(int64_t bytes);

// "12.3 us", "4.56 ms", "1.20 s".
std::string format_microseconds(double microseconds);

// Rows of cells as aligned columns. `alignment` has an 'l' or an 'r' for each column; the default is 'l'.
std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment = "");

// Safe as content and in a quoted attribute. What XML cannot hold at all, such as a control character, is spelt out.
std::string escape_markup(std::string_view text);

}  // namespace gradc
