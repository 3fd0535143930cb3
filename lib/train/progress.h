// How far a run has come: everything on the host that a resumed run needs.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "support/json.h"
#include "tensor/tensor.h"

namespace gradc {

// The loss, and then the other one-element outputs.
using Metrics = std::vector<std::pair<std::string, double>>;

// Means over rows, so that a short batch counts for less.
struct MetricSums {
  Metrics sums{};
  int64_t rows = 0;

  void add(const NamedTensors& outputs, int64_t batch_rows);
  Metrics means() const;
};

struct EpochRecord {
  int64_t epoch = 0;  // From 1.
  int64_t steps = 0;  // Since the run began.
  double lr = 0;      // Of its last step.
  Metrics training{};
  Metrics validation{};
};

struct BestEpoch {
  std::string monitor;
  int64_t epoch = 0;
  double value = 0;
};

struct Progress {
  std::vector<EpochRecord> history{};
  int64_t batches = 0;  // Done in the current epoch.
  MetricSums sums{};
  double loss_scale = 65536;
  int64_t batches_at_scale = 0;
  std::optional<BestEpoch> best{};

  int64_t epochs() const { return std::ssize(history); }
};

const double* find_metric(const Metrics& metrics, const std::string& name);

// {"epoch", "steps", "lr", "loss", "metrics"}, and with validation "val_loss" and "val_metrics".
Json to_json(const EpochRecord& record);
Json to_json(const Progress& progress);
Progress parse_progress(const Json& json);

}  // namespace gradc
