// ONNX Runtime's operators that dequantise their inputs, apply a function of floats, and quantise its result.
#include "onnx/operators/families.h"
#include "onnx/operators/levels.h"
#include "onnx/operators/sliding.h"

namespace gradc::onnx {
namespace {

Value one_number(Value x) {
  if (x && x.size() != 1) fail("a scale or zero point must be one number, not {}", x.type());
  return x ? reshape(x, {}) : x;
}

// The argument at `index`, whose scale and zero come next.
Value real_argument(OpCall& call, size_t index) {
  if (!is_integer(call[index].dtype())) fail("it takes quantised integers, not {}", call[index].type());
  return convert(centred(call[index], one_number(call[index + 2]), 0), DType::F32) *
         convert(one_number(call[index + 1]), DType::F32);
}

// By the scale at `index` and the zero after it, to the dtype of the argument `like`.
Value levels_of(OpCall& call, Value y, size_t index, size_t like = 0) {
  return nearest_levels(y / convert(one_number(call[index]), DType::F32), one_number(call[index + 1]), 0,
                        call[like].dtype());
}

template <Function kFunction>
Value build_of_two(OpCall& call) {
  return levels_of(call, apply(kFunction, {real_argument(call, 0), real_argument(call, 3)}), 6);
}

Value build_quantised_softmax(OpCall& call) {
  constexpr int64_t kFirstAlongOneAxis = 13;
  const Value x = real_argument(call, 0);
  return levels_of(call, along_rows(softmax, x, call.axis(x), call.integer("opset") < kFirstAlongOneAxis), 3);
}

// As ONNX's own `pool`, whose attributes the call has.
Value pooled_as(std::string_view pool, OpCall& call) {
  const Op& op = find_operator(pool)->op.value();
  Json attributes = Json::Object();
  for (const Attribute& attribute : op.attributes) {
    if (call.has(attribute.name)) attributes.set(attribute.name, call.attribute(attribute.name));
  }
  const Value x = real_argument(call, 0);
  require_rank(x, "x", 3);
  const size_t channels = call.flag("channels_last") ? x.rank() - 1 : 1;
  OpCall on_floats(op, {call.name(), attributes, 1}, {move_axis(x, channels, 1)}, call.graph(), call.environment());
  return levels_of(call, move_axis(op.build(on_floats)[0], 1, channels), 3);
}

Value build_quantised_concat(OpCall& call) {
  if (call.args().size() % 3 != 2) fail("each part needs a scale and a zero point");
  const size_t axis = call.axis(call[2]);
  std::vector<Value> parts;
  for (size_t index = 2; index < call.args().size(); index += 3)
    parts.push_back(levels_of(call, real_argument(call, index), 0, 2));
  return concat(parts, axis);
}

Value build_quantised_where(OpCall& call) {
  return levels_of(call, where(to_bool(call[0]), real_argument(call, 1), real_argument(call, 4)), 7, 1);
}

}  // namespace

std::vector<Operator> quantised_function_rows() {
  constexpr std::string_view kOfOne = "x:index, x_scale:other, x_zero?:index, y_scale:other, y_zero?:index";
  constexpr std::string_view kOfTwo =
      "a:index, a_scale:other, a_zero?:index, b:index, b_scale:other, b_zero?:index, y_scale:other, y_zero?:index";
  const Attribute channels_last = {"channels_last", Flag, "0"};
  std::vector<Attribute> windows = pool_attributes({"count_include_pad", Flag, "0"});
  windows.push_back(channels_last);
  std::vector<Operator> rows = {
      row("com.microsoft.QLinearAdd", kOfTwo, {}, AsBuilt, build_of_two<Function::Add>),
      row("com.microsoft.QLinearMul", kOfTwo, {}, AsBuilt, build_of_two<Function::Mul>),
      row("com.microsoft.QLinearSigmoid", kOfOne, {}, AsBuilt,
          [](OpCall& call) { return levels_of(call, sigmoid(real_argument(call, 0)), 3); }),
      row("com.microsoft.QLinearLeakyRelu", kOfOne, {{"alpha", Number, "0.01"}}, AsBuilt,
          [](OpCall& call) { return levels_of(call, leaky_relu(real_argument(call, 0), call.number("alpha")), 3); }),
      row("com.microsoft.QLinearSoftmax", kOfOne, {{"axis", Integer, "-1"}, {"opset", Integer, "", true}}, AsBuilt,
          build_quantised_softmax),
      row("com.microsoft.QLinearGlobalAveragePool", kOfOne, {channels_last}, AsBuilt,
          [](OpCall& call) { return pooled_as("GlobalAveragePool", call); }),
      row("com.microsoft.QLinearAveragePool", kOfOne, windows, AsBuilt,
          [](OpCall& call) { return pooled_as("AveragePool", call); }),
  };
  for (Operator& each : rows) each.gives_dtype_of(0);
  rows.push_back(row("com.microsoft.QLinearConcat", "y_scale:other, y_zero:index, parts...:other",
                     {{"axis", Integer, "", true}}, AsBuilt, build_quantised_concat)
                     .gives_dtype_of(2));
  rows.push_back(row("com.microsoft.QLinearWhere",
                     "condition:other, a:index, a_scale:other, a_zero:index, b:index, b_scale:other, b_zero:index, "
                     "y_scale:other, y_zero:index",
                     {}, AsBuilt, build_quantised_where)
                     .gives_dtype_of(1));
  for (Operator& each : rows) each.constants_from(0);
  return rows;
}

}  // namespace gradc::onnx
