#include "regression/cases.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "load/load.h"
#include "model/graph_file.h"
#include "support/error.h"
#include "support/file_set.h"
#include "support/files.h"
#include "support/text.h"
#include "tensor_io/tensor_file.h"

namespace gradc::regression {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

fs::path data_set(size_t index) { return fmt::format("test_data_set_{}", index); }

bool has_onnx_data_sets(const fs::path& path) { return is_there(path.parent_path() / data_set(0)); }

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
  const bool names_model = has("model") && json.at("model").is_string() && is_model_file(json.at("model").as_string());
  return has("nodes") || has("outputs") || has("steps") || names_model;
}

// Each name with its file, relative to `folder`. Names past the last file are left out.
Json::Object files_for(const std::vector<std::string>& names, std::string_view kind, const fs::path& folder,
                       const fs::path& set) {
  Json::Object files;
  for (size_t i = 0;; ++i) {
    const fs::path file = set / fmt::format("{}_{}.pb", kind, i);
    if (!is_there(folder / file)) return files;
    if (i >= names.size()) fail("{}: the model has only {} {}s", printable((folder / file).native()), i, kind);
    const DType dtype = read_tensor(folder / file, "").dtype();
    files.emplace_back(names[i], Json::Object{{"file", file.native()}, {"dtype", name_of(dtype)}});
  }
}

// The model, with a step for each data set beside it.
Case load_with_data_sets(const fs::path& path) {
  Case model = load_model(path);
  const fs::path folder = path.parent_path();
  std::vector<std::string> inputs;
  for (const TensorDecl& tensor : model.tensors) {
    if (tensor.role == Role::Input) inputs.push_back(tensor.name);
  }
  for (size_t i = 0; is_there(folder / data_set(i)); ++i) {
    Json::Object outputs = files_for(model.outputs, "output", folder, data_set(i));
    if (outputs.empty()) fail("{} has no output_0.pb", printable((folder / data_set(i)).native()));
    model.steps.emplace_back(Json::Object{{"set", files_for(inputs, "input", folder, data_set(i))},
                                          {"expect", Json::Object{{"outputs", std::move(outputs)}}}});
  }
  return model;
}

}  // namespace

bool is_model_file(const fs::path& path) { return path.extension() == ".onnx" || path.extension() == ".gguf"; }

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
    } else if (is_model_file(path)) {
      const fs::path own_case = fs::path(path).replace_extension(".case.json");
      const bool has_data_sets = has_onnx_data_sets(path);
      const bool has_case = is_there(own_case) || new_cases == NewCases::All ||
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

void shard_cases(std::vector<TestCase>& cases, Shard shard) {
  size_t position = 0;
  std::erase_if(cases, [&](const TestCase& /*test*/) { return position++ % shard.count != shard.index; });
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
  if (is_model_file(test.path)) return load_with_data_sets(test.path);
  const std::optional<Json> json = parse_case(test, map_file(test.path).text());
  return json ? std::optional(parse_model(*json, test.path)) : std::nullopt;
}

}  // namespace gradc::regression
