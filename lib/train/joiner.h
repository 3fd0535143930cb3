// Builds the outputs for all rows from those of the batches, taken in order.
#pragma once

#include <string>
#include <vector>

#include "runtime/call.h"
#include "train/combiner.h"

namespace gradc::train {

class Joiner {
 public:
  explicit Joiner(const std::vector<std::string>& names);  // For a single batch.
  // `flow` has these outputs. Fails on one that batches cannot give.
  Joiner(const std::vector<std::string>& names, const rows::RowFlow& flow, int64_t all_rows);

  // What each batch must compute.
  std::vector<std::string> direct_outputs() const;
  std::vector<Intermediate> taps() const { return combiner_.taps(); }

  void add_batch(const CallResult& batch, int64_t rows);
  NamedTensors results() const;

 private:
  struct Output {
    enum class Rule : uint8_t { Same, Joined, Combined };

    std::string name;
    Rule rule = Rule::Same;
    Tensor value{};
    // A joined value is [runs, rows, row_bytes], whatever its shape.
    int64_t runs = 0;
    int64_t row_bytes = 0;
  };

  void choose_rule(Output& output, const rows::RowFlow& flow, NodeId id);
  void copy_rows(Output& output, const Tensor& part, int64_t rows) const;

  std::vector<Output> outputs_;
  int64_t all_rows_ = 0;
  Combiner combiner_;
  Totals totals_;
};

}  // namespace gradc::train
