// gradc diff
#include <algorithm>
#include <array>

#include "diff_flags.h"
#include "output.h"
#include "report/report.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

constexpr size_t kMostRows = 20;

std::string_view name_of(CallDiff::Verdict verdict) {
  constexpr std::array kNames = {"agree", "rounding", "differ", "both_fail"};
  return kNames[static_cast<size_t>(verdict)];
}

// Of many results, only the first of those that differ.
std::string format_results(const CallDiff& call) {
  if (call.error) return fmt::format("  both refuse it: {}\n", call.error->what());
  std::vector<std::vector<std::string>> rows;
  size_t differing = 0;
  for (const auto& [name, comparison] : call.results) {
    differing += comparison.passed() ? 0 : 1;
    if (rows.size() == kMostRows || (comparison.passed() && call.results.size() > kMostRows)) continue;
    const bool rounds = call.verdict == CallDiff::Verdict::Rounding;
    const std::string mark = comparison.passed() ? styled(Style::Green, "ok")
                             : rounds            ? styled(Style::Yellow, "rounding")
                                                 : styled(Style::Red, "differs");
    rows.push_back({"", mark, printable(name), format_type(comparison.want_dtype, comparison.want_shape),
                    comparison.passed() && comparison.worst ? fmt::format("off by {:.3g}", comparison.worst->error)
                                                            : comparison.describe()});
  }
  const std::string rest = fmt::format("  {} of {} results are out of tolerance\n", differing, call.results.size());
  return format_table(rows) + (call.results.size() > kMostRows ? rest : "");
}

std::string format_verdict(const DiffResult& result) {
  const auto& [first, second] = result.devices;
  if (const auto& fault = result.fault) {
    const std::string call = result.calls.size() > 1 ? fmt::format("in call {} ", fault->call) : "";
    return fmt::format("\n{} {}{}", styled(Style::Red, "FAIL:"), call,
                       format_fault(*fault, fault->device == first ? second : first));
  }
  if (std::ranges::count(result.calls, CallDiff::Verdict::Rounding, &CallDiff::verdict) == 0) {
    return fmt::format("{} {} and {} agree\n", styled(Style::Green, "PASS:"), first, second);
  }
  return fmt::format("{} {} and {} differ {}only by rounding: every kernel is right on its own inputs\n",
                     result.passed ? styled(Style::Green, "PASS:") : styled(Style::Red, "FAIL:"), first, second,
                     result.passed ? "" : "beyond the given tolerance, but ");
}

// Users' own escapes are spelt out, so any left are ours.
std::string unstyled(std::string text) {
  for (size_t start = 0; (start = text.find('\x1b', start)) != std::string::npos;)
    text.erase(start, text.find('m', start) - start + 1);
  return text;
}

Json call_json(const CallDiff& call) {
  Json::Object results;
  for (const auto& [name, comparison] : call.results) {
    const ElementError worst = comparison.worst.value_or(ElementError{});
    results.emplace_back(name, Json::Object{{"passed", comparison.passed()},
                                            {"failures", comparison.failures},
                                            {"error", worst.error},
                                            {"ulps", worst.ulps}});
  }
  Json json = Json::Object{{"verdict", name_of(call.verdict)}, {"results", std::move(results)}};
  if (call.error) json.set("error", call.error->what());
  return json;
}

Json diff_json(const DiffResult& result) {
  Json::Array calls;
  std::ranges::transform(result.calls, std::back_inserter(calls), call_json);
  Json json = Json::Object{{"devices", Json::Array(result.devices.begin(), result.devices.end())},
                           {"passed", result.passed},
                           {"calls", std::move(calls)},
                           {"fault", result.fault ? fault_json(*result.fault) : Json()}};
  Json::Object excess;
  for (const Survey& survey : result.surveys) {
    const auto worst = std::ranges::max_element(survey.values, {}, &ValueError::excess);
    if (worst != survey.values.end()) excess.emplace_back(survey.device, worst->excess);
  }
  if (!excess.empty() && result.devices[0] != result.devices[1]) json.set("share_of_bound", std::move(excess));
  return json;
}

class Diff : public Command {
 public:
  std::string name() const override { return "diff"; }
  std::string summary() const override { return "Compare two devices, and name the first node that goes wrong"; }
  std::vector<std::string> examples() const override {
    return {"gradc diff model.json --grad", "gradc diff model.json --devices ref,vulkan --steps calls.jsonl",
            "gradc diff model.json --repeat 20 --check-finite"};
  }
  std::vector<Flag> flags() override {
    return graph_.flags(diff_.flags({{"--every-kernel", &every_kernel_, "",
                                      "Check each kernel against the reference even if the results agree"},
                                     {"--report", &report_, "FILE",
                                      "Check every kernel, and write an HTML page of the error along the graph"}}),
                        {"--device", "--stats"});
  }

  ExitStatus run() override {
    DiffOptions options = diff_.options();
    options.survey = every_kernel_ || !report_.empty();
    Trial trial{nullptr, graph_.device_pool()};
    for (const std::string& device : options.devices) trial.devices->prefetch(device);
    trial.model = graph_.model();
    trial.session = graph_.session_options(*trial.model);
    const Call call = graph_.call();
    diff_.for_each_step(*trial.model, [&](const Json& step, const std::filesystem::path& folder) {
      trial.steps.push_back(parse_step(step, folder, call));
    });

    const DiffResult result = diff(trial, options);
    // A graph's own steps may expect an error. Any other call that cannot be made is the user's to mend.
    for (const CallDiff& compared : result.calls) {
      if (compared.error && !diff_.graph_steps && !result.fault) throw Error(*compared.error);
    }
    write_output(graph_.json ? diff_json(result).dump() + "\n" : format(result));
    if (!report_.empty()) write_file(report_, format_diff_report(trial, result, unstyled(format_verdict(result))));
    return result.passed ? ExitStatus::Success : ExitStatus::Mismatch;
  }

 private:
  static std::string format(const DiffResult& result) {
    std::string text;
    for (size_t i = 0; i < result.calls.size(); ++i) {
      if (result.calls.size() > 1) text += styled(Style::Dim, fmt::format("call {}", i)) + "\n";
      text += format_results(result.calls[i]);
    }
    return text + format_verdict(result);
  }

  GraphFlags graph_;
  DiffFlags diff_;
  bool every_kernel_ = false;
  std::string report_;
};

}  // namespace

std::unique_ptr<Command> diff_command() { return std::make_unique<Diff>(); }

}  // namespace gradc::cli
