#include "diff_against.h"

#include <chrono>

#include "against/against.h"
#include "input_files.h"
#include "regression/junit.h"
#include "report/against_report.h"
#include "runtime/software_device.h"
#include "support/files.h"

namespace gradc::cli {
namespace {

// --input may name an input of either model.
SessionOptions options_for_both(GraphFlags graph, const Model& model, const against::OtherSide& other) {
  const NamedSpecs inputs =
      parse_input_files("--input", std::exchange(graph.inputs, {}), against::inputs_of_both(model, other));
  SessionOptions options = graph.given_options(model);
  for (const auto& input : inputs) {
    std::erase_if(options.supplied, [&](const auto& param) { return param.first == input.first; });
    options.supplied.push_back(input);
  }
  return options;
}

}  // namespace

ExitStatus run_diff_against(const GraphFlags& graph, const AgainstFlags& flags) {
  const auto began = std::chrono::steady_clock::now();
  flags.tolerance.validate();
  const std::shared_ptr<DevicePool> devices = graph.device_pool();
  const std::shared_ptr<const Model> model = graph.model();
  against::OtherSide other = against::open_other_side(flags.against);
  against::Request request{model, devices, options_for_both(graph, *model, other), graph.call(), flags.tolerance};
  const against::Findings findings = against::diff_against(std::move(request), std::move(other));

  const DeviceInfo& device = devices->get(graph.device)->info();
  const std::string comparison = against::format_comparison(findings) + software_line(device);
  const std::string verdict = against::format_verdict(findings);
  Json json = against::findings_json(findings);
  mark_software(json, device);
  const std::string mark = findings.passed ? styled(Style::Green, "PASS:") : styled(Style::Red, "FAIL:");
  write_output(graph.json ? json.dump() + "\n" : fmt::format("{}\n{} {}", comparison, mark, verdict));
  if (!flags.report.empty()) write_file(flags.report, report::format_against_report(findings));
  if (!flags.junit.empty()) {
    using Outcome = regression::JunitCase::Outcome;
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - began;
    regression::write_junit(flags.junit, {{findings.device,
                                           fmt::format("{} against {}", graph.graph, flags.against),
                                           findings.passed ? Outcome::Passed : Outcome::Failure,
                                           {verdict, comparison},
                                           taken.count()}});
  }
  return findings.passed ? ExitStatus::Success : ExitStatus::Mismatch;
}

}  // namespace gradc::cli
