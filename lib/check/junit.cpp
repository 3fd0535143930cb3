#include "check/junit.h"

#include "support/markup.h"
#include "support/text.h"

namespace gradc {

std::string format_junit(const std::vector<CaseResult>& results) {
  std::string cases;
  int64_t tests = 0;
  int64_t failures = 0;
  int64_t errors = 0;
  int64_t skipped = 0;
  double seconds = 0;
  for (const CaseResult& result : results) {
    if (result.verdict == CaseResult::Verdict::Updated) continue;
    ++tests;
    seconds += result.seconds;
    cases += fmt::format(R"(    <testcase classname="{}" name="{}" time="{:.3f}")",
                         escape_markup(result.device.empty() ? "gradc" : result.device), escape_markup(result.name),
                         result.seconds);
    if (result.verdict == CaseResult::Verdict::Passed) {
      cases += "/>\n";
      continue;
    }
    const bool is_skip = result.verdict == CaseResult::Verdict::Skipped;
    const bool is_failure = result.status == ExitStatus::Mismatch;
    ++(is_skip ? skipped : is_failure ? failures : errors);
    std::vector<std::string> lines;
    for (const std::string& message : result.messages) lines.push_back(escape_markup(message));
    cases += fmt::format(">\n      <{0} message=\"{1}\">{2}</{0}>\n    </testcase>\n",
                         is_skip      ? "skipped"
                         : is_failure ? "failure"
                                      : "error",
                         lines.at(0), join(lines, "\n"));
  }
  const std::string totals =
      fmt::format(R"(name="gradc" tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}")", tests, failures,
                  errors, skipped, seconds);
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {0}>\n  <testsuite {0}>\n{1}  "
      "</testsuite>\n</testsuites>\n",
      totals, cases);
}

}  // namespace gradc
