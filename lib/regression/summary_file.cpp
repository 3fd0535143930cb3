#include "regression/summary_file.h"

#include <algorithm>

#include "support/error.h"
#include "support/files.h"

namespace gradc::regression {
namespace {

constexpr std::string_view kSummaryMark = R"({"gradc_summary": )";
constexpr int kSummaryVersion = 1;

}  // namespace

std::filesystem::path summary_path(const std::filesystem::path& case_path) {
  return case_path.parent_path() / (case_path.stem().native() + ".golden") / "nodes.summary";
}

std::string format_summary(const std::vector<StepSummary>& steps) {
  std::string text = fmt::format("{}{}}}\n", kSummaryMark, kSummaryVersion);
  for (const StepSummary& step : steps) {
    text += Json(Json::Object{{"step", step.step}, {"key", step.key}, {"values", step.values.size()}}).dump() + "\n";
    for (const ValueSummary& value : step.values) text += value.to_json().dump() + "\n";
  }
  return text;
}

std::vector<StepSummary> parse_summary(std::string_view text) {
  int line = 0;
  const auto next_line = [&] {
    ++line;
    if (text.empty()) fail("the file ends too soon");
    const std::string_view whole = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    text.remove_prefix(whole.size());
    return parse_json(whole);
  };
  int64_t version = 0;
  std::vector<StepSummary> steps;
  try {
    version = next_line().at("gradc_summary").as_integer();
    while (version == kSummaryVersion && !text.empty()) {
      const Json heading = next_line();
      steps.push_back({static_cast<size_t>(heading.at("step").as_integer()), heading.at("key").as_string()});
      for (int64_t left = heading.at("values").as_integer(); left > 0; --left)
        steps.back().values.push_back(ValueSummary::from_json(next_line()));
    }
  } catch (const Error&) {
    fail("line {} is damaged", line);
  }
  if (version != kSummaryVersion)
    fail("it is of version {}, and this gradc reads version {}", version, kSummaryVersion);
  return steps;
}

bool may_write_summary(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::file_status folder = std::filesystem::status(path.parent_path(), ignored);
  if (std::filesystem::exists(folder) && !std::filesystem::is_directory(folder)) return false;
  const std::filesystem::file_status status = std::filesystem::symlink_status(path, ignored);
  if (!std::filesystem::is_regular_file(status)) return !std::filesystem::exists(status);
  const FileBytes old = peek_file(path);
  // A crash can leave a file empty, or full of zeros.
  return old.text().find_first_not_of('\0') == std::string_view::npos ||
         old.text().find(kSummaryMark) != std::string_view::npos;
}

}  // namespace gradc::regression
