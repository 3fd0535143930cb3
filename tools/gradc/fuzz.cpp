// gradc fuzz
#include "fuzz/fuzz.h"

#include <map>

#include "diff_flags.h"
#include "output.h"
#include "runtime/software_device.h"
#include "support/file_guard.h"

namespace gradc::cli {
namespace {

constexpr int kMostJobs = 1024;
constexpr int64_t kMostOps = 1000;

class Fuzz : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> own = {
        {"--device", &options_.device, "NAME", "The device under test (default: a hardware GPU, else cpu)"},
        Flag{"--count", &options_.count, "N", "How many graphs (default 100)"}.at_least(1),
        {"--seed", &options_.first_seed, "N", "The first graph's seed; each next one adds 1 (default 0)"},
        Flag{"--ops", &options_.graphs.ops, "N", "The most ops in a graph (default 12)"}.between(1, kMostOps),
        Flag{"--largest", &options_.graphs.largest, "N", "The most elements in a value (default 6000)"}.between(
            16, INT32_MAX),
        {"--dtype", &dtype_, "DTYPE", "Start every graph from this dtype"},
        Flag{"--jobs", &jobs_, "N", "Graphs to run at once (default 1)"}.between(1, kMostJobs),
        {"--out", &out_, "DIR", "Where failing graphs go (default fuzz-failures)"},
        {"--no-shrink", &no_shrink_, "", "Keep failing graphs whole"},
        {"--write-only", &write_only_, "", "Write every graph, and run none"},
        {"--json", &graph_.json, "", "Print a JSON line for each failure, and one for the totals"}};
    return graph_.only({"--threads", "--limits", "--poison"}) + own;
  }

  ExitStatus run() override {
    complete_options();
    if (write_only_) {
      for (uint64_t i = 0; i < options_.count; ++i) fuzz::write_random_graph(options_.first_seed + i, options_);
      return ExitStatus::Success;
    }
    uint64_t failed = 0;
    uint64_t passed = 0;
    std::map<std::string, uint64_t> skipped;  // By reason.
    const DeviceInfo device = fuzz::fuzz(options_, [&](const fuzz::FuzzFinding& finding) {
      ++(!finding.failure.empty() ? failed : finding.skipped.empty() ? passed : skipped[finding.skipped]);
      if (!finding.failure.empty()) show(finding);
    });
    Json totals = Json::Object{
        {"passed", passed}, {"failed", failed}, {"skipped", options_.count - passed - failed}, {"device", device.id}};
    mark_software(totals, device);
    std::string text = fmt::format("{}{} passed, {} failed", software_line(device), passed, failed);
    for (const auto& [reason, count] : skipped) text += fmt::format(", {} skipped {}", count, reason);
    write_output((graph_.json ? totals.dump() : text) + "\n");
    if (passed + failed > 0) return failed > 0 ? ExitStatus::Mismatch : ExitStatus::Success;
    write_note("gradc: error: every graph was skipped, so nothing was checked");
    return ExitStatus::BadInput;
  }

 private:
  void complete_options() {
    if (options_.device == "ref" && !write_only_) fail("fuzz holds a device to ref, so --device must be another");
    if (!dtype_.empty()) options_.graphs.dtype = parse_dtype(dtype_);
    if (!out_.empty()) options_.folder = out_;
    check_output("--out", options_.folder, OutputKind::Folder);
    options_.devices = graph_.device_pool();
    options_.poison = graph_.poison;
    options_.jobs = jobs_;
    options_.shrink = !no_shrink_;
  }

  void show(const fuzz::FuzzFinding& finding) const {
    if (graph_.json) {
      Json line = Json::Object{
          {"seed", finding.seed}, {"device", finding.device.id}, {"failure", finding.failure}, {"file", finding.file}};
      mark_software(line, finding.device);
      return write_output(line.dump() + "\n");
    }
    GraphFlags graph = graph_;
    graph.seed = finding.seed;
    write_output(fmt::format("{} seed {}: {}\n  {}\n", styled(Style::Red, "FAIL"), finding.seed, finding.failure,
                             diff_command_line(finding.file, graph, {.devices = "ref," + finding.device.id})));
  }

  GraphFlags graph_;
  fuzz::FuzzOptions options_;
  std::string dtype_;
  std::string out_;
  int jobs_ = 1;
  bool no_shrink_ = false;
  bool write_only_ = false;
};

}  // namespace

const CommandRow kFuzz{
    "fuzz",
    make_command<Fuzz>,
    "Diff seeded random graphs against the reference, and shrink failures",
    {"gradc fuzz --device cpu --count 1000", "gradc fuzz --device vulkan --limits minimum --seed 5000 --jobs 8"}};

}  // namespace gradc::cli
