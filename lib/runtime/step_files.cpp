#include "runtime/step_files.h"

#include <algorithm>
#include <map>

#include "runtime/checkpoint_file.h"
#include "runtime/kept_files.h"
#include "runtime/saved_params.h"
#include "support/error.h"
#include "support/file_guard.h"
#include "support/text.h"
#include "tensor_io/member_names.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;

void check_outputs_differ(const Step& step) {
  std::map<fs::path, std::string_view> keys;
  for (const auto& [key, path] : {std::pair{"out", step.out}, {"save", step.save}, {"checkpoint", step.checkpoint}}) {
    if (path.empty() || is_appended_to(path)) continue;
    if (const auto [other, is_new] = keys.emplace(destination_of(path), key); !is_new)
      fail("{} and {} name the same file", other->second, key);
  }
}

std::vector<fs::path> files_written_by(const Step& step, const NamedTensors& results) {
  std::vector<fs::path> paths = {step.save, step.checkpoint};
  if (step.out.empty() || names_one_tensor_file(step.out)) {
    paths.push_back(step.out);
  } else {
    for (const auto& result : results) paths.push_back(member_path(step.out, result.first));
  }
  std::erase(paths, fs::path());
  std::ranges::transform(paths, paths.begin(), destination_of);
  return paths;
}

}  // namespace

StepFiles::StepFiles(std::shared_ptr<const Model> model, Writing writing, const NamedSpecs& supplied)
    : model_(std::move(model)), writing_(writing) {
  note_sources(supplied);
}

bool StepFiles::may_move(const Step& step) const {
  return writing_ == Writing::ToScratch && (step.writes_files() || scratch_);
}

fs::path StepFiles::in_scratch(const fs::path& path) const {
  // The name stays, since it gives the format, and a link's target may have another.
  const fs::path whole = fs::absolute(path);
  const bool has_name = whole.has_filename() && whole.filename() != "." && whole.filename() != "..";
  const fs::path place = has_name ? destination_of(whole.parent_path()) / whole.filename() : destination_of(whole);
  return scratch_.value().path() / place.relative_path();
}

Step StepFiles::located(Step step) {
  if (!may_move(step)) return step;
  if (!scratch_) scratch_.emplace("steps");
  const auto find_written = [&](fs::path& path) {
    if (std::error_code ignored; !path.empty() && fs::exists(in_scratch(path), ignored)) path = in_scratch(path);
  };
  find_written(step.resume);
  for (NamedSpecs* supplies : {&step.set, &step.rebind}) {
    for (auto& [name, given] : *supplies) {
      auto* file = std::get_if<source::File>(&given.source);
      if (file == nullptr) continue;
      std::error_code ignored;
      const fs::path copy = in_scratch(file->path);
      // A folder may be there only because another file lies below it.
      if (!fs::is_directory(copy, ignored) || fs::exists(member_path(copy, file->key.value_or(name)), ignored) ||
          !fs::exists(file->path, ignored)) {
        find_written(file->path);
      }
    }
  }
  for (fs::path* path : {&step.out, &step.save, &step.checkpoint}) {
    if (!path->empty()) *path = in_scratch(*path);
  }
  return step;
}

void StepFiles::note_sources(const NamedSpecs& supplies) {
  for (const auto& [name, given] : supplies) {
    const auto* file = std::get_if<source::File>(&given.source);
    const auto symbol = model_->symbols.find(name);
    if (file == nullptr || symbol == model_->symbols.end() || !symbol->second.is_tensor) continue;
    const bool gives_params = is_learned(model_->tensor(name)) && !file->offset && file->key.value_or(name) == name;
    (gives_params ? params_ : data_).insert(file->path);
  }
}

bool StepFiles::is_data(const fs::path& path) const {
  return std::ranges::any_of(data_, [&](const std::string& file) { return is_same_file(path, file); });
}

bool StepFiles::is_params(const fs::path& path) const {
  return holds_something(path) && !is_data(path) && is_own_params(path, *model_, {params_.begin(), params_.end()});
}

// Whether the step's checkpoint goes on from the file that it replaces.
bool StepFiles::continues(const Step& step) const {
  return checkpoints_.contains(destination_of(step.checkpoint)) || is_same_file(step.checkpoint, step.resume);
}

void StepFiles::admit(const Step& step) {
  note_sources(step.set);
  note_sources(step.rebind);
  if (!step.writes_files()) return;
  check_params_format("save", step.save);
  check_outputs_differ(step);
  check_holds_no_work("out", step.out);
  if (writing_ == Writing::Overwriting) return;
  const std::string remedy = writing_ == Writing::ToScratch || front_end_name == nullptr
                                 ? "remove that one"
                                 : fmt::format("give {}", Option::Overwrite);
  if (holds_work(step.save) && (is_checkpoint(step.save) || !is_params(step.save)))
    check_holds_no_work("save", step.save, remedy);
  if (holds_something(step.checkpoint) && !continues(step)) {
    fail("checkpoint would replace {}: {}, or {}", in_quotes(step.checkpoint.native()),
         is_checkpoint(step.checkpoint) ? "go on from it with \"resume\"" : "name another file", remedy);
  }
}

void StepFiles::write(const Step& step, const NamedTensors& results, SavedRun saved) {
  const std::vector<fs::path> destinations = files_written_by(step, results);
  // A file that steps wrote and then read back is no input of the user's.
  for (const fs::path& path : destinations) {
    if (written_.contains(path)) allow_replacing(path);
  }
  for (const fs::path& path : {step.save, step.checkpoint}) {
    if (path.empty() || written_.contains(destination_of(path))) continue;
    if (is_params(path) || (path == step.checkpoint && continues(step) && !is_data(path))) allow_replacing(path);
  }
  FileSet files;
  if (!step.out.empty()) within("out", [&] { add_tensors(files, step.out, results); });
  if (!step.save.empty())
    within("save", [&] { add_tensors(files, step.save, saved.learned, saved_metadata(*model_, saved.headings)); });
  if (!step.checkpoint.empty())
    within("checkpoint",
           [&] { add_checkpoint(files, step.checkpoint, std::move(saved), *model_, graph_fingerprints(*model_)); });
  files.commit();
  written_.insert(destinations.begin(), destinations.end());
  note_checkpoint(step.checkpoint);
}

void StepFiles::note_checkpoint(const fs::path& checkpoint) {
  if (!checkpoint.empty()) checkpoints_.insert(destination_of(checkpoint));
}

}  // namespace gradc
