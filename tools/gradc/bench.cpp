// gradc bench
#include "graph_flags.h"
#include "output.h"
#include "regression/baseline.h"
#include "report/report.h"
#include "results.h"
#include "runtime/benchmark.h"
#include "runtime/made_up_inputs.h"
#include "runtime/software_device.h"
#include "support/file_guard.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

constexpr int kBaselineTries = 3;  // A busy moment slows one run, and a regression slows them all.

class Bench : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> own = {
        Flag{"--seconds", &seconds_, "S", "How long to time for (default 1)"}.between(0, 3600),
        {"--update", &update_, "JSON", "Include an optimizer's update, written as in a step"},
        {"--kernels", &kernels_, "", "Also time each kernel on the device"},
        {"--profile", &profile_, "FILE", "Write a Chrome trace of one replay's kernels"},
        {"--baseline", &baseline_, "FILE", "Fail if slower, beyond the noise, than this saved --json output"},
        Flag{"--noise", &noise_percent_, "PERCENT", "The least slowdown that --baseline fails on (default 10)"}
            .at_least(0)};
    return graph_.flags() + own;
  }

  ExitStatus run() override {
    Step step{.call = graph_.call(), .download = false};
    if (!update_.empty()) step.update = within("--update", [&] { return optim::parse_update(parse_json(update_)); });
    check_output("--profile", profile_);
    Session session = graph_.open();
    make_up_inputs(session, step, show_note);
    const DeviceInfo& device = session.device().info();
    dims_ = session.dims();
    if (!profile_.empty()) report::check_can_profile(session.device(), step.call);
    const Timing timing =
        baseline_.empty() ? time_calls(session, step, seconds_) : time_against_baseline(session, step);
    const std::vector<KernelTiming> kernels =
        kernels_ || graph_.json ? time_kernels(session) : std::vector<KernelTiming>{};
    write_output(graph_.json ? as_json(device, timing, kernels).dump() + "\n" : as_text(device, timing, kernels));
    if (!profile_.empty()) write_file(profile_, report::profile_as_trace(session));
    return slowdown_ && slowdown_->is_real() ? ExitStatus::Mismatch : ExitStatus::Success;
  }

 private:
  // What is computed, as against how, which a baseline may be there to judge.
  Json work() const {
    Json json = Json::Object{{"--grad", graph_.grad}, {"--training", graph_.training}, {"--update", !update_.empty()}};
    for (const auto& [name, size] : dims_) json.set("--dim " + name, size);
    return json;
  }

  Timing time_against_baseline(Session& session, const Step& step) {
    const Timing baseline = regression::read_baseline(baseline_, session.device().info(), work());
    Timing best = time_calls(session, step, seconds_);
    for (int tries = 1;; ++tries) {
      slowdown_ = regression::measure_slowdown(best, baseline, noise_percent_ / 100);
      if (!slowdown_->is_real() || tries == kBaselineTries) return best;
      Timing again = time_calls(session, step, seconds_);
      again.compile_ms = best.compile_ms;
      if (again.median_us < best.median_us) best = again;
    }
  }

  Json as_json(const DeviceInfo& device, const Timing& timing, const std::vector<KernelTiming>& kernels) const {
    Json json = Json::Object{{"device", device.id},
                             {"median_us", timing.median_us},
                             {"min_us", timing.min_us},
                             {"p10_us", timing.p10_us},
                             {"p90_us", timing.p90_us},
                             {"calls", timing.calls},
                             {"compile_ms", timing.compile_ms},
                             {"stats", stats_json(timing.stats)},
                             {"kernels", kernels_json(kernels)}};
    json.set("work", work());
    mark_software(json, device);
    if (slowdown_) {
      json.set("baseline", Json::Object{{"median_us", slowdown_->baseline_us},
                                        {"change", slowdown_->change},
                                        {"noise", slowdown_->noise},
                                        {"slower", slowdown_->is_real()}});
    }
    return json;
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
    text += software_line(device);
    if (slowdown_) {
      text += fmt::format("\n{}: {:+.1f}% against the baseline's {}, with noise of {:.1f}%\n",
                          slowdown_->is_real() ? styled(Style::Red, "slower") : styled(Style::Green, "no slowdown"),
                          100 * slowdown_->change, format_microseconds(slowdown_->baseline_us), 100 * slowdown_->noise);
    }
    if (graph_.stats) text += "\n" + format_stats(timing.stats);
    return kernels.empty() ? text : text + "\n" + format_kernels(kernels);
  }

  GraphFlags graph_;
  double seconds_ = 1;
  std::string update_;
  bool kernels_ = false;
  std::string profile_;
  std::string baseline_;
  double noise_percent_ = 10;
  Dims dims_;
  std::optional<regression::Slowdown> slowdown_;
};

}  // namespace

const CommandRow kBench{"bench",
                        make_command<Bench>,
                        "Time replays, with inputs resident and results left on the device",
                        {"gradc bench graphs/workloads/both/mlp_grad.json --grad",
                         R"(gradc bench model.json --update '{"optimizer": "sgd", "lr": 0.1}' --kernels)",
                         "gradc bench model.json --json > before.json; gradc bench model.json --baseline before.json"}};

}  // namespace gradc::cli
