// gradc diff
#include <algorithm>
#include <array>
#include <chrono>

#include "diff_against.h"
#include "diff_flags.h"
#include "output.h"
#include "regression/junit.h"
#include "report/report.h"
#include "runtime/software_device.h"
#include "support/file_guard.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

constexpr size_t kMostRows = 20;

std::string_view name_of(diagnose::CallDiff::Verdict verdict) {
  constexpr std::array kNames = {"agree", "rounding", "differ", "both_fail", "nothing_compared"};
  return kNames[static_cast<size_t>(verdict)];
}

bool holds(const numerics::Comparison& comparison) { return comparison.passed() && !comparison.is_all_nan(); }

// Of many results, only the first of those that differ.
std::string format_results(const diagnose::CallDiff& call) {
  if (call.error) return fmt::format("  both refuse it: {}\n", call.error->what());
  std::vector<std::vector<std::string>> rows;
  size_t differing = 0;
  for (const auto& [name, comparison] : call.results) {
    differing += holds(comparison) ? 0 : 1;
    if (rows.size() == kMostRows || (holds(comparison) && call.results.size() > kMostRows)) continue;
    const bool rounds = call.verdict == diagnose::CallDiff::Verdict::Rounding;
    const std::string mark = holds(comparison)         ? styled(Style::Green, "ok")
                             : comparison.is_all_nan() ? styled(Style::Red, "unchecked")
                             : rounds                  ? styled(Style::Yellow, "rounding")
                                                       : styled(Style::Red, "differs");
    rows.push_back({"", mark, printable(name), format_type(comparison.want_dtype, comparison.want_shape),
                    comparison.passed() && comparison.worst && comparison.nans == 0
                        ? fmt::format("off by {:.3g}", comparison.worst->error)
                        : comparison.describe()});
  }
  const std::string rest =
      fmt::format("  {} of {} results are out of tolerance{}\n", differing, call.results.size(),
                  call.verdict == diagnose::CallDiff::Verdict::NothingCompared ? ", or all NaN" : "");
  const std::string skip = call.is_skipped ? "  both skip the update: its loss or a gradient is not finite\n" : "";
  return skip + format_table(rows) + (call.results.size() > kMostRows ? rest : "");
}

std::string format_verdict(const diagnose::DiffResult& result) {
  const auto& [first, second] = result.devices;
  if (const auto& fault = result.fault) {
    const std::string call = result.calls.size() > 1 ? fmt::format("in call {} ", fault->call) : "";
    return fmt::format("{} {}{}", styled(Style::Red, "FAIL:"), call,
                       diagnose::format_fault(*fault, fault->device == first ? second : first));
  }
  if (!result.has_compared()) {
    return fmt::format("{} no call gave an element to compare\n", styled(Style::Red, "FAIL:"));
  }
  if (std::ranges::count(result.calls, diagnose::CallDiff::Verdict::Rounding, &diagnose::CallDiff::verdict) == 0) {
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

Json call_json(const diagnose::CallDiff& call) {
  Json::Object results;
  for (const auto& [name, comparison] : call.results) {
    const numerics::ElementError worst = comparison.worst.value_or(numerics::ElementError{});
    results.emplace_back(name, Json::Object{{"passed", holds(comparison)},
                                            {"failures", comparison.failures},
                                            {"error", worst.error},
                                            {"ulps", worst.ulps}});
  }
  Json json = Json::Object{{"verdict", name_of(call.verdict)}, {"results", std::move(results)}};
  if (call.error) json.set("error", call.error->what());
  return json;
}

// Here and below, `marked` is the device to name if it is a software one.
Json diff_json(const diagnose::DiffResult& result, const DeviceInfo& marked) {
  Json::Array calls;
  std::ranges::transform(result.calls, std::back_inserter(calls), call_json);
  Json json = Json::Object{{"devices", Json::Array(result.devices.begin(), result.devices.end())},
                           {"passed", result.passed},
                           {"calls", std::move(calls)},
                           {"fault", result.fault ? diagnose::fault_json(*result.fault) : Json()}};
  mark_software(json, marked);
  Json::Object excess;
  for (const auto& [device, checked] : result.checked) {
    const auto worst = std::ranges::max_element(checked.errors, {}, &diagnose::ValueError::excess);
    if (worst != checked.errors.end()) excess.emplace_back(device, worst->excess);
  }
  if (!excess.empty() && result.devices[0] != result.devices[1]) json.set("share_of_bound", std::move(excess));
  return json;
}

std::string format_diff(const diagnose::DiffResult& result, const DeviceInfo& marked) {
  std::string text;
  for (size_t i = 0; i < result.calls.size(); ++i) {
    if (result.calls.size() > 1) text += styled(Style::Dim, fmt::format("call {}", i)) + "\n";
    text += format_results(result.calls[i]);
  }
  return text + software_line(marked) + (result.fault ? "\n" : "") + format_verdict(result);
}

std::string format_plain_verdict(const diagnose::DiffResult& result, const DeviceInfo& marked) {
  return unstyled(format_verdict(result)) + software_line(marked);
}

// One case for each call, named after `graph`.
std::vector<regression::JunitCase> diff_junit(const diagnose::DiffResult& result, const DeviceInfo& marked,
                                              const std::string& graph, double seconds) {
  const std::string group = result.devices[0] + "," + result.devices[1];
  std::vector<regression::JunitCase> cases;
  for (const diagnose::CallDiff& call : result.calls) {
    const bool is_last = &call == &result.calls.back();
    const bool fails =
        !result.passed &&
        (result.fault || !result.has_compared() ? is_last : call.verdict == diagnose::CallDiff::Verdict::Rounding);
    cases.push_back(
        {group,
         result.calls.size() > 1 ? fmt::format("{}: call {}", graph, cases.size()) : graph,
         fails ? regression::JunitCase::Outcome::Failure : regression::JunitCase::Outcome::Passed,
         {fails ? format_plain_verdict(result, marked) : software_line(marked), unstyled(format_results(call))},
         seconds / static_cast<double>(result.calls.size())});
  }
  return cases;
}

class Diff : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> own = {
        {"--every-kernel", &every_kernel_, "", "Check each kernel against the reference even if the results agree"},
        {"--report", &report_, "FILE",
         "Write an HTML page of the error along the graph. Of two devices, it checks every kernel"},
        {"--junit", &junit_, "FILE", "Write JUnit XML, with a test for each call"}};
    Flag against{"--against", &against_, "PATH",
                 "Hold the model to another runtime's values, or to another model, on --device"};
    against.excluded = {"--devices", "--steps", "--graph-steps", "--repeat", "--check-finite", "--every-kernel"};
    const Flag device = graph_.only({"--device"})[0];
    return graph_.flags({"--device", "--stats"}) + std::vector{against, device} + diff_.flags() + own;
  }

  ExitStatus run() override {
    protect_input(graph_.graph);
    if (!against_.empty()) protect_input(against_);
    check_output("--junit", junit_);
    check_output("--report", report_);
    if (given.contains("--against")) return run_diff_against(graph_, {against_, diff_.tolerance, report_, junit_});
    if (given.contains("--device")) fail("--device goes with --against: to compare two devices, give --devices A,B");
    const auto began = std::chrono::steady_clock::now();
    diagnose::DiffOptions options = diff_.options();
    options.every_kernel = every_kernel_ || !report_.empty();
    diagnose::Trial trial{nullptr, graph_.device_pool()};
    for (const std::string& device : options.devices) trial.devices->prefetch(device);
    const std::shared_ptr<const Case> model = graph_.model();
    trial.model = model;
    trial.session = graph_.session_options(*model);
    const Call call = graph_.call();
    std::vector<bool> expects_error;
    diff_.for_each_step(*model, [&](const Json& step, const std::filesystem::path& folder) {
      trial.steps.push_back(parse_step(step, folder, call));
      const Json* expect = step.find("expect");
      expects_error.push_back(diff_.graph_steps && expect != nullptr && expect->find("error") != nullptr);
    });

    const diagnose::DiffResult result = diagnose::diff_devices(trial, options);
    // Any other call that cannot be made is the user's to mend.
    for (size_t i = 0; i < result.calls.size() && !result.fault; ++i) {
      if (const auto& error = result.calls[i].error; error && !expects_error[i]) throw Error(*error);
    }
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - began;
    const DeviceInfo& marked = device_to_mark(options, *trial.devices);
    write_output(graph_.json ? diff_json(result, marked).dump() + "\n" : format_diff(result, marked));
    if (!report_.empty())
      write_file(report_, report::format_diff_report(trial, result, format_plain_verdict(result, marked)));
    if (!junit_.empty()) regression::write_junit(junit_, diff_junit(result, marked, graph_.graph, taken.count()));
    return result.passed ? ExitStatus::Success : ExitStatus::Mismatch;
  }

 private:
  GraphFlags graph_;
  DiffFlags diff_;
  std::string against_;
  bool every_kernel_ = false;
  std::string report_;
  std::string junit_;
};

}  // namespace

const CommandRow kDiff{
    "diff",
    make_command<Diff>,
    "Compare with another runtime, model or device, and name the first node that goes wrong",
    {"gradc diff model.onnx --against values.safetensors", "gradc diff int8.onnx --against f32.onnx --input x=x.npy",
     "gradc diff model.json --grad", "gradc diff model.json --devices ref,vulkan --steps calls.jsonl",
     "gradc diff model.json --repeat 20 --check-finite"}};

}  // namespace gradc::cli
