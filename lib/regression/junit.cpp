#include "regression/junit.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "support/error.h"
#include "support/file_set.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc::regression {
namespace {

// In the order of JunitCase::Outcome.
constexpr std::array<std::string_view, 4> kOutcomeTags = {"system-out", "failure", "error", "skipped"};

std::string format_testcase(const JunitCase& test) {
  const std::string start = fmt::format(R"(    <testcase classname="{}" name="{}" time="{:.3f}")",
                                        escape_markup(test.group), escape_markup(test.name), test.seconds);
  const bool passed = test.outcome == JunitCase::Outcome::Passed;
  if (passed && test.messages.empty()) return start + "/>\n";
  std::vector<std::string> lines;
  for (const std::string& message : test.messages) {
    std::istringstream text(message);
    for (std::string line; std::getline(text, line);) lines.push_back(escape_markup(line));
  }
  const std::string summary = passed || lines.empty() ? "" : fmt::format(R"( message="{}")", lines[0]);
  return fmt::format("{0}>\n      <{1}{2}>{3}</{1}>\n    </testcase>\n", start,
                     kOutcomeTags[static_cast<size_t>(test.outcome)], summary, join(lines, "\n"));
}

std::string format_junit(const std::vector<JunitCase>& cases) {
  std::string body;
  double seconds = 0;
  for (const JunitCase& test : cases) {
    body += format_testcase(test);
    seconds += test.seconds;
  }
  const auto count = [&](JunitCase::Outcome outcome) {
    return std::ranges::count(cases, outcome, &JunitCase::outcome);
  };
  const std::string totals =
      fmt::format(R"(name="gradc" tests="{}" failures="{}" errors="{}" time="{:.3f}")", cases.size(),
                  count(JunitCase::Outcome::Failure), count(JunitCase::Outcome::Error), seconds);
  // The schema has `skipped` on a suite alone.
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {0}>\n  <testsuite {0} skipped=\"{1}\">\n{2}  "
      "</testsuite>\n</testsuites>\n",
      totals, count(JunitCase::Outcome::Skipped), body);
}

}  // namespace

void write_junit(const std::filesystem::path& path, const std::vector<JunitCase>& cases) {
  const std::filesystem::path target = destination_of(path);
  if (std::error_code ignored; !is_appended_to(path) && std::filesystem::is_regular_file(target, ignored)) {
    const FileBytes old = peek_file(target);
    const size_t first = old.text().find_first_not_of(" \t\r\n\xef\xbb\xbf");
    if (first != std::string_view::npos && old.text()[first] != '<')
      fail("{} would replace {}, which is not a report: name another output", Option::Junit, in_quotes(path.native()));
  }
  write_file(path, format_junit(cases));
}

}  // namespace gradc::regression
