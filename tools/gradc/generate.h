// Files that describe gradc to people and tools, made from its own commands and op table so that they cannot drift.
#pragma once

#include <string>
#include <vector>

#include "command.h"

namespace gradc::cli {

using Commands = std::vector<std::unique_ptr<Command>>;

std::string man_page(const Commands& commands);
std::string markdown_page(const Commands& commands);

std::string bash_completions(const Commands& commands);
std::string zsh_completions(const Commands& commands);
std::string fish_completions(const Commands& commands);

// For graph files.
std::string json_schema();

}  // namespace gradc::cli
