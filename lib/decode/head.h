// Only the last position's logits are wanted, and the product with the vocabulary is a large part of a prompt's work.
#pragma once

#include <string>
#include <vector>

#include "decode/probe.h"

namespace gradc::decode {

// Whether `logits` can be had from one position of `hidden`, and with none of the values in `sequences`.
// `probe` has both, and was built with `dims`.
bool is_head_input(const Model& model, const Dims& dims, const Probe& probe, const std::string& hidden,
                   const std::string& logits, const std::vector<std::string>& sequences);

// The size of the last axis. Fails unless they are floats of shape [1, steps, vocabulary].
int64_t vocabulary_of(const Node& logits, int64_t steps);

}  // namespace gradc::decode
