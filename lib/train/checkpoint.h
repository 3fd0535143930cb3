// A checkpoint is one safetensors file. Params and state have their own names, so it serves as --params too. The
// optimizer's tensors, the random counter and the history follow under a prefix, and the rest is metadata.
#pragma once

#include <filesystem>

#include "runtime/session.h"
#include "train/dataset.h"
#include "train/progress.h"

namespace gradc {

// What a run was asked to do. The keys are as a message should name them.
struct RunIdentity {
  std::string graph;     // From graph_fingerprint.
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

// Of what decides the training: the loss, the state, and what they are computed from.
std::string graph_fingerprint(const Model& model);

// The params and state, as they are now.
NamedTensors learned_tensors(Session& session);

void write_checkpoint(const std::filesystem::path& path, const RunIdentity& run, const Checkpoint& checkpoint,
                      const PartialMetrics& so_far, Session& session);

bool is_checkpoint(const std::filesystem::path& path);
// The layout, tuning and options of the run that wrote it, in one object.
Json saved_settings(const std::filesystem::path& path);
// Puts the file's tensors into `variables`. Fails if it is of another graph, layout or data.
Checkpoint resume_from(const std::filesystem::path& path, const RunIdentity& run, Session& session, const Note& note);

}  // namespace gradc
