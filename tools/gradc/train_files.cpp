#include "train_files.h"

#include <algorithm>

#include "runtime/checkpoint_file.h"
#include "runtime/kept_files.h"
#include "support/file_guard.h"
#include "support/text.h"

namespace gradc::cli {

std::vector<Flag> TrainFiles::flags() {
  return {
      {"--save", &save, "FILE", "Write the params and state to a .safetensors or .npz file"},
      {"--checkpoint", &checkpoint, "FILE", "Write all that a run needs to go on, after each epoch and at Ctrl-C"},
      {"--resume", &resume, "FILE", "Go on from a checkpoint, with its settings but for those given again"},
      Flag{"--auto-resume", &auto_resume, "", "Resume from --checkpoint's file if there is one"}
          .needs("--checkpoint")
          .excludes("--resume")
          .excludes("--overwrite"),
      {"--overwrite", &overwrite, "", "Let a new run replace a checkpoint"},
      {"--plot", &plot, "FILE.svg", "Draw the curves of the loss and the metrics"},
  };
}

void TrainFiles::find_checkpoint() {
  if (auto_resume && holds_something(checkpoint)) resume = checkpoint;
}

void TrainFiles::check_inputs_are_kept(const Model& model, const std::vector<std::string>& params,
                                       const std::vector<std::string>& data) const {
  check_params_format("--save", save);
  std::ranges::for_each(data, protect_input);
  for (const std::string& path : {checkpoint, save}) {
    const bool is_data = std::ranges::any_of(data, [&](const std::string& file) { return is_same_file(path, file); });
    const bool goes_on = is_same_file(path, resume) ? path == checkpoint : is_own_params(path, model, params);
    if (goes_on && !is_data) allow_replacing(path);
  }
  check_output("--checkpoint", checkpoint);
  check_output("--save", save);
  check_output("--plot", plot);
}

void TrainFiles::check_work_is_kept(const Model& model, const std::vector<std::string>& params) const {
  if (overwrite) return;
  if (holds_something(checkpoint) && !is_same_file(checkpoint, resume)) {
    fail("--checkpoint would replace {}: {}start anew with --overwrite", in_quotes(checkpoint),
         is_checkpoint(checkpoint) ? "go on from it with --resume or --auto-resume, or " : "name another file, or ");
  }
  for (const auto& [flag, path] : {std::pair{"--save", save}, {"--plot", plot}}) {
    const bool goes_on = path == save && holds_work(path) && !is_checkpoint(path) && is_own_params(path, model, params);
    if (!goes_on) check_holds_no_work(flag, path, "give --overwrite");
  }
}

std::string TrainFiles::save_path(bool is_finished) const {
  if (is_finished || !holds_something(save)) return save;
  if (!checkpoint.empty()) return "";
  const std::filesystem::path path = save;
  for (int number = 1;; ++number) {
    const std::string mark = number == 1 ? ".interrupted" : fmt::format(".interrupted-{}", number);
    const auto beside = path.parent_path() / (path.stem().native() + mark + path.extension().native());
    if (std::error_code ignored; !std::filesystem::exists(beside, ignored)) return beside;
  }
}

}  // namespace gradc::cli
