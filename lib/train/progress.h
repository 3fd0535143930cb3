// How far a run has come: everything on the host that a resumed run needs.
#pragma once

#include <optional>
#include <string>

#include "train/combiner.h"
#include "train/history.h"

namespace gradc::train {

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
