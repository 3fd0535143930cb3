// One call, built at several batch sizes. What differs among them follows the batch, and what does not is the graph's
// own.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace gradc::rows {

// A node id is one of the first probe's.
class Probes {
 public:
  // The smallest size comes first. A graph that takes only one size has only one.
  void add(int64_t rows, Program program);

  size_t size() const { return probes_.size(); }
  int64_t rows(size_t probe = 0) const { return probes_[probe].rows; }
  const Program& program() const { return probes_[0].program; }
  const Graph& graph() const { return program().graph; }

  bool is_in_all(NodeId id) const;
  // The rest are for such a node.
  const Node& counterpart(NodeId id, size_t probe) const {
    return probes_[probe].program.graph[probes_[probe].ids[id]];
  }
  bool changes_shape(NodeId id) const;
  bool changes_values(NodeId id) const;        // Whether the primitive itself does: a number, or a view's offsets.
  bool computes_same_values(NodeId id) const;  // Of a node that reads no slot.
  // The only axis that changes, if it does so in proportion to the rows.
  std::optional<size_t> growing_axis(NodeId id) const;

 private:
  struct Probe {
    int64_t rows;
    Program program;
    std::vector<NodeId> ids{};  // For each node of the first probe, or kNoNode.
  };

  template <class Test>
  bool any_other(NodeId id, const Test& test) const;

  std::vector<Probe> probes_;
};

}  // namespace gradc::rows
