// The rows of the table, a file for each family, and what each of those files is written with.
#pragma once

#include <vector>

#include "onnx/import/translation.h"
#include "onnx/operators/composites.h"
#include "onnx/operators/settings.h"
#include "onnx/operators/table.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc::onnx {

using enum AttributeType;
using enum Typing;

std::vector<Operator> elementwise_rows();
std::vector<Operator> activation_rows();
std::vector<Operator> movement_rows();
std::vector<Operator> generator_rows();
std::vector<Operator> index_rows();
std::vector<Operator> reduction_rows();
std::vector<Operator> product_rows();
std::vector<Operator> convolution_rows();
std::vector<Operator> pooling_rows();
std::vector<Operator> normalise_rows();
std::vector<Operator> loss_rows();
std::vector<Operator> attention_rows();
std::vector<Operator> resample_rows();
std::vector<Operator> recurrent_rows();
std::vector<Operator> quantise_rows();
std::vector<Operator> withdrawn_rows();

}  // namespace gradc::onnx
