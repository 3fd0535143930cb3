// What the families of ONNX rows share.
#pragma once

#include <initializer_list>
#include <limits>
#include <optional>
#include <vector>

#include "ops/composites.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc::onnx {

using enum AttributeType;
using enum Typing;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<Op> elementwise_rows();
std::vector<Op> movement_rows();
std::vector<Op> generator_rows();
std::vector<Op> index_rows();
std::vector<Op> reduction_rows();
std::vector<Op> product_rows();
std::vector<Op> window_rows();
std::vector<Op> normalise_rows();
std::vector<Op> loss_rows();
std::vector<Op> attention_rows();
std::vector<Op> resample_rows();
std::vector<Op> recurrent_rows();
std::vector<Op> quantise_rows();
std::vector<Op> withdrawn_rows();

Op row(std::string_view name, std::string_view signature, std::vector<Attribute> attributes, Typing typing,
       Value (*build)(OpCall&));
Op row(std::string_view name, std::string_view signature, std::vector<Attribute> attributes, Typing typing,
       Results (*build)(OpCall&));

// A setting is the argument or the attribute of its name. Reading an argument as numbers needs its value while the
// graph is built, so any input behind it joins the recording's key.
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

Shape part_of(const Shape& shape, size_t first, size_t end = SIZE_MAX);
Shape joined(std::initializer_list<Shape> parts);
Axes axes_from(Value x, size_t first);

// One number for each position along an axis of `x`, shaped to broadcast against it.
Value along(Value x, size_t axis, Value numbers);
// The elements at these positions of an axis, which are in range.
Value pick(Value x, size_t axis, const std::vector<int64_t>& positions);
// Each element of an axis `count` times in a row.
Value repeat_each(Value x, size_t axis, int64_t count);
// `function` along an axis, or with `flattens`, along all the axes from that one on as one.
Value along_rows(Value (*function)(Value, size_t), Value x, size_t axis, bool flattens);
// The p-th root of a sum of powers. Where that is 0, so is the gradient, as in PyTorch.
Value norm_root(Value powers, double p);
// alpha * x + beta within 0 and 1. As in PyTorch, there is no gradient at either knee.
Value hard_sigmoid(Value x, double alpha, double beta);
// Rounded to even and limited to the range of an integer `dtype`.
Value saturate(Value x, DType dtype);
// `base`, with `updates` put at the in-range `index` along an axis, or combined with it by "add", "mul", "max",
// "min" or "mean". `index` may have size 1 on other axes. Under "none" the last of several updates to one place wins.
Value scatter(Value base, Value index, Value updates, size_t axis, std::string_view reduction);
// The convolution that a node's attributes describe, for x[batch, channels, space...] and its weights.
Convolution read_convolution(OpCall& call, Value x, Value w);
std::vector<Attribute> convolution_attributes();

}  // namespace gradc::onnx
