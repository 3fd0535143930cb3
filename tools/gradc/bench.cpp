// gradc bench
#include "graph_flags.h"
#include "output.h"
#include "runtime/benchmark.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

class Bench : public Command {
 public:
  std::string name() const override { return "bench"; }
  std::string summary() const override { return "Time replays, with inputs resident and results left on the device"; }
  std::vector<std::string> examples() const override {
    return {"gradc bench graphs/workloads/both/mlp_grad.json --grad",
            R"(gradc bench model.json --update '{"optimizer": "sgd", "lr": 0.1}' --kernels)"};
  }
  std::vector<Flag> flags() override {
    return graph_.flags({{"--seconds", &seconds_, "S", "How long to time for (default 1)"},
                         {"--update", &update_, "JSON", "Include an optimizer's update, written as in a step"},
                         {"--kernels", &kernels_, "", "Also time each kernel on the device"}});
  }

  ExitStatus run() override {
    if (!(seconds_ >= 0 && seconds_ <= 3600)) fail("--seconds takes 0 to 3600, not {}", seconds_);
    Step step{.call = graph_.call(), .download = false};
    if (!update_.empty()) step.update = within("--update", [&] { return parse_update(parse_json(update_)); });
    Session session = graph_.open();
    const Timing timing = time_calls(session, step, seconds_);
    const std::vector<KernelTiming> kernels =
        kernels_ || graph_.json ? time_kernels(session) : std::vector<KernelTiming>{};
    const DeviceInfo& device = session.device().info();
    write_output(graph_.json ? as_json(device, timing, kernels).dump() + "\n" : as_text(device, timing, kernels));
    return ExitStatus::Success;
  }

 private:
  static Json as_json(const DeviceInfo& device, const Timing& timing, const std::vector<KernelTiming>& kernels) {
    Json::Array rows;
    for (const KernelTiming& kernel : kernels) {
      rows.emplace_back(Json::Object{
          {"kind", kernel.kind}, {"size", kernel.extent}, {"nodes", kernel.label}, {"median_us", kernel.median_us}});
    }
    return Json::Object{{"device", device.id},
                        {"median_us", timing.median_us},
                        {"min_us", timing.min_us},
                        {"p10_us", timing.p10_us},
                        {"p90_us", timing.p90_us},
                        {"calls", timing.calls},
                        {"compile_ms", timing.compile_ms},
                        {"stats", stats_json(timing.stats)},
                        {"kernels", rows}};
  }

  std::string as_text(const DeviceInfo& device, const Timing& timing, const std::vector<KernelTiming>& kernels) const {
    std::string text = format_table({
        {"device", fmt::format("{} ({})", device.id, printable(device.name))},
        {"median", styled(Style::Bold, format_microseconds(timing.median_us))},
        {"spread", fmt::format("{} to {} (10th to 90th percentile of {} calls)", format_microseconds(timing.p10_us),
                               format_microseconds(timing.p90_us), timing.calls)},
        {"compile", format_microseconds(timing.compile_ms * 1e3)},
        {"kernels", std::to_string(timing.stats.kernels)},
        {"arena", format_bytes(timing.stats.arena_bytes)},
    });
    if (graph_.stats) text += "\n" + format_stats(timing.stats);
    if (kernels.empty()) return text;
    std::vector<std::vector<std::string>> rows = {{"kernel", "time", "kind", "size", "nodes"}};
    for (const KernelTiming& kernel : kernels) {
      rows.push_back({std::to_string(rows.size() - 1), format_microseconds(kernel.median_us), kernel.kind,
                      kernel.extent, printable(kernel.label)});
    }
    return text + "\n" + format_table(rows, "rr");
  }

  GraphFlags graph_;
  double seconds_ = 1;
  std::string update_;
  bool kernels_ = false;
};

}  // namespace

std::unique_ptr<Command> bench_command() { return std::make_unique<Bench>(); }

}  // namespace gradc::cli
