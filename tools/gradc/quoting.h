// Text that a shell or a markup language reads back unchanged.
#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

namespace gradc::cli {

// `text` with `prefix` before each of the bytes in `special`.
inline std::string escaped(std::string_view text, std::string_view special, std::string_view prefix = "\\") {
  std::string result;
  for (const char byte : text) {
    if (special.find(byte) != std::string_view::npos) result += prefix;
    result += byte;
  }
  return result;
}

// For sh, bash and zsh, in quotes only if it needs them.
inline std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char byte) {
    return std::isalnum(byte) != 0 ||
           std::string_view("+,-./:_").find(static_cast<char>(byte)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  return "'" + escaped(text, "'", "'\\'") + "'";
}

}  // namespace gradc::cli
