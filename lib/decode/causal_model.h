// Gives caches to a model that computes the logits of a whole sequence, and mixes positions only by causal attention.
#pragma once

#include <string>

#include "decode/stateful_model.h"

namespace gradc::decode {

struct CausalModel {
  Model model;
  Dims dims;  // All but `time`.
  std::string time;
  std::string tokens;
  std::string logits;
  std::string positions{};  // Empty if it has none.
  std::string hidden{};     // Empty if it is not known.
};

// A graph by the conventions of docs/decoding.md.
CausalModel as_causal_model(const Model& model, Dims dims);

// Fails, and names the node, if the result would not be that of the model on the whole sequence.
StatefulModel with_caches(const CausalModel& causal, const Lengths& lengths, const Sampling& sampling);

}  // namespace gradc::decode
