// Files that describe gradc to people and tools, made from its own commands and op table so that they cannot drift.
#pragma once

#include <string>

#include "command.h"

namespace gradc::cli {

std::string man_page();
std::string markdown_page();

std::string bash_completions();
std::string zsh_completions();
std::string fish_completions();

// For graph files.
std::string json_schema();

}  // namespace gradc::cli
