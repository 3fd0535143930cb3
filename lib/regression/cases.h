// Finding regression cases and loading them. Whatever its layout on disk, a case becomes a Case with steps.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/model.h"

namespace gradc::regression {

struct TestCase {
  std::filesystem::path path;
  bool was_named = false;         // By the user, and not found in a folder.
  std::filesystem::path model{};  // If it was this model file that was named, for its NAME.case.json.
};

bool is_model_file(const std::filesystem::path& path);  // ONNX or GGUF, which can hold no steps.

// For which of the named model files an update is about to write a case.
enum class NewCases : uint8_t { None, WithoutDataSets, All };

// Each file named, and the graph files under each folder in order of name, without repeats. Hidden files and folders
// are passed over. A model file stands for its case and its data sets. Nothing is opened.
std::vector<TestCase> find_cases(const std::vector<std::string>& paths, NewCases new_cases);

// Keeps the cases whose path holds any of the patterns, which may use *, ? and [...]. With none, it keeps all.
void filter_cases(std::vector<TestCase>& cases, const std::vector<std::string>& patterns);

struct Shard {
  size_t index = 0;
  size_t count = 1;
};
// Keeps one of every `count` cases, starting from the one at `index`.
void shard_cases(std::vector<TestCase>& cases, Shard shard);

// Nothing for JSON that was found in a folder and has none of a graph's keys.
std::optional<Json> parse_case(const TestCase& test, std::string_view text);
std::optional<Case> load_case(const TestCase& test);

}  // namespace gradc::regression
