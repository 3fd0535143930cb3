// The attributes that describe sliding windows, for convolutions and pools of any rank over x[batch, channels,
// space...].
#pragma once

#include <vector>

#include "onnx/import/translation.h"
#include "ops/composites.h"
#include "ops/op_call.h"

namespace gradc::onnx {

std::vector<Attribute> sliding_attributes(std::vector<Attribute> own);
std::vector<Attribute> pool_attributes(Attribute own);
std::vector<Attribute> convolution_attributes();

Sliding read_stated(OpCall& call, const Shape& kernel);                       // As "pads" spells them out.
Sliding read_sliding(OpCall& call, const Shape& space, const Shape& kernel);  // Or as "auto_pad" works them out.
Shape kernel_of(OpCall& call, Value x, Value w);
Convolution read_convolution(OpCall& call, Value x, Value w);

Padding split_padding(int64_t total, bool more_after);
// The size of an axis that `positions` windows cover, with its padding.
int64_t covered(int64_t positions, const Window& window);

// Moves strides and pads to their native names, if each axis has the same padding at both ends.
bool take_even_sliding(Translation& t, size_t rank);

}  // namespace gradc::onnx
