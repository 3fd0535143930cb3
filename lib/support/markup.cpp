#include "support/markup.h"

#include <algorithm>
#include <array>

#include "support/text.h"

namespace gradc {

std::string escape_markup(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kEscapes = {{{"&", "&amp;"},
                                                                                      {"<", "&lt;"},
                                                                                      {">", "&gt;"},
                                                                                      {"\"", "&quot;"},
                                                                                      {"'", "&#39;"},
                                                                                      {"\xef\xbf\xbe", "\\ufffe"},
                                                                                      {"\xef\xbf\xbf", "\\uffff"}}};
  const std::string shown = printable(text);
  std::string escaped;
  for (std::string_view rest = shown; !rest.empty();) {
    const auto* escape = std::ranges::find_if(kEscapes, [&](const auto& pair) { return rest.starts_with(pair.first); });
    escaped += escape != kEscapes.end() ? escape->second : rest.substr(0, 1);
    rest.remove_prefix(escape != kEscapes.end() ? escape->first.size() : 1);
  }
  return escaped;
}

}  // namespace gradc
