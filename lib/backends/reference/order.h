// The order in which to evaluate some nodes of a graph, with each loop's body apart, and when each value may be
// dropped.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "graph/loops.h"

namespace gradc::reference {

// The nodes that are directly in one loop, or in none.
struct Region {
  std::vector<NodeId> nodes;  // In rising order. An inner loop stands as its LoopEnd.
  std::vector<CarriedPair> carried;
  std::vector<NodeId> exits;
};

class EvaluationOrder {
 public:
  // `is_given` is asked once of each node that is reached, and nothing behind a given node is.
  EvaluationOrder(const Graph& graph, const std::vector<NodeId>& wanted, const std::function<bool(NodeId)>& is_given);

  // Of a Loop node, or of kNoNode.
  const Region& region(NodeId loop) const { return regions_.at(loop); }
  // What evaluating a node takes. For a LoopEnd that is nothing, since the loop's own evaluation reads its arguments.
  std::span<const NodeId> args_of(NodeId id) const;
  // The values that nothing reads after this entry of a Region.
  const std::vector<NodeId>& dropped_after(NodeId id) const { return entries_.at(id).dropped; }

 private:
  struct Entry {
    bool is_given = false;
    NodeId scope = kNoNode;
    NodeId around = kNoNode;  // These two are of a Loop node.
    NodeId end = kNoNode;
    NodeId last_reader = kNoNode;
    std::vector<NodeId> dropped{};
  };

  std::vector<NodeId> reach(std::vector<NodeId> pending, const std::function<bool(NodeId)>& is_given);
  void place(NodeId id);
  void note_read(NodeId value, NodeId reader, NodeId scope);

  const Graph& graph_;
  std::unordered_map<NodeId, Entry> entries_;
  std::unordered_map<NodeId, Region> regions_ = {{kNoNode, {}}};
};

}  // namespace gradc::reference
