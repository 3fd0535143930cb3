// A setting is the argument or the attribute of its name. Either may give it, which serves both older opsets and
// constants that read better in place. Reading an argument as numbers needs its value while the graph is built, so any
// input behind it joins the recording's key.
#pragma once

#include <string_view>
#include <vector>

#include "ops/op_call.h"

namespace gradc::onnx {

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

DType dtype_attribute(OpCall& call, std::string_view name, DType fallback);
void require_count(std::string_view what, size_t given, size_t needed);

}  // namespace gradc::onnx
