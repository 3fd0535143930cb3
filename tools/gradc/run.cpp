// gradc run
#include <algorithm>

#include "diagnose/non_finite.h"
#include "graph_flags.h"
#include "kept_work.h"
#include "model/step_lines.h"
#include "output.h"
#include "report/report.h"
#include "results.h"
#include "support/error.h"
#include "support/file_guard.h"
#include "support/files.h"
#include "tensor_io/tensor_file.h"

namespace gradc::cli {
namespace {

class Run : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> own = {
        {"--steps", &steps_, "FILE", "Make a call for each JSON line; '-' answers standard input"},
        {"--out", &out_, "PATH", "Write results to a folder of .npy, a .safetensors or an .npz"},
        Flag{"--overwrite", &overwrite_, "", "Let a step replace another run's checkpoint"}.needs("--steps"),
        {"--check-finite", &check_finite_, "", "Fail at the first node to produce NaN or infinity"},
        {"--profile", &profile_, "FILE", "Write a Chrome trace of the last call's kernels"}};
    return graph_.flags() + own;
  }

  ExitStatus run() override {
    const Call call = graph_.call();
    check_output("--profile", profile_);
    // With steps, the files are numbered, and each is checked as it is written.
    if (steps_.empty() || !names_one_tensor_file(out_)) check_tensor_output("--out", out_);
    Session session = graph_.open(overwrite_ ? Writing::Overwriting : Writing::InPlace);
    if (!profile_.empty()) report::check_can_profile(session.device(), call);
    const ExitStatus status = make_calls(session, call);
    check_holds_no_work("--profile", profile_);  // A step may have put a checkpoint there.
    if (!profile_.empty()) write_file(profile_, report::profile_as_trace(session));
    return status;
  }

 private:
  ExitStatus make_calls(Session& session, const Call& call) const {
    if (steps_.empty()) {
      const CallResult result = call_once(session, {.call = call});
      show(result, session.device().info(), out_, false);
      return ExitStatus::Success;
    }
    ExitStatus worst = ExitStatus::Success;
    StepLines lines(steps_);
    for (int64_t number = 0; lines.next(); ++number) {
      try {
        serve(session, lines, call, number);
      } catch (...) {
        worst = std::max(worst, report_error(current_error(), graph_.json));
        if (std::ferror(stdout) != 0) break;
        lines.leave_loop();
      }
    }
    return worst;
  }

  CallResult call_once(Session& session, const Step& step) const {
    return check_finite_ ? diagnose::call_checking_finite(session, step) : session.call(step);
  }

  void serve(Session& session, const StepLines& lines, const Call& call, int64_t number) const {
    Step step;
    const CallResult result = within(lines.place(), [&] {
      step = parse_step(lines.json(), lines.folder(), call);
      for (const auto& given : step.set) {
        if (const auto* file = std::get_if<source::File>(&given.second.source)) forget_named_pipe(file->path);
      }
      return call_once(session, step);
    });
    if (!graph_.json) write_output(styled(Style::Dim, fmt::format("call {}", number)) + "\n");
    show(result, session.device().info(), out_.empty() ? "" : path_for_call(number), !step.out.empty());
  }

  // DIR/N, or NAME.N.safetensors beside NAME.safetensors.
  std::filesystem::path path_for_call(int64_t number) const {
    std::filesystem::path path = out_;
    if (!names_one_tensor_file(path)) return path / std::to_string(number);
    return path.replace_extension(fmt::format(".{}{}", number, path.extension().native()));
  }

  void show(const CallResult& result, const DeviceInfo& device, const std::filesystem::path& out,
            bool is_written) const {
    check_holds_no_work("--out", out);
    show_result(result, device, graph_, out, is_written);
  }

  GraphFlags graph_;
  std::string steps_;
  std::string out_;
  bool overwrite_ = false;
  bool check_finite_ = false;
  std::string profile_;
};

}  // namespace

const CommandRow kRun{"run",
                      make_command<Run>,
                      "Run a graph once, or once for each line of a steps file",
                      {"gradc run graphs/linear_regression.json --grad",
                       "gradc run model.json --input x=x.npy --dump hidden --out results",
                       R"(echo '{"set": {"x": [[1, 2, 3]]}}' | gradc run model.json --steps - --json)"}};

}  // namespace gradc::cli
