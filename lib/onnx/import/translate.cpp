#include "onnx/import/translate.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "onnx/import/importer.h"
#include "onnx/import/translation.h"
#include "onnx/operators/table.h"

namespace gradc::onnx {
namespace {

void translate_cast(Translation& t) {
  t.become("cast");
  t.rename("to", "dtype");
}

void translate_erf(Translation& t) {
  if (t.input(0).dtype && !t.input(0).is_float()) t.refuse("integer input to Erf");
  t.become("erf");
}

void translate_leaky_relu(Translation& t) {
  if (!t.has("alpha") && t.input(0).dtype == DType::F64) t.set("alpha", double{0.01F});
  t.rename("alpha", "slope");
  t.become("leaky_relu");
}

void translate_div(Translation& t) {
  if (t.input(0).is_float()) t.become("div");
}

void translate_pow(Translation& t) {
  const ValueInfo& exponent = t.input(1);
  if (t.input(0).dtype && t.input(0).dtype == exponent.dtype) return t.become("pow");
  if (!t.input(0).is_float() || !exponent.value || exponent.rank != 0) return;
  t.node.args[1] = number(exponent.value->at(0).real);
  t.become("pow");
}

void pair_as(Translation& t, std::string_view op) {
  if (t.node.args.size() == 2) t.become(op);
}

// The file's dropout passes x on. The native one does too, until the graph is trained.
void translate_dropout(Translation& t) {
  t.drop("seed");
  const bool is_settled = t.node.args.size() == 1;
  if (t.integer("training_mode", 0) != 0 && is_settled && t.number("ratio", 0.5) != 0)
    t.refuse("training_mode of Dropout");
  if (!is_settled || !t.node.results.empty()) return;
  t.drop("training_mode");
  t.rename("ratio", "p");
  t.become("dropout");
}

void translate_reshape(Translation& t) {
  if (!t.has("shape") || (t.integer("allowzero", 0) == 0 && std::ranges::count(t.integers("shape"), 0) > 0)) return;
  t.drop("allowzero");
  t.become("reshape");
}

void translate_slice(Translation& t) {
  const std::vector<int64_t> axes = t.integers("axes", {0});
  const std::vector<int64_t> steps = t.integers("steps", {1});
  const std::vector<int64_t> starts = t.integers("starts");
  const std::vector<int64_t> ends = t.integers("ends");
  const auto is_single = [](const std::vector<int64_t>& list) { return list.size() == 1; };
  if (t.node.args.size() > 1 || !std::ranges::all_of(std::array{axes, steps, starts, ends}, is_single) || steps[0] < 1)
    return;
  t.drop({"axes", "steps", "starts", "ends"});
  t.set("axis", axes[0]);
  t.set("start", starts[0]);
  if (ends[0] < kMaxElements) t.set("stop", ends[0]);
  if (steps[0] != 1) t.set("step", steps[0]);
  t.become("slice");
}

void translate_constant_of_shape(Translation& t) {
  if (!t.file.value) return;
  const auto* data = std::get_if<source::Data>(&t.file.value->source);
  t.set("dtype", t.file.value->type);
  if (data != nullptr && data->values.size() == 1) return t.set("value", element_json(data->values, 0));
  if (dtype_of(t.file.value->type)) fail("its value must have one element");
}

void reduction_as(Translation& t, std::string_view op) {
  if (!t.input(0).is_float() || t.node.args.size() > 1) return;
  if (t.integers("axes").empty() && t.integer("noop_with_empty_axes", 0) != 0) return;
  t.drop("noop_with_empty_axes");
  t.set("keepdims", t.integer("keepdims", 1) != 0);
  t.become(op);
}

void softmax_as(Translation& t, std::string_view op) {
  constexpr int64_t kFirstAlongOneAxis = 13;
  const bool flattens = t.file.opset < kFirstAlongOneAxis;
  t.set("axis", t.integer("axis", flattens ? 1 : -1));
  if (flattens && !t.input(0).is_last_axis(t.integer("axis", 0))) return t.set("flatten", true);
  if (!op.empty()) t.become(op);
}

void translate_gemm(Translation& t) {
  const bool is_plain = t.number("alpha", 1) == 1 && t.number("beta", 1) == 1 && t.integer("transA", 0) == 0;
  if (!is_plain || t.integer("transB", 0) == 0) return;
  t.drop({"alpha", "beta", "transA", "transB"});
  t.become("linear");
}

// Moves strides and pads to their native names, if each axis has the same padding at both ends.
bool take_even_sliding(Translation& t, size_t rank) {
  const std::vector<int64_t> pads = t.integers("pads", std::vector<int64_t>(2 * rank));
  const auto middle = pads.begin() + std::ssize(pads) / 2;
  if (t.text("auto_pad", "NOTSET") != "NOTSET" || pads.size() != 2 * rank ||
      !std::equal(middle, pads.end(), pads.begin())) {
    return false;
  }
  t.set_compactly("stride", t.integers("strides", {1}));
  t.set_compactly("padding", {middle, pads.end()});
  t.drop({"auto_pad", "strides", "pads"});
  return true;
}

void translate_conv(Translation& t) {
  const std::optional<Shape>& weights = t.input(1).shape;
  if (!weights || (weights->size() != 3 && weights->size() != 4)) return;
  const Shape kernel(weights->begin() + 2, weights->end());
  if (t.integers("kernel_shape", kernel) != kernel || !take_even_sliding(t, kernel.size())) return;
  t.set_compactly("dilation", t.integers("dilations", {1}));
  t.rename("group", "groups");
  t.drop({"dilations", "kernel_shape"});
  t.become(fmt::format("conv{}d", kernel.size()));
}

void pool_as(Translation& t, std::string_view op) {
  const std::vector<int64_t> kernel = t.integers("kernel_shape");
  const auto largest = [&](std::string_view name) {
    const std::vector<int64_t> values = t.integers(name);
    return values.empty() ? 0 : std::ranges::max(values);
  };
  if (kernel.size() != 2 || !t.node.results.empty() || t.integer("ceil_mode", 0) != 0 || largest("dilations") > 1)
    return;
  const bool skips_padding = op == "avg_pool2d" && t.integer("count_include_pad", 0) == 0;
  if (largest("pads") > (skips_padding ? 0 : std::ranges::min(kernel) / 2) || !take_even_sliding(t, 2)) return;
  t.set_compactly("kernel", kernel);
  t.drop({"kernel_shape", "ceil_mode", "dilations", "count_include_pad", "storage_order"});
  t.become(op);
}

// Makes `updated` the state's next value, wherever the node's branches are taken.
void advance(Translation& t, TensorDecl& state, std::string updated) {
  for (auto condition = t.file.conditions.rbegin(); condition != t.file.conditions.rend(); ++condition) {
    std::vector<Argument> args = {named(condition->name), named(updated), named(state.next)};
    if (!condition->holds) std::swap(args[1], args[2]);
    updated = t.builder.fresh_name(state.name + ".next");
    t.builder.add({updated, "onnx.If", std::move(args)});
  }
  state.next = std::move(updated);
}

void translate_batch_norm(Translation& t) {
  constexpr int64_t kFirstWithTrainingMode = 14;
  if (t.file.opset < kFirstWithTrainingMode && !t.node.results.empty())
    t.refuse("training outputs of BatchNormalization");
  const std::vector<Argument> args = t.node.args;
  const auto shares_dtype = [&](const Argument& argument) {
    return t.builder.info(argument).dtype == t.input(0).dtype;
  };
  if (args.size() != 5 || t.integer("training_mode", 0) != 0 || t.integer("spatial", 1) == 0 || t.input(0).rank == 1 ||
      !t.node.results.empty() || !std::ranges::all_of(args, shares_dtype)) {
    return;
  }
  t.node.args = {args[0], args[3], args[4], args[1], args[2]};
  const double momentum = 1 - t.number("momentum", 0.9);
  t.set("momentum", t.input(0).dtype == DType::F64 ? momentum : std::round(momentum * 1e7) / 1e7);
  t.rename("epsilon", "eps");
  t.drop({"training_mode", "spatial"});
  t.become("batch_norm");

  const std::array statistics = {t.builder.tensor(args[3]), t.builder.tensor(args[4])};
  const auto is_state = [](const TensorDecl* tensor) { return tensor != nullptr && tensor->role == Role::State; };
  if (statistics[0] == statistics[1] || !std::ranges::all_of(statistics, is_state)) return;
  // A layer that is used again goes on from the statistics that its last use left.
  for (size_t i = 0; i < statistics.size(); ++i) {
    t.node.args[1 + i] = named(statistics[i]->next);
    t.node.results.push_back(t.builder.fresh_name(statistics[i]->name + ".next"));
    advance(t, *statistics[i], t.node.results.back());
  }
}

// Statistics are always computed in f32 or wider.
void drop_stash_type(Translation& t) {
  if (dtype_of(t.integer("stash_type", 1)) == DType::F32 || t.node.results.empty()) t.drop("stash_type");
}

void norm_as(Translation& t, std::string_view op) {
  drop_stash_type(t);
  if (!t.node.results.empty() || !t.input(0).is_last_axis(t.integer("axis", -1))) return;
  for (size_t i = 1; i < t.node.args.size(); ++i) {
    if (!t.input(i).is_feature_vector() || t.input(i).dtype != t.input(0).dtype) return;
  }
  t.drop("axis");
  t.rename("epsilon", "eps");
  t.become(op);
}

void translate_upsample(Translation& t) {
  if (t.node.args.size() == 2) t.node.args.insert(t.node.args.begin() + 1, named(""));
  t.rename("roi", "scales");  // Where a constant second input was taken for Resize's.
  t.set("coordinate_transformation_mode", "asymmetric");
  t.set("nearest_mode", "floor");
  t.become("onnx.Resize");
}

void translate_resize(Translation& t) {
  constexpr int64_t kFirstWithRegion = 11;
  if (t.file.opset >= kFirstWithRegion) return;
  translate_upsample(t);
  t.set("nearest_mode", "simple");
}

void translate_attention(Translation& t) {
  constexpr int64_t kFirstToPadMasks = 24;
  t.drop("softmax_precision");
  if (t.file.opset < kFirstToPadMasks && t.node.args.size() > 3) t.set("broadcast_mask", true);
}

void translate_hamming(Translation& t) {
  constexpr int64_t kFirstWithCoefficients = 29;
  if (t.file.opset < kFirstWithCoefficients) return;
  t.set("alpha", t.number("alpha", 0.54));
  t.set("beta", t.number("beta", 0.46));
}

// The experimental op that came before opset 9's.
void translate_mean_variance_norm(Translation& t) {
  constexpr int64_t kFirstWithAxes = 9;
  if (t.file.opset >= kFirstWithAxes) return;
  t.set("axes", t.integer("across_channels", 0) != 0 ? Json::Array{0, 1, 2, 3} : Json::Array{0, 2, 3});
  t.drop("across_channels");
}

// Exporters spell the names in either case.
void translate_recurrent(Translation& t) {
  const Json* given = t.node.attributes.find("activations");
  if (given == nullptr) return;
  const std::vector<std::string_view>& known = find_row(t.node.op)->find_attribute("activations")->choices;
  Json::Array names = given->as_array();
  for (Json& name : names) {
    const auto lower = [](unsigned char letter) { return std::tolower(letter); };
    const auto is_named = [&](std::string_view choice) {
      return std::ranges::equal(choice, name.as_string(), {}, lower, lower);
    };
    if (const auto found = std::ranges::find_if(known, is_named); found != known.end()) name = *found;
  }
  t.set("activations", names);
}

void translate_quantise(Translation& t) {
  if (t.integer("precision", 0) <= 1) t.drop("precision");
  if (t.integer("output_dtype", 0) == 0) t.drop("output_dtype");
}

struct Rule {
  std::string_view op;
  std::string_view native{};  // What it always becomes, or what `apply` may make of it.
  void (*apply)(Translation&, std::string_view native) = nullptr;
  int64_t since = 1;  // An earlier opset gave it another meaning.
};

template <void (*kApply)(Translation&)>
void by(Translation& t, std::string_view /*native*/) {
  kApply(t);
}

void as_row(Translation& /*t*/, std::string_view /*native*/) {}

// An operator with a row and no rule stays as that row.
constexpr Rule kRules[] = {
    {"Abs", "abs"},
    {"Add", "add"},
    {"And", "and"},
    {"Attention", "", by<translate_attention>},
    {"AveragePool", "avg_pool2d", pool_as},
    {"BatchNormalization", "batch_norm", by<translate_batch_norm>, 7},
    {"Cast", "cast", by<translate_cast>, 6},
    {"Ceil", "ceil"},
    {"Concat", "concat", nullptr, 4},
    {"ConstantOfShape", "", by<translate_constant_of_shape>},
    {"Conv", "conv2d", by<translate_conv>},
    {"Cos", "cos"},
    {"DequantizeLinear", "", by<translate_quantise>},
    {"Div", "div", by<translate_div>},
    {"Dropout", "dropout", by<translate_dropout>, 7},
    {"DynamicSlice", "onnx.Slice"},
    {"Elu", "elu"},
    {"Equal", "eq"},
    {"Erf", "erf", by<translate_erf>},
    {"Exp", "exp"},
    {"Expm1", "expm1"},
    {"Floor", "floor"},
    {"GRU", "", by<translate_recurrent>},
    {"Gather", "take"},
    {"Gelu", "gelu"},
    {"Gemm", "linear", by<translate_gemm>},
    {"Greater", "gt"},
    {"GreaterOrEqual", "ge"},
    {"GroupNormalization", "", by<drop_stash_type>},
    {"HammingWindow", "", by<translate_hamming>},
    {"Hardmax", "", softmax_as},
    {"LSTM", "", by<translate_recurrent>},
    {"LayerNormalization", "layer_norm", norm_as},
    {"LeakyRelu", "leaky_relu", by<translate_leaky_relu>},
    {"Less", "lt"},
    {"LessOrEqual", "le"},
    {"Log", "log"},
    {"Log1p", "log1p"},
    {"LogSoftmax", "log_softmax", softmax_as},
    {"MatMul", "matmul"},
    {"Max", "maximum", pair_as},
    {"MaxPool", "max_pool2d", pool_as},
    {"MeanVarianceNormalization", "", by<translate_mean_variance_norm>},
    {"Min", "minimum", pair_as},
    {"Mul", "mul"},
    {"Neg", "neg"},
    {"Not", "not"},
    {"Or", "or"},
    {"PRelu", "", as_row, 7},
    {"Pow", "pow", by<translate_pow>},
    {"QuantizeLinear", "", by<translate_quantise>},
    {"RMSNormalization", "rms_norm", norm_as},
    {"RNN", "", by<translate_recurrent>},
    {"Range", "", by<drop_stash_type>},
    {"Reciprocal", "reciprocal"},
    {"ReduceLogSumExp", "logsumexp", reduction_as},
    {"ReduceMean", "mean", reduction_as},
    {"ReduceProd", "prod", reduction_as},
    {"ReduceSum", "sum", reduction_as},
    {"Relu", "relu"},
    {"Reshape", "reshape", by<translate_reshape>},
    {"Resize", "", by<translate_resize>},
    {"Round", "round"},
    {"Scatter", "onnx.ScatterElements"},
    {"Sigmoid", "sigmoid"},
    {"SimplifiedLayerNormalization", "onnx.RMSNormalization",
     [](Translation& t, std::string_view op) { drop_stash_type(t), t.become(op); }},
    {"Sin", "sin"},
    {"Slice", "slice", by<translate_slice>},
    {"Softmax", "softmax", softmax_as},
    {"Softplus", "softplus"},
    {"Sqrt", "sqrt"},
    {"Sub", "sub"},
    {"Sum", "add", pair_as},
    {"Tanh", "tanh"},
    {"Transpose", "transpose", [](Translation& t, std::string_view op) { t.has("perm") ? t.become(op) : void(); }},
    {"Upsample", "onnx.Resize", by<translate_upsample>, 7},
    {"Where", "where"},
    {"Xor", "ne"},
};
static_assert(std::ranges::is_sorted(kRules, {}, &Rule::op));

const Rule* find_rule(std::string_view op) {
  const Rule* found = std::ranges::lower_bound(kRules, op, {}, &Rule::op);
  return found != std::end(kRules) && found->op == op ? found : nullptr;
}

}  // namespace

Translated translate(const FileNode& node, ModelBuilder& builder) {
  Translation t(node, builder);
  const Rule* rule = find_rule(node.op);
  if (rule == nullptr && (find_row(t.node.op) == nullptr || t.node.op == kSpelledAttention)) {
    t.refuse("op " + printable(node.op));
  } else if (rule != nullptr && node.opset < rule->since) {
    t.refuse(fmt::format("op {} before opset {}", node.op, rule->since));
  } else {
    if (t.input(0).dtype == DType::F64) t.spell_out_floats();
    t.inline_settings();
    if (rule != nullptr) rule->apply != nullptr ? rule->apply(t, rule->native) : t.become(rule->native);
    t.finish();
  }
  return {std::move(t.node), std::move(t.unsupported)};
}

std::vector<Operator> supported_operators() {
  std::map<std::string, std::vector<std::string>> targets = {{"Constant", {"a constant"}}};
  for (const Rule& rule : kRules) {
    if (!rule.native.empty()) targets[std::string(rule.op)].emplace_back(rule.native);
  }
  for (const Op& row : rows()) {
    targets[row.name == kSpelledAttention ? "MatMul" : row.name.substr(kOpPrefix.size())].push_back(row.name);
  }
  std::vector<Operator> operators;
  for (auto& [name, ops] : targets) operators.push_back({name, std::move(ops)});
  return operators;
}

}  // namespace gradc::onnx
