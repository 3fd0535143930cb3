// Choosing the next token from a row of logits, as nodes of the model.
#pragma once

#include <cstdint>
#include <string>

#include "model/model_editor.h"

namespace gradc::decode {

// Applied in this order. The defaults take the largest logit, and the first of equals.
struct Sampling {
  double temperature = 0;  // Divides the logits. At 0 nothing is drawn.
  int64_t top_k = 0;       // Keeps this many of the likeliest tokens, or at 0 all.
  double top_p = 1;        // Keeps the fewest of the likeliest that have this share of the probability that is left.
};

constexpr int32_t kNoToken = -1;

// Returns an i32[1, 1]: a token, or kNoToken if the logits hold NaN or +infinity, or nothing but -infinity.
// The nodes check no index, because a check that came after the caches' updates would keep those from being in place.
std::string add_sampling(ModelEditor& editor, const std::string& logits, int64_t vocabulary, const Sampling& how);

}  // namespace gradc::decode
