// gradc diff
#include <chrono>

#include "diff_flags.h"
#include "diff_results.h"
#include "output.h"
#include "report/report.h"
#include "support/file_guard.h"
#include "support/files.h"

namespace gradc::cli {
namespace {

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
                                      "Check every kernel, and write an HTML page of the error along the graph"},
                                     {"--junit", &junit_, "FILE", "Write JUnit XML, with a test for each call"}}),
                        {"--device", "--stats"});
  }

  ExitStatus run() override {
    protect_input(graph_.graph);
    check_output("--junit", junit_);
    check_output("--report", report_);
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
  bool every_kernel_ = false;
  std::string report_;
  std::string junit_;
};

}  // namespace

std::unique_ptr<Command> diff_command() { return std::make_unique<Diff>(); }

}  // namespace gradc::cli
