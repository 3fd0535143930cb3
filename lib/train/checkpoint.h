// What training adds to a checkpoint, and what it checks as it resumes from one.
#pragma once

#include <filesystem>

#include "runtime/graph_fingerprint.h"
#include "runtime/session.h"
#include "train/dataset.h"
#include "train/progress.h"

namespace gradc::train {

constexpr const char* kRowsKey = "training_rows";

// What a run was asked to do.
struct RunIdentity {
  GraphFingerprints graph;
  Json::Object layout;   // A position in the data means nothing if one of these changes.
  Json::Object tuning;   // These may change on purpose, which gets a note.
  Json::Object options;  // These may change freely.
  Json::Object data{};   // The fingerprint of each input's training data.
  Json::Object validation{};
  Headings headings{};
  std::vector<Intermediate> taps{};  // Those of Progress::totals.
};

struct Checkpoint {
  Progress progress;
  NamedTensors best;  // The params and state of progress.best.
};

// The params and state, as they are now.
NamedTensors learned_tensors(Session& session);

void write_checkpoint(const std::filesystem::path& path, const RunIdentity& run, const Checkpoint& checkpoint,
                      const PartialMetrics& so_far, Session& session);

// The layout, tuning and options of the run that wrote it, in one object.
Json saved_settings(const std::filesystem::path& path);
// Puts the file's tensors into `variables`. Fails if it is of another graph, layout or data.
Checkpoint resume_from(const std::filesystem::path& path, const RunIdentity& run, Session& session, const Note& note);

}  // namespace gradc::train
