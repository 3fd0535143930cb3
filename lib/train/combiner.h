// Gives values that reduce the rows as one batch of all rows would. Each batch reports the reductions themselves, such
// as the sum and the count inside a mean. The arithmetic that follows them is done once, on their totals.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/reference/array.h"
#include "graph/value.h"
#include "rows/row_flow.h"
#include "runtime/intermediate.h"

namespace gradc::train {

// Over the batches so far.
struct Totals {
  std::vector<Tensor> parts{};  // Of f64 or i64, one for each tap.
  int64_t rows = 0;
};

class Combiner {
 public:
  // Adds a value of the flow's graph that is not per row. It fails if that cannot be combined.
  void add(const rows::RowFlow& flow, NodeId value);
  // Adds a named one-element value as its mean over the batches, weighted by rows.
  void add_mean(const std::string& name, DType dtype);

  std::vector<Intermediate> taps() const { return taps_of(all_parts_); }  // What each batch must report.
  bool fits(const Totals& totals) const;
  void add_batch(Totals& totals, const std::vector<Tensor>& tapped, int64_t rows) const {
    fold(all_parts_, totals, tapped, rows);
  }
  // In the order in which they were added.
  std::vector<reference::Array> values(const Totals& totals) const { return evaluate(values_, all_parts_, totals); }

  // The first value's gradient over several batches is the sum, over them, of the gradient of Σ slope * tap.
  // Fails on an extreme or a product over the rows, whose gradient is no such sum.
  void differentiate();
  std::vector<Intermediate> objective() const { return taps_of(objective_parts_); }
  // What the slopes depend on, such as a count of labels. Their totals are in this order.
  std::vector<Intermediate> slope_taps() const { return taps_of(slope_parts_); }
  void add_slope_batch(Totals& totals, const std::vector<Tensor>& tapped, int64_t rows) const {
    fold(slope_parts_, totals, tapped, rows);
  }
  bool counts_nothing(const Totals& slope_totals) const;
  // For a batch of `rows`, one for each of `objective`. A mean of nothing has the slope 0.
  std::vector<Tensor> slopes(const Totals& slope_totals, int64_t rows) const;

 private:
  struct Part {
    Intermediate tap;
    NodeId node;
    std::optional<Function> reduction;  // With none, it is averaged.
    bool has_gradient;
  };
  // A constant that is `base + per_row * rows`.
  struct Count {
    NodeId node;
    std::vector<double> base;
    std::vector<double> per_row;
  };

  NodeId add_leaf(const Node& like);
  NodeId add_part(Intermediate tap, const Node& like, std::optional<Function> reduction, bool has_gradient);
  NodeId add_count(const rows::RowFlow& flow, NodeId id);
  std::optional<NodeId> as_leaf(const rows::RowFlow& flow, NodeId id, bool is_divisor);
  void fold(const std::vector<size_t>& parts, Totals& totals, const std::vector<Tensor>& tapped, int64_t rows) const;
  std::vector<Intermediate> taps_of(const std::vector<size_t>& parts) const;
  std::vector<reference::Array> evaluate(const std::vector<NodeId>& wanted, const std::vector<size_t>& parts,
                                         const Totals& totals) const;

  Graph graph_;  // Its inputs are the parts and the counts.
  std::map<NodeId, NodeId> copies_;
  std::vector<Part> parts_;
  std::vector<Count> counts_;
  std::vector<NodeId> values_;
  // Positions in `parts_`.
  std::vector<size_t> all_parts_;
  std::vector<size_t> slope_parts_;
  std::vector<size_t> objective_parts_;
  std::vector<NodeId> slopes_;  // One for each of the objective's.
};

}  // namespace gradc::train
