// The rows of the op table, a file for each family.
#pragma once

#include <vector>

#include "ops/op.h"

namespace gradc {

std::vector<Op> unary_ops();
std::vector<Op> activation_ops();
std::vector<Op> binary_ops();
std::vector<Op> reduction_ops();
std::vector<Op> movement_ops();
std::vector<Op> index_ops();
std::vector<Op> product_ops();
std::vector<Op> convolution_ops();
std::vector<Op> pooling_ops();
std::vector<Op> normalise_ops();
std::vector<Op> channel_norm_ops();
std::vector<Op> attention_ops();
std::vector<Op> encoding_ops();
std::vector<Op> recurrent_ops();
std::vector<Op> dropout_ops();
std::vector<Op> loss_ops();
std::vector<Op> random_ops();
std::vector<Op> linear_algebra_ops();
std::vector<Op> fourier_ops();
std::vector<Op> alignment_ops();
std::vector<Op> control_ops();
std::vector<Op> gradient_ops();
std::vector<Op> host_ops();

}  // namespace gradc
