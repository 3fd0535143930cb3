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

inline bool is_positional(const Flag& flag) { return !flag.name.starts_with('-'); }
inline bool takes_value(const Flag& flag) { return !std::holds_alternative<bool*>(flag.target); }
inline bool repeats(const Flag& flag) { return std::holds_alternative<std::vector<std::string>*>(flag.target); }

}  // namespace gradc::cli
