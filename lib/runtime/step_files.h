// The files that one session's steps write: where they go, and what they may replace.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "runtime/call.h"
#include "support/temporary_folder.h"

namespace gradc {

struct SavedRun;

class StepFiles {
 public:
  StepFiles(std::shared_ptr<const Model> model, Writing writing, const NamedSpecs& supplied);

  bool may_move(const Step& step) const;  // Whether `located` may differ.
  // With the paths of the scratch folder, for what it writes and for what it reads of earlier steps' files.
  Step located(Step step);

  // Before the call: fails on a file that the step may not replace.
  void admit(const Step& step);
  // All of them appear, or none. `saved` need only hold what the step asks for.
  void write(const Step& step, const NamedTensors& results, SavedRun saved);
  void note_checkpoint(const std::filesystem::path& checkpoint);

 private:
  void note_sources(const NamedSpecs& supplies);
  void note_input(const std::filesystem::path& path);
  void note_inputs_of_model();
  std::filesystem::path in_scratch(const std::filesystem::path& path) const;
  bool is_data(const std::filesystem::path& path) const;
  bool is_params(const std::filesystem::path& path) const;
  bool continues(const Step& step) const;
  bool goes_on_from(const Step& step, const std::filesystem::path& path) const;

  std::shared_ptr<const Model> model_;
  Writing writing_;
  std::optional<TemporaryFolder> scratch_;  // Empty until a step needs it.
  std::set<std::string> params_;            // The files that have given params or state under their own names.
  std::set<std::string> data_;              // Those that have given anything else.
  // Destinations.
  std::set<std::filesystem::path> inputs_;  // A program that embeds gradc has no FileGuard to know them.
  std::set<std::filesystem::path> written_;
  std::set<std::filesystem::path> checkpoints_;  // Written or resumed from.
};

}  // namespace gradc
