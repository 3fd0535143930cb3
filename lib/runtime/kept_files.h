// What an output may replace, beyond the rule that it is no input.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "model/model.h"

namespace gradc {

bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b);
bool holds_something(const std::filesystem::path& path);

// Whether the run starts from this file's params, and will write each of its members anew. `params` are the files that
// give params beside the graph's own.
bool is_own_params(const std::filesystem::path& path, const Model& model, const std::vector<std::string>& params);

bool holds_work(const std::filesystem::path& path);  // A checkpoint, or an imported graph's weights.
void check_holds_no_work(std::string_view writer, const std::filesystem::path& path,
                         std::string_view remedy = "remove that one");

void check_params_format(std::string_view writer, const std::filesystem::path& path);

}  // namespace gradc
