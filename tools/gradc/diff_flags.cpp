#include "diff_flags.h"

#include <algorithm>

#include "model/step_lines.h"
#include "quoting.h"
#include "support/text.h"

namespace gradc::cli {

std::vector<Flag> DiffFlags::flags() {
  const Flag pair{"--devices", &devices, "A,B", "Two of cpu, ref, vulkan and vulkan:N (default cpu,vulkan)"};
  const std::vector<Flag> calls = {
      Flag{"--steps", &steps, "FILE", "Make a call for each JSON line; '-' reads standard input"}.excludes(
          "--graph-steps"),
      {"--graph-steps", &graph_steps, "", "Make the calls in the graph file's own \"steps\""},
      Flag{"--repeat", &repeat, "N", "Make each call N times, and fail if its bits change"}.at_least(1),
      {"--check-finite", &check_finite, "", "Fail at the first node to produce NaN or infinity"},
  };
  return std::vector{pair} + tolerance_flags(tolerance) + calls;
}

diagnose::DiffOptions DiffFlags::options() const {
  const size_t comma = devices.find(',');
  if (std::ranges::count(devices, ',') != 1 || comma == 0 || comma + 1 == devices.size()) {
    fail("--devices takes two devices, such as cpu,vulkan, not {}", in_quotes(devices));
  }
  if (devices == "ref,ref" && !check_finite)
    fail("ref always agrees with itself: give --devices another, such as ref,cpu");
  tolerance.validate();
  return {{devices.substr(0, comma), devices.substr(comma + 1)}, tolerance, repeat, check_finite};
}

void DiffFlags::for_each_step(const Case& model,
                              const std::function<void(const Json&, const std::filesystem::path&)>& visit) const {
  if (graph_steps) {
    const std::string file = printable(model.path.string());
    if (model.steps.empty()) fail("{} has no steps", file);
    for (size_t i = 0; i < model.steps.size(); ++i) {
      within(fmt::format("{}: step {}", file, i), [&] { visit(model.steps[i], model.path.parent_path()); });
    }
  } else if (steps.empty()) {
    visit(Json::Object{}, {});
  } else {
    StepLines lines(steps);
    if (!lines.next()) fail("{} has no steps", steps == "-" ? "standard input" : printable(steps));
    do {
      within(lines.place(), [&] { visit(lines.json(), lines.folder()); });
    } while (lines.next());
  }
}

const DeviceInfo& device_to_mark(const diagnose::DiffOptions& options, DevicePool& devices) {
  const DeviceInfo& first = devices.get(options.devices[0])->info();
  return first.is_software() ? first : devices.get(options.devices[1])->info();
}

std::string diff_command_line(const std::string& file, const GraphFlags& graph, const DiffFlags& diff) {
  std::string text = fmt::format("gradc diff {} --devices {} --graph-steps", shell_word(file), diff.devices);
  if (!graph.limits.empty()) text += " --limits " + graph.limits;
  if (graph.seed != 0) text += fmt::format(" --seed {}", graph.seed);
  if (graph.memory) text += fmt::format(" --memory {}", *graph.memory);
  if (graph.poison) text += " --poison";
  if (diff.repeat > 1) text += fmt::format(" --repeat {}", diff.repeat);
  if (diff.check_finite) text += " --check-finite";
  if (diff.tolerance.rtol) text += fmt::format(" --rtol {}", *diff.tolerance.rtol);
  if (diff.tolerance.atol) text += fmt::format(" --atol {}", *diff.tolerance.atol);
  return printable(text);
}

}  // namespace gradc::cli
