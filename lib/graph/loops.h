// Building loops, and finding out what lies in them. See prim::Loop.
//
//   LoopBuilder loop(graph, {.steps = x.dim(0)});
//   const Value total = loop.carry(zeros);
//   loop.set_next(total, total + loop.element(x));
//   loop.finish();
//   return loop.last(total);
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/value.h"

namespace gradc {

constexpr int64_t kMostPasses = INT32_MAX;

struct LoopOptions {
  int64_t steps = 1;
  Value count{};  // An i32 scalar, for a loop that may make fewer passes.
  bool counts_down = false;
};

// A loop that is begun while another is open is inside that one.
class LoopBuilder {
 public:
  LoopBuilder(Graph& graph, const LoopOptions& options);
  LoopBuilder(const LoopBuilder&) = delete;

  const prim::Loop& settings() const { return *loop_.node().as<prim::Loop>(); }
  Value header() const { return loop_; }
  LoopBuilder* outer() const { return outer_; }

  // For the body.
  Value carry(Value first);
  Value element(Value sequence, bool reversed = false);
  Value capture(Value x);  // A node of its own, which keeps the work on `x` out of any pass that is not made.
  Value pass();            // An i32 scalar, from 0.
  void set_next(Value carried, Value next);
  void finish(Value go_on = {});

  // For afterwards.
  Value passes() const { return end_; }  // Of a counted loop.
  Value last(Value carried) const;
  Value stack(Value x, bool reversed = false) const;

 private:
  LoopBuilder* outer_;
  std::optional<Scoped<LoopBuilder*>> open_;
  Value loop_;
  Value end_;
  Value pass_;
  std::vector<Value> pairs_;
};

Value stack_of(Value x, Value end, bool reversed);

// The value of `x`, computed outside the loops that are open. Empty if it may differ from pass to pass.
Value outside_open_loops(Value x);

struct CarriedPair {
  NodeId carried;
  NodeId next;
};
std::vector<CarriedPair> carried_by(const Node& end);
inline const prim::Loop& loop_ended_by(const Graph& graph, const Node& end) {
  return *graph[end.args[0]].as<prim::Loop>();
}

// For each node, whether one of `results` depends on it, in this pass or a later one.
std::vector<bool> ancestors_through_loops(const Graph& graph, std::vector<NodeId> results, const ArgsOf& args_of);

// The loop that each node is directly in, or kNoNode. A Loop node is in itself, and its LoopEnd is outside it.
class LoopScopes {
 public:
  explicit LoopScopes(const Graph& graph);

  NodeId of(NodeId id) const { return scopes_[id]; }
  NodeId around(NodeId loop) const { return around_[loop]; }
  // Of the loops from `inner` outwards, the one that is directly in `scope`. Or kNoNode, if `inner` is not within it.
  NodeId child_of(NodeId scope, NodeId inner) const;

 private:
  std::vector<NodeId> scopes_;
  std::vector<NodeId> around_;
};

// The number of the pass that each open loop is in, the outermost first. Branches have none.
using Passes = std::vector<int64_t>;
void add_pass(Passes& passes, const prim::Loop& loop, int64_t made, int64_t count);
std::string describe_passes(const Passes& passes);  // " in pass 5 of pass 2", or nothing.

}  // namespace gradc
