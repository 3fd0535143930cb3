// A session's values as a checkpoint, and back.
#pragma once

#include <memory>
#include <set>
#include <string>

#include "runtime/checkpoint_file.h"
#include "runtime/variables.h"

namespace gradc {

// What a session's checkpoints hold beside its values.
struct Lineage {
  // The losses that steps have chosen and the values that they have fed, which the graph's own fingerprint may lack.
  std::set<std::string> roots{};
  // The record and the members of the checkpoint that was resumed, so that training's progress outlives the steps.
  std::shared_ptr<const SavedRun> resumed = std::make_shared<const SavedRun>();

  void note(const Step& step);
};

// The params and state. Fails on a param that an update has left not finite, which is not worth a good file's place.
NamedTensors learned_values(const Model& model, Variables& variables);
SavedRun checkpoint_of(const Model& model, uint64_t seed, Variables& variables, const Lineage& lineage);

// Fails on a file of another graph or seed. Its values are copies, which outlast any change to the file.
SavedRun read_step_checkpoint(const std::filesystem::path& path, const Model& model, uint64_t seed, const Dims& fixed);
NamedSpecs supplies_in(const SavedRun& saved);  // Its params, state and fed inputs.
// Returns whether recordings still hold.
bool resume_steps(const SavedRun& saved, Variables& variables, Lineage& lineage);

}  // namespace gradc
