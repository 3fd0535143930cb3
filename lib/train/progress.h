// How far a run has come: everything on the host that a resumed run needs, and its form in a checkpoint.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "support/json.h"
#include "train/combiner.h"

namespace gradc::train {

// The loss, and then the other one-element outputs.
using Metrics = std::vector<std::pair<std::string, double>>;

const double* find_metric(const Metrics& metrics, const std::string& name);

struct EpochRecord {
  int64_t epoch = 0;  // From 1.
  int64_t steps = 0;  // Since the run began.
  double lr = 0;      // Of its last step.
  Metrics training{};
  Metrics validation{};
};

// {"epoch", "steps", "lr", "loss", "metrics"}, and with validation "val_loss" and "val_metrics".
Json to_json(const EpochRecord& record);
EpochRecord parse_record(const Json& json);

using History = std::vector<EpochRecord>;  // In order. A resumed run may lack some epochs.

struct PackedHistory {
  Json names;      // [{"metrics": [...], "val_metrics": [...], "count": N}], for each run of epochs with the same ones.
  Tensor numbers;  // Of f64. For each epoch: its number, its steps, its rate, and its metrics.
};

// Keeps the first and the last epoch and at most 1,024 evenly spaced ones, so that every checkpoint costs the same.
PackedHistory pack_history(const History& history);
History unpack_history(const PackedHistory& packed);

struct BestEpoch {
  std::string monitor;
  int64_t epoch = 0;
  double value = 0;
};

// The metrics of some of an epoch's rows.
struct PartialMetrics {
  Metrics values{};
  int64_t rows = 0;
};

struct Progress {
  History history{};
  int64_t batches = 0;  // Done in the current epoch.
  Totals totals{};      // Of those batches.
  // Of the batches before a resume that could not go on with their totals, since the graph now has other metrics.
  PartialMetrics earlier{};
  double loss_scale = 65536;
  int64_t batches_at_scale = 0;
  std::optional<BestEpoch> best{};

  int64_t epochs() const { return history.empty() ? 0 : history.back().epoch; }
};

// All but the history and the totals. `so_far` is read back as `earlier`.
Json to_json(const Progress& progress, const PartialMetrics& so_far);
Progress parse_progress(const Json& json);

}  // namespace gradc::train
