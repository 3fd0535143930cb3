#include "regression/golden_files.h"

#include <algorithm>

#include "support/error.h"
#include "support/file_set.h"

namespace gradc::regression {
namespace {

// Counts the strings that may name a golden, since an op's attribute can. With `whole_only`, a reference that picks a
// member by "key" is left out: an update writes each result under its own name.
void count_files(const Json& json, bool whole_only, std::map<std::string, int>& counts) {
  if (json.is_string()) {
    std::string text = json.as_string();
    std::ranges::replace(text, '\\', '/');
    if ((text.ends_with(".safetensors") || text.ends_with(".npy")) && text.find('\0') == std::string::npos)
      ++counts[text];
  } else if (json.is_array()) {
    for (const Json& element : json.as_array()) count_files(element, whole_only, counts);
  } else if (json.is_object() && !(whole_only && json.find("key") != nullptr)) {
    for (const auto& member : json.as_object()) count_files(member.second, whole_only, counts);
  }
}

}  // namespace

GoldenFiles::GoldenFiles(const std::filesystem::path& path, const Json& graph)
    : folder_(path.parent_path()), prefix_(path.stem().native() + ".golden/") {
  std::map<std::string, int> counts;
  count_files(graph, false, counts);
  for (const auto& [file, count] : counts) mentions_[destination_of(folder_ / file)] += count;
}

std::string GoldenFiles::choose(const Json& part, const std::string& stem, std::string_view extension) {
  std::map<std::string, int> own;
  count_files(part, true, own);
  const auto is_free = [&](const std::string& file) {
    std::error_code ignored;  // A link could lead to any file of the user's.
    return mentions_[destination_of(folder_ / file)] == (own.contains(file) ? own.at(file) : 0) &&
           !std::filesystem::is_symlink(folder_ / file, ignored);
  };
  const auto is_numbered = [&](const std::string& file) {
    return file.starts_with(prefix_) && file.substr(file.find_first_not_of("0123456789-", prefix_.size())) == extension;
  };
  std::string file = fmt::format("{}{}{}", prefix_, stem, extension);
  for (const auto& mention : own) {
    if (is_numbered(mention.first) && is_free(mention.first)) file = mention.first;
  }
  for (int attempt = 2; !is_free(file); ++attempt) file = fmt::format("{}{}-{}{}", prefix_, stem, attempt, extension);
  ++mentions_[destination_of(folder_ / file)];
  return file;
}

}  // namespace gradc::regression
