// Runs a data set through a graph in batches, in evaluation mode, and joins the outputs in order.
#pragma once

#include <functional>
#include <optional>

#include "train/dataset.h"

namespace gradc {

struct PredictOptions {
  std::optional<int64_t> batch_size{};
  // With no `outputs` of its own, it leaves out those of the graph that need data which is not given.
  Call call{};
  std::function<void(int64_t rows_done, int64_t rows)> after_batch;
  Note note;
};

// An output with an axis as long as the batch is joined along it. Any other is the mean over batches, weighted by rows.
CallResult predict(const Model& model, const std::shared_ptr<DevicePool>& devices, const SessionOptions& session,
                   const PredictOptions& options);

}  // namespace gradc
