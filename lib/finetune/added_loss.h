// A loss for a model that came without one, as exported models do.
#pragma once

#include <string>

#include "runtime/session.h"

namespace gradc::finetune {

// `choice` is "OP:OUTPUT", or "OP" for a model with one output. The loss compares that value with the input `labels`,
// which is added if there is none, and takes the place of any loss that the model has. It becomes an output too.
// `options` gives the dimensions, and the params that bind others.
void add_loss(Model& model, const std::string& choice, const SessionOptions& options);

}  // namespace gradc::finetune
