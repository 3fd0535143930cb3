// Which of a graph's inputs are cut into batches: those whose first axis is the batch dimension. That is "batch" if an
// input starts with it, and otherwise the first axis of the first input that is given a file.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/session.h"

namespace gradc::train {

struct Batching {
  Model model;  // A batch axis that was a number is now a dimension.
  std::string dimension;
  std::optional<int64_t> own_size{};  // From --dim, or else from the graph.
  bool was_number = false;
  NamedSpecs given{};      // For the inputs that are cut.
  SessionOptions session;  // With the other supplies.

  bool cuts(const TensorDecl& declared) const;
};

// Null where there is none of that name.
const TensorSpec* find_supply(const NamedSpecs& supplies, const std::string& name);

Batching find_batching(const Model& model, SessionOptions options);

// The loss, then the next value of each state.
std::vector<std::string> training_roots(const Model& model);

}  // namespace gradc::train
