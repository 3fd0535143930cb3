// The next value of state, in two parts, so that batches which each change it can still run at the same time.
//
//   next_mean = 0.9 * mean + 0.1 * batch_mean
//
// Here `0.1 * batch_mean` is a term: it needs the batch, and no state. The rest is the fold, which needs no batch.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graph/value.h"

namespace gradc {

// Names the hidden variable from which a fold reads a term.
std::string state_term_name(size_t index, const Shape& shape);

class StateTerms {
 public:
  // The commits are those of state. The program outlives this object.
  explicit StateTerms(const Program& program);

  bool changes_state() const { return changes_state_; }
  // A state that cannot be parted so, if there is one: an output reads it, or its fold is more than elementwise work,
  // whose bits might depend on the kernel that it is in.
  const std::optional<std::string>& obstacle() const { return obstacle_; }
  const std::vector<NodeId>& terms() const { return terms_; }

  // Adds the fold to the program's graph, over `term_at(index)`, and returns the commits that take it.
  std::vector<Commit> build_fold(Graph& graph, const std::function<Value(size_t index)>& term_at) const;

 private:
  const Program& program_;
  bool changes_state_ = false;
  std::optional<std::string> obstacle_;
  std::vector<NodeId> terms_;
  std::vector<NodeId> fold_;  // Each after its arguments.
};

}  // namespace gradc
