// The file of a checkpoint, which training and steps both write and resume from. docs/training.md states the format.
#pragma once

#include <filesystem>

#include "model/table_file.h"
#include "runtime/graph_fingerprint.h"
#include "support/file_set.h"
#include "tensor_io/format.h"

namespace gradc {

struct SavedRun {
  Json record = Json::Object{};  // Its settings, its fingerprints and, if it was training, its progress.
  NamedTensors learned{};        // Params and state.
  NamedTensors fed{};            // Inputs that a call has written.
  NamedTensors hidden{};
  NamedTensors others{};  // Training's own, under their full names.
  Headings headings{};
};

// Puts the version and the graph's fingerprint in the record.
void add_checkpoint(FileSet& files, const std::filesystem::path& path, SavedRun run, const Model& model,
                    const GraphFingerprints& graph);
// Fails if the file is from another graph. A dimension that is not in `fixed` may have any size.
SavedRun read_checkpoint(const std::filesystem::path& path, const Model& model, const Dims& fixed,
                         const GraphFingerprints& graph);
Json read_checkpoint_record(const std::filesystem::path& path);
bool is_checkpoint(const std::filesystem::path& path);

[[noreturn]] void fail_other_nodes(const Model& model);

}  // namespace gradc
