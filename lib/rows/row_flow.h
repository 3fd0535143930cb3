// How each primitive of a call depends on the rows of its batch.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "rows/probes.h"

namespace gradc::rows {

struct RowUse {
  // A value that is computed from others has at least the greatest of their kinds, unless it reduces the rows.
  enum class Kind : uint8_t {
    None,      // The same for every batch.
    Count,     // Depends on the number of rows alone.
    Reduced,   // A sum, product or extreme over the rows.
    Combined,  // Computed from such values.
    PerRow,    // Each element belongs to one row.
    Mixed,     // Anything else, which only a single batch can compute.
  };

  Kind kind = Kind::None;
  // Element i belongs to row i / step % rows. With 0, every row has the same values.
  int64_t step = 0;
  // The node that made it Mixed, or from which a PerRow value depends on the row's place in the batch.
  NodeId cause = kNoNode;
  bool reads_slots = false;
  // In a graph for one size of batch the rows' positions are a constant. This is integer arithmetic on such a one.
  bool may_hold_positions = false;
  bool has_gradient = false;  // For some param.

  bool is_placed() const { return kind == Kind::PerRow && cause != kNoNode; }
};

class RowFlow {
 public:
  enum class SlotRows : uint8_t { Data, Repeated, Other };  // Repeated is one number that fills any shape.

  // `slots` is by Program::slots. `written_rows` is the batch size where the graph has it as a number, and else 0.
  RowFlow(Probes probes, std::vector<SlotRows> slots, int64_t written_rows);

  const Probes& probes() const { return probes_; }
  const Graph& graph() const { return probes_.graph(); }
  int64_t rows() const { return probes_.rows(); }
  NodeId output(size_t index) const { return probes_.program().outputs[index]; }
  const RowUse& operator[](NodeId id) const { return uses_[id]; }

  // An axis, and the rows' step within it.
  struct RowAxis {
    size_t axis;
    int64_t step;
    bool operator==(const RowAxis&) const = default;
  };
  // Of a PerRow value, unless a reshape has spread its rows over several axes.
  std::optional<RowAxis> row_axis(NodeId id) const;
  int64_t step_of(NodeId id) const;

  // Fails on a value that no rule combines from batches, and names the node in the way.
  void check_combines(NodeId id) const;

 private:
  RowUse classify(NodeId id) const;
  // Adds to `carried` what their next values show. If that is anything new, the body must be classified again.
  bool carries_more(const Node& end, std::unordered_map<NodeId, RowUse>& carried) const;
  RowUse of_loop_end(NodeId id) const;
  RowUse without_rows(NodeId id, RowUse::Kind kind) const;
  RowUse with_rows(NodeId id) const;
  std::optional<RowAxis> passed_on(NodeId id, size_t argument, RowAxis from) const;
  bool indexes_own_row(NodeId index, int64_t index_step, int64_t step) const;
  bool may_hold_positions(const Node& node) const;
  bool scales_by_written_rows(NodeId id) const;

  Probes probes_;
  std::vector<SlotRows> slots_;
  int64_t written_rows_;
  std::vector<RowUse> uses_;
};

// The rows' step in node `id`, if it ends a scatter that writes the same places in each row, from that row's updates.
// `flow` need only know the nodes before it.
std::optional<int64_t> step_of_overwrite(const RowFlow& flow, NodeId id);

}  // namespace gradc::rows
