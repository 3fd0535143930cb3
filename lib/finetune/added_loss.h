// A loss for a model that came without one, as exported models do.
#pragma once

#include <optional>
#include <string>

#include "runtime/session.h"

namespace gradc::finetune {

struct AddedLoss {
  enum class Kind : uint8_t { CrossEntropy, Mse, Huber, BceWithLogits, NextToken };
  Kind kind = Kind::CrossEntropy;
  std::optional<std::string> output{};  // A model with one output needs none.
};

AddedLoss parse_added_loss(const std::string& text);  // "OP:OUTPUT" or "OP"

// The loss compares its value with the input `labels`, which is added if there is none, and takes the place of any loss
// that the model has. It becomes an output too. `options` gives the dimensions, and the params that bind others.
void add_loss(Model& model, const AddedLoss& loss, const SessionOptions& options);

}  // namespace gradc::finetune
