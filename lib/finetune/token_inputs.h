// The inputs of a language model, and a stream of token ids as its rows.
#pragma once

#include "model/model.h"

namespace gradc::finetune {

constexpr const char* kTokenMask = "attention_mask";

// `tokens` or `input_ids`, or else the only input of integers that is [batch, time].
const TensorDecl& token_input(const Model& model);

// Lets an exported model run on tokens alone: no row has padding or a past, and positions count from 0.
void supply_all_but_tokens(Model& model);

// Cuts a vector of ids into rows, and leaves out the rest. Ids that have rows already keep them.
Tensor tokens_as_rows(const Tensor& ids, const Model& model, const Dims& given);

}  // namespace gradc::finetune
