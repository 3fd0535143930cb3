// The metrics of each epoch, and their form in a checkpoint.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "support/json.h"
#include "tensor/tensor.h"

namespace gradc::train {

// The loss, and then the other one-element outputs.
using Metrics = std::vector<std::pair<std::string, double>>;

const double* find_metric(const Metrics& metrics, const std::string& name);
Json::Object to_json(const Metrics& metrics);
Metrics parse_metrics(const Json& json);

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

int64_t parse_count(const Json& json, std::string_view key);

}  // namespace gradc::train
