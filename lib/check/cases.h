// Finding regression cases and loading them. Whatever its layout on disk, a case becomes a Model with steps.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "graph/model.h"

namespace gradc {

struct TestCase {
  std::filesystem::path path;
  bool was_named = false;  // By the user, and not found in a folder.
};

// Each file named, and the graph files under each folder in order of name, without repeats. Hidden files and folders
// are passed over. Nothing is opened.
std::vector<TestCase> find_cases(const std::vector<std::string>& paths);

// Keeps the cases whose path holds any of the patterns, which may use *, ? and [...]. With none, it keeps all.
void filter_cases(std::vector<TestCase>& cases, const std::vector<std::string>& patterns);

// Keeps every Nth case from the Kth, for "K/N" with K from 1 to N.
void shard_cases(std::vector<TestCase>& cases, const std::string& shard);

// Nothing for JSON that was found in a folder and has none of a graph's keys.
std::optional<Model> load_case(const TestCase& test);

}  // namespace gradc
