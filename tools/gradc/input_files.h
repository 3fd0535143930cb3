// What --input and its like are given: NAME=FILE, NAME=FILE:COLUMNS, or a FILE that holds several inputs.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "runtime/call.h"

namespace gradc::cli {

// Splits NAME=VALUE at the first '=' that leaves one of the model's names before it, since a name may hold one.
std::pair<std::string, std::string> split_assignment(const std::string& flag, const std::string& text,
                                                     const Model& model);

bool names_tensor(const std::string& word, const Model& model);  // Rather than being a file alone.
std::string file_in(const std::string& word, const Model& model);

// A tensor that a word names is not taken from a file alone too, and nor is one of `given_otherwise`.
NamedSpecs parse_input_files(const std::string& flag, const std::vector<std::string>& words, const Model& model,
                             const NamedSpecs& given_otherwise = {});

}  // namespace gradc::cli
