// The rows of the table, a file for each family, and what each of those files is written with.
#pragma once

#include <string_view>
#include <vector>

#include "onnx/import/translation.h"
#include "onnx/operators/composites.h"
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
std::vector<Operator> selection_rows();
std::vector<Operator> reduction_rows();
std::vector<Operator> product_rows();
std::vector<Operator> convolution_rows();
std::vector<Operator> pooling_rows();
std::vector<Operator> normalise_rows();
std::vector<Operator> loss_rows();
std::vector<Operator> attention_rows();
std::vector<Operator> resample_rows();
std::vector<Operator> sampling_rows();
std::vector<Operator> recurrent_rows();
std::vector<Operator> quantise_rows();
std::vector<Operator> integer_product_rows();
std::vector<Operator> quantised_function_rows();
std::vector<Operator> random_rows();
std::vector<Operator> signal_rows();
std::vector<Operator> linear_algebra_rows();
std::vector<Operator> control_rows();
std::vector<Operator> fused_rows();
std::vector<Operator> packed_rows();
std::vector<Operator> linear_attention_rows();
std::vector<Operator> withdrawn_rows();

// A setting is the argument or the attribute of its name. Either may give it, which serves both older opsets and
// constants that read better in place. Reading an argument as numbers needs its value while the graph is built, so any
// input behind it joins the recording's key.
bool has_setting(OpCall& call, std::string_view name);
// Empty when absent. An integer past the largest size is refused, so that sums of them cannot overflow.
std::vector<int64_t> integer_settings(OpCall& call, std::string_view name);
// For those of a slice, where any huge number means "as far as it goes".
std::vector<int64_t> saturating_settings(OpCall& call, std::string_view name);
std::vector<double> real_settings(OpCall& call, std::string_view name);
int64_t integer_setting(OpCall& call, std::string_view name);
// A scalar of the compute type of `dtype`, which stays in the graph. Empty when absent.
Value scalar_setting(OpCall& call, std::string_view name, DType dtype);
// Distinct axes of a tensor of `rank`, in the order given, or all of them when the setting is absent or empty.
Axes axes_setting(OpCall& call, size_t rank);

DType dtype_attribute(OpCall& call, std::string_view name, DType fallback);  // For a small type, what holds it.
void require_count(std::string_view what, size_t given, size_t needed);

}  // namespace gradc::onnx
