// What the command line calls each option that a library's message may name.
#pragma once

#include <string_view>

#include "support/option.h"

namespace gradc::cli {

std::string_view command_line_name(Option option);

}  // namespace gradc::cli
