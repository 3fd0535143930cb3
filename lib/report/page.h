// Filling in the files of page/.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace gradc::report {

// A {{name}} in the page that is not among `fields` is another of the files.
std::string fill_page(std::string_view page, const std::map<std::string_view, std::string>& fields);

}  // namespace gradc::report
