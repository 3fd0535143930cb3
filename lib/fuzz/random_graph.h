// Seeded random graphs over every op, dtype and kind of view. Run each with its own seed.
#pragma once

#include <optional>
#include <string>

#include "model/model.h"

namespace gradc::fuzz {

struct RandomGraphOptions {
  int64_t ops = 12;              // At most. Views and the loss add further nodes.
  int64_t largest = 6000;        // Elements in any value.
  std::optional<DType> dtype{};  // Of the first tensor; by default mostly f32.
  std::string only_op{};
};

// It has outputs and a sequence of steps, and a loss unless no output is a float.
Case random_graph(uint64_t seed, const RandomGraphOptions& options);

}  // namespace gradc::fuzz
