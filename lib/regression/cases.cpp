#include "regression/cases.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "load/load_model.h"
#include "model/graph_file.h"
#include "regression/onnx_case.h"
#include "support/error.h"
#include "support/file_set.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> search_folder(const fs::path& folder) {
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error); !error && entry != end(entry); entry.increment(error)) {
    const fs::path& path = entry->path();
    std::error_code ignored;
    if (path.filename().native().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (path.extension() == ".json" && !entry->is_directory(ignored)) {
      found.push_back(path);
    } else if (path.extension() == ".onnx" && has_onnx_data_sets(path)) {
      found.push_back(path);
    }
  }
  if (error) fail("cannot search the folder {}: {}", in_quotes(folder.native()), error.message());
  std::ranges::sort(found);
  return found;
}

bool looks_like_graph(const Json& json) {
  const auto has = [&](std::string_view key) { return json.find(key) != nullptr; };
  if (!json.is_object()) return false;
  const bool names_onnx =
      has("model") && json.at("model").is_string() && json.at("model").as_string().ends_with(".onnx");
  return has("nodes") || has("outputs") || has("steps") || names_onnx;
}

}  // namespace

std::vector<TestCase> find_cases(const std::vector<std::string>& paths, NewCases new_cases) {
  std::vector<TestCase> cases;
  std::set<fs::path> seen;
  const auto add = [&](const TestCase& test) {
    if (seen.insert(fs::absolute(fs::path(".") / test.path).lexically_normal()).second) cases.push_back(test);
  };
  for (const fs::path path : paths) {
    std::error_code ignored;
    if (fs::is_directory(path, ignored)) {
      for (const fs::path& found : search_folder(path)) add({found, false});
    } else if (path.extension() == ".onnx") {
      const fs::path own_case = fs::path(path).replace_extension(".case.json");
      const bool has_data_sets = has_onnx_data_sets(path);
      const bool has_case = fs::exists(own_case, ignored) || new_cases == NewCases::All ||
                            (new_cases == NewCases::WithoutDataSets && !has_data_sets);
      if (has_case) add({own_case, true, path});
      if (has_data_sets || !has_case) add({path, true});
    } else {
      add({path, true});
    }
  }
  return cases;
}

void filter_cases(std::vector<TestCase>& cases, const std::vector<std::string>& patterns) {
  if (patterns.empty()) return;
  std::erase_if(cases, [&](const TestCase& test) {
    return std::ranges::none_of(patterns, [&](const std::string& pattern) {
      return test.path.native().find(pattern) != std::string::npos ||
             fnmatch(("*" + pattern + "*").c_str(), test.path.c_str(), 0) == 0;
    });
  });
}

void shard_cases(std::vector<TestCase>& cases, const std::string& shard) {
  size_t index = 0;
  size_t count = 0;
  const char* end = shard.data() + shard.size();
  const char* slash = std::from_chars(shard.data(), end, index).ptr;
  if (slash == end || *slash != '/' || std::from_chars(slash + 1, end, count).ptr != end || index < 1 ||
      index > count) {
    fail("a shard is K/N with K from 1 to N, not {}", in_quotes(shard));
  }
  std::vector<TestCase> kept;
  for (size_t i = 0; i < cases.size(); ++i) {
    if (i % count == index - 1) kept.push_back(std::move(cases[i]));
  }
  cases = std::move(kept);
}

std::optional<Json> parse_case(const TestCase& test, std::string_view text) {
  return within(printable(test.path.native()), [&]() -> std::optional<Json> {
    Json json = parse_json(text);
    if (!test.was_named && !looks_like_graph(json)) return std::nullopt;
    if (!test.model.empty() &&
        destination_of(model_of_case(json, test.path).value_or(test.path)) != destination_of(test.model))
      fail("its \"model\" is not {}", in_quotes(test.model.native()));
    return json;
  });
}

std::optional<Case> load_case(const TestCase& test) {
  if (test.path.extension() == ".onnx") return load_onnx_case(test.path);
  const std::optional<Json> json = parse_case(test, map_file(test.path).text());
  return json ? std::optional(parse_model(*json, test.path)) : std::nullopt;
}

}  // namespace gradc
