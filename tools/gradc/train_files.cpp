#include "train_files.h"

#include <algorithm>

#include "kept_work.h"
#include "runtime/saved_params.h"
#include "support/file_guard.h"
#include "support/file_set.h"
#include "support/text.h"
#include "train/checkpoint.h"

namespace gradc::cli {
namespace {

bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  std::error_code ignored;
  return std::filesystem::equivalent(a, b, ignored);
}

bool holds_something(const std::filesystem::path& path) {
  std::error_code ignored;
  return !path.empty() && std::filesystem::is_regular_file(path, ignored) && !is_appended_to(path) &&
         std::filesystem::file_size(path, ignored) > 0;
}

// Whether the run starts from this file's params, and will write each of its members anew.
bool is_own_params(const std::string& path, const Model& model, const std::vector<std::string>& params) {
  bool is_read = std::ranges::any_of(params, [&](const std::string& given) { return is_same_file(path, given); });
  for (const TensorDecl& tensor : model.tensors) {
    const auto* file = std::get_if<source::File>(&tensor.source);
    if (file == nullptr || !is_same_file(path, file->path)) continue;
    if (!is_learned(tensor) || file->offset || file->key.value_or(tensor.name) != tensor.name) return false;
    is_read = true;
  }
  if (!is_read || !holds_something(path)) return false;
  // What else a checkpoint holds is --overwrite's to give up.
  return train::is_checkpoint(path) || std::ranges::all_of(TensorFile(path).names(), [&](const std::string& name) {
           return model.symbols.contains(name) && model.symbol(name).is_tensor && is_learned(model.tensor(name));
         });
}

}  // namespace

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
  if (!save.empty() && !save.ends_with(".safetensors") && !save.ends_with(".npz")) {
    fail("--save takes a .safetensors or .npz file, not {}", in_quotes(save));
  }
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
         train::is_checkpoint(checkpoint) ? "go on from it with --resume or --auto-resume, or "
                                          : "name another file, or ");
  }
  for (const auto& [flag, path] : {std::pair{"--save", save}, {"--plot", plot}}) {
    const bool goes_on =
        path == save && holds_work(path) && !train::is_checkpoint(path) && is_own_params(path, model, params);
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
