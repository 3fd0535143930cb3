#include "device_check.h"

#include "diff_flags.h"
#include "fuzz/device_checks.h"
#include "fuzz/fuzz.h"
#include "progress_bar.h"
#include "runtime/software_device.h"
#include "support/file_guard.h"
#include "support/text.h"
#include "support/threads.h"

namespace gradc::cli {

ExitStatus check_device(const GraphFlags& flags, const std::string& folder, const std::string& filter) {
  constexpr int kMostJobs = 8;  // Most of the time goes to compiling shaders. Each job opens the device.
  if (flags.device == "ref") fail("--check holds a device to ref, so --device must be another");
  check_output("--out", folder, OutputKind::Folder);
  GraphFlags unopened = flags;
  unopened.device.clear();
  fuzz::FuzzOptions options{.device = flags.device.empty() ? "vulkan" : flags.device,
                            .devices = unopened.device_pool(),
                            .given = fuzz::device_checks(),
                            .jobs = static_cast<size_t>(std::min(available_cores(), kMostJobs)),
                            .shrink_seconds = 10,
                            .folder = folder};
  std::erase_if(options.given,
                [&](const Case& check) { return check.path.stem().native().find(filter) == std::string::npos; });
  if (options.given.empty()) fail("--filter {} is in the name of no check", in_quotes(filter));
  options.count = options.given.size();

  Json::Array failures;
  Json::Array skipped;
  ProgressBar bar;
  const DeviceInfo device = fuzz::fuzz(options, [&](const fuzz::FuzzFinding& finding) {
    const std::string name = options.given[finding.seed].path.stem();
    const double part = static_cast<double>(finding.seed + 1) / static_cast<double>(options.count);
    bar.advance(0, part, [&] { return ProgressBar::Text{"checking", part, name}; });
    if (!finding.skipped.empty()) skipped.emplace_back(Json::Object{{"check", name}, {"why", finding.skipped}});
    if (finding.failure.empty()) return;
    GraphFlags again = flags;
    again.seed = finding.seed;
    const std::string command = diff_command_line(finding.file, again, {.devices = "ref," + finding.device.id});
    failures.emplace_back(
        Json::Object{{"check", name}, {"failure", finding.failure}, {"file", finding.file}, {"command", command}});
    bar.clear();
    if (!flags.json)
      write_output(fmt::format("{} {}: {}\n  {}\n", styled(Style::Red, "FAIL"), name, finding.failure, command));
  });
  bar.clear();

  const size_t passed = options.count - failures.size() - skipped.size();
  Json json = Json::Object{{"device", device.id}, {"passed", passed}, {"failures", failures}, {"skipped", skipped}};
  mark_software(json, device);
  std::string text;
  for (const Json& each : skipped)
    text += fmt::format("skipped {} {}\n", each.at("check").as_string(), each.at("why").as_string());
  text += fmt::format("{}{} ({}): {} checks passed, {} failed", software_line(device), device.id,
                      printable(device.name), passed, failures.size());
  write_output((flags.json ? json.dump() : text) + "\n");
  return failures.empty() ? ExitStatus::Success : ExitStatus::Mismatch;
}

}  // namespace gradc::cli
