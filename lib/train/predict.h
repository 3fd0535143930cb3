// Runs a data set through a graph in batches, in evaluation mode, and joins the outputs in order.
#pragma once

#include <functional>
#include <optional>

#include "train/dataset.h"

namespace gradc::train {

struct PredictOptions {
  std::optional<int64_t> batch_size{};
  // With no `outputs` of its own, it leaves out those of the graph that need data which is not given.
  Call call{};
  std::function<void(int64_t rows_done, int64_t rows)> after_batch;
  Note note;
  bool allows_random_params = false;
  std::function<void(const std::vector<std::string>& outputs)> before_batches{};  // And before any data is read.
  // Hears which outputs have the rows as their first axis, before the first batch.
  std::function<void(const std::vector<std::string>& outputs)> with_rows{};
};

// The results are those of one batch of all rows. An output that batches cannot give is refused by name.
CallResult predict(const Model& model, const std::shared_ptr<DevicePool>& devices, const SessionOptions& session,
                   const PredictOptions& options);

}  // namespace gradc::train
