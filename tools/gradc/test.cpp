// gradc test
#include <algorithm>

#include "check/junit.h"
#include "check/suite.h"
#include "flag_range.h"
#include "graph_flags.h"
#include "output.h"
#include "support/cores.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

constexpr int kMostCaseJobs = 256;
constexpr size_t kMostMessages = 10;  // Shown for one case. --json and --junit have them all.

std::string format_result(const CaseResult& result) {
  const std::string name = fmt::format("  {:<8}  {}", result.device, printable(result.name));
  switch (result.verdict) {
    case CaseResult::Verdict::Passed: return styled(Style::Green, "pass   ") + name + "\n";
    case CaseResult::Verdict::Skipped:
      return styled(Style::Yellow, "skip   ") + name + ": " + result.messages.at(0) + "\n";
    case CaseResult::Verdict::Updated:
      return styled(Style::Bold, "updated") + name + ": " + result.messages.at(0) + "\n";
    case CaseResult::Verdict::Failed: break;
  }
  std::string text = styled(Style::Red, "FAIL   ") + name + "\n";
  const size_t shown = std::min(result.messages.size(), kMostMessages);
  for (size_t i = 0; i < shown; ++i) text += "    " + result.messages[i] + "\n";
  if (shown < result.messages.size()) text += fmt::format("    and {} more\n", result.messages.size() - shown);
  return text;
}

std::vector<JunitCase> junit_cases(const std::vector<CaseResult>& results) {
  std::vector<JunitCase> cases;
  for (const CaseResult& result : results) {
    if (result.verdict == CaseResult::Verdict::Updated) continue;
    using enum JunitCase::Outcome;
    const JunitCase::Outcome outcome = result.verdict == CaseResult::Verdict::Passed    ? Passed
                                       : result.verdict == CaseResult::Verdict::Skipped ? Skipped
                                       : result.status == ExitStatus::Mismatch          ? Failure
                                                                                        : Error;
    cases.push_back(
        {result.device.empty() ? "gradc" : result.device, result.name, outcome, result.messages, result.seconds});
  }
  return cases;
}

class Test : public Command {
 public:
  std::string name() const override { return "test"; }
  std::string summary() const override { return "Run the steps in graph files, and check what they expect"; }
  std::vector<std::string> examples() const override {
    return {"gradc test graphs/cases", "gradc test cases --device vulkan --jobs 4 --junit results.xml",
            "gradc test model.json --update"};
  }
  std::vector<Flag> flags() override {
    return graph_.flags(
        {{"PATH", &paths_, "", "Graph files, or folders to search for them"},
         {"--device", &graph_.device, "NAME", "cpu, vulkan, vulkan:N or ref (default: each available one)"},
         {"--rtol", &tolerance_.rtol, "X", "Relative tolerance, for steps that give none"},
         {"--atol", &tolerance_.atol, "X", "Absolute tolerance, for steps that give none"},
         {"--update", &update_, "", "Write results and budgets into each step's expect, and then test"},
         {"--filter", &filters_, "PATTERN", "Only cases whose path holds this; * and ? are wildcards"},
         {"--shard", &shard_, "K/N", "Only the Kth of N equal parts, from 1"},
         {"--jobs", &jobs_, "N", "Cases to run at once (default 1; 0 is one for each core)"},
         {"--timeout", &timeout_, "S", "Time limit in seconds for a case on a device (default 300; 0 is none)"},
         {"--junit", &junit_, "FILE", "Also write the results as JUnit XML"}},
        {"GRAPH", "--device", "--stats"});
  }

  ExitStatus run() override {
    const SuiteOptions options = suite_options();
    std::vector<TestCase> cases = find_cases(paths_);
    filter_cases(cases, filters_);
    const bool has_cases = !cases.empty();
    if (!shard_.empty()) within("--shard", [&] { shard_cases(cases, shard_); });
    run_suite(cases, options, [&](const CaseResult& result) {
      results_.push_back(result);
      if (!graph_.json) write_output(format_result(result));
    });
    write_output(graph_.json ? as_json().dump() + "\n" : closing_line());
    if (!junit_.empty()) write_junit(junit_, junit_cases(results_));

    if (count(CaseResult::Verdict::Passed) + count(CaseResult::Verdict::Failed) > 0) {
      return std::ranges::max(results_, {}, &CaseResult::status).status;
    }
    if (has_cases && cases.empty()) return ExitStatus::Success;  // Other shards have them.
    write_note(fmt::format("gradc: error: nothing ran: {}",
                           cases.empty() ? "no graph file was found or chosen" : "every case was skipped"));
    return ExitStatus::BadInput;
  }

 private:
  SuiteOptions suite_options() {
    require_between("--jobs", jobs_, 0, kMostCaseJobs);
    if (!(timeout_ >= 0)) fail("--timeout takes 0 or more seconds, not {}", timeout_);
    if (update_ && graph_.poison) fail("--poison changes the stats, so --update cannot measure budgets with it");
    tolerance_.validate();
    const int cores = available_cores();
    if (jobs_ == 0) jobs_ = std::min(cores, kMostCaseJobs);
    if (jobs_ > 1 && graph_.threads == 0) graph_.threads = std::max(cores / jobs_, 1);
    return {
        .device = graph_.device,
        .open_devices = [this] { return graph_.device_pool(); },
        .settings = {[this](const Model& model) { return graph_.session_options(model); }, graph_.call(), tolerance_},
        .jobs = static_cast<size_t>(jobs_),
        .time_limit = timeout_,
        .update = update_};
  }

  int64_t count(CaseResult::Verdict verdict) const {
    return std::ranges::count(results_, verdict, &CaseResult::verdict);
  }

  std::string closing_line() const {
    return fmt::format("{} passed, {} failed, {} skipped\n", count(CaseResult::Verdict::Passed),
                       count(CaseResult::Verdict::Failed), count(CaseResult::Verdict::Skipped));
  }

  Json as_json() const {
    Json::Array cases;
    for (const CaseResult& result : results_) cases.push_back(result.to_json());
    return Json::Object{{"passed", count(CaseResult::Verdict::Passed)},
                        {"failed", count(CaseResult::Verdict::Failed)},
                        {"skipped", count(CaseResult::Verdict::Skipped)},
                        {"cases", std::move(cases)}};
  }

  GraphFlags graph_;
  std::vector<std::string> paths_;
  GivenTolerance tolerance_;
  bool update_ = false;
  std::vector<std::string> filters_;
  std::string shard_;
  int jobs_ = 1;
  double timeout_ = 300;
  std::string junit_;
  std::vector<CaseResult> results_;
};

}  // namespace

std::unique_ptr<Command> test_command() { return std::make_unique<Test>(); }

}  // namespace gradc::cli
