// Users' text inside XML and HTML.
#pragma once

#include <string>
#include <string_view>

namespace gradc {

// Safe as content and in a quoted attribute. What XML cannot hold at all, such as a control character, is spelt out.
std::string escape_markup(std::string_view text);

}  // namespace gradc
