// ONNX's softmaxes and norms.
#include <algorithm>
#include <array>
#include <cmath>

#include "onnx/operators/families.h"

namespace gradc::onnx {
namespace {

Value hardmax(Value x, size_t axis) {
  const Value winner = position_of(x, reduce(Function::Max, x, {axis}), {axis});
  return convert(equal(positions_along(x, axis), winner), x.dtype());
}

// Before opset 13, these took all the axes from `axis` on as one.
template <Value (*kFunction)(Value, size_t)>
Value build_softmax(OpCall& call) {
  return along_rows(kFunction, call[0], call.axis(call[0]), call.flag("flatten"));
}

void translate_softmax(Translation& t) {
  constexpr int64_t kFirstAlongOneAxis = 13;
  const bool flattens = t.file.opset < kFirstAlongOneAxis;
  if (flattens && !t.has("axis")) t.set("axis", 1);
  if (flattens && !t.input(0).is_last_axis(t.integer("axis"))) return t.set("flatten", true);
  if (!t.row.target.empty()) t.become_target();
}

Value scaled_norm(OpCall& call, bool centred) {
  const Value x = call[0];
  const Value y = normalise(x, axes_from(x, call.axis(x)), call.number("epsilon"), centred);
  return y * broadcast(convert(call[1], y.dtype()), x.shape());
}

Results build_layer_norm(OpCall& call) {
  const Value x = call[0];
  const Axes axes = axes_from(x, call.axis(x));
  const Value y = scaled_norm(call, true);
  return {convert(call[2] ? y + broadcast(call[2], x.shape()) : y, x.dtype()), convert(mean(x, axes), DType::F32),
          convert(rsqrt(variance(x, axes, 0) + call.number("epsilon")), DType::F32)};
}

// Statistics are always computed in f32 or wider.
void drop_stash_type(Translation& t) {
  if (dtype_of(t.integer("stash_type")) == DType::F32 || t.node.results.empty()) t.drop("stash_type");
}

Results build_simplified_norm(OpCall& call) {
  const Value squares = mean(square(call[0]), axes_from(call[0], call.axis(call[0])));
  return {convert(scaled_norm(call, false), call[1].dtype()),
          convert(rsqrt(squares + call.number("epsilon")), DType::F32)};
}

void translate_simplified_norm(Translation& t) {
  drop_stash_type(t);
  if (t.node.results.empty()) t.become_target();
}

void translate_norm(Translation& t) {
  drop_stash_type(t);
  if (!t.node.results.empty() || !t.input(0).is_last_axis(t.integer("axis"))) return;
  for (size_t i = 1; i < t.node.args.size(); ++i) {
    if (!t.input(i).is_feature_vector() || t.input(i).dtype != t.input(0).dtype) return;
  }
  t.drop("axis");
  t.rename("epsilon", "eps");
  t.become_target();
}

Results build_batch_norm(OpCall& call) {
  require_rank(call[0], "x", 1);
  // Without `spatial`, each position of each channel has numbers of its own. A vector is one channel.
  const bool is_spatial = call.flag("spatial") && call[0].rank() > 1;
  const Value x = is_spatial ? call[0] : reshape(call[0], {call[0].dim(0), element_count(part_of(call[0].shape(), 1))});
  const auto operand = [&](size_t index) {
    return convert(is_spatial ? call[index] : reshape(call[index], {x.dim(1)}), compute_type(x.dtype()));
  };
  const ChannelStatistics running{operand(3), operand(4)};
  const bool training = call.flag("training_mode");
  const Value y = reshape(batch_norm(x, training ? nullptr : &running, operand(1), operand(2), call.number("epsilon")),
                          call[0].shape());
  if (!training) return convert(y, x.dtype());
  const ChannelStatistics batch = channel_statistics(x);
  const double kept = call.number("momentum");
  return {convert(y, x.dtype()), convert(kept * running.mean + (1 - kept) * batch.mean, call[3].dtype()),
          convert(kept * running.variance + (1 - kept) * batch.variance, call[4].dtype())};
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
  if (args.size() != 5 || t.integer("training_mode") != 0 || t.integer("spatial") == 0 || t.input(0).rank == 1 ||
      !t.node.results.empty() || !std::ranges::all_of(args, shares_dtype)) {
    return;
  }
  t.node.args = {args[0], args[3], args[4], args[1], args[2]};
  const double momentum = 1 - t.number("momentum");
  t.set("momentum", t.input(0).dtype == DType::F64 ? momentum : std::round(momentum * 1e7) / 1e7);
  t.rename("epsilon", "eps");
  t.drop({"training_mode", "spatial"});
  t.become_target();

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

// Opset 18 has a scale and a bias for each group, and opset 21 for each channel.
Value build_group_norm(OpCall& call) {
  require_rank(call[0], "x", 2);
  const int64_t groups = call.integers("num_groups", 1, 1)[0];
  const auto per_channel = [&](Value numbers) {
    return numbers.shape() == Shape{groups} ? repeat_each(numbers, 0, call[0].dim(1) / groups) : numbers;
  };
  return group_norm(call[0], groups, per_channel(call[1]), per_channel(call[2]), call.number("epsilon"));
}

Value build_lp_norm(OpCall& call) {
  const Value x = call[0];
  const int64_t p = call.integer("p");
  if (p != 1 && p != 2) fail("p is 1 or 2, not {}", p);
  const Value total = sum(p == 1 ? abs(x) : square(x), {call.axis(x)});
  const Value divisor = where(equal(total, 0), 1, total);
  return x / (p == 1 ? divisor : sqrt(divisor));
}

Value build_lrn(OpCall& call) {
  const Value x = call[0];
  require_rank(x, "x", 2);
  const int64_t size = call.integers("size", 1, 1)[0];
  const size_t last = x.rank() - 1;
  const Value squares = sum_pool(move_axis(square(x), 1, last), {{Window{size}}, {Padding{(size - 1) / 2, size / 2}}});
  const Value scaled = move_axis(squares, last, 1) * (call.number("alpha") / static_cast<double>(size));
  return x * pow(call.number("bias") + scaled, -call.number("beta"));
}

Value build_mean_variance_norm(OpCall& call) {
  const Value x = call[0];
  const Axes axes = axes_setting(call, x.rank());
  const Value centred = x - mean(x, axes);
  if (!call.flag("normalize_variance")) return centred;
  return centred / (norm_root(variance(x, axes, 0), 2) + call.number("epsilon"));
}

// The experimental op that came before opset 9's.
void translate_mean_variance_norm(Translation& t) {
  constexpr int64_t kFirstWithAxes = 9;
  if (t.file.opset >= kFirstWithAxes) return;
  t.set("axes", t.integer("across_channels") != 0 ? Json::Array{0, 1, 2, 3} : Json::Array{0, 2, 3});
  t.drop("across_channels");
}

}  // namespace

std::vector<Operator> normalise_rows() {
  const Attribute axis = {"axis", Integer, "-1"};
  const Attribute flatten = {"flatten", Flag, "false"};
  const Attribute epsilon = {"epsilon", Number, "1e-5"};
  return {
      row("Softmax", "x", {axis, flatten}, Float, build_softmax<softmax>)
          .imports_as("softmax", translate_softmax)
          .infers(same_shape),
      row("LogSoftmax", "x", {axis, flatten}, Float, build_softmax<log_softmax>)
          .imports_as("log_softmax", translate_softmax),
      row("Hardmax", "x", {axis, flatten}, Float, build_softmax<hardmax>).translated_by(translate_softmax),
      row("LayerNormalization", "x, scale, bias?", {axis, epsilon}, AsBuilt, build_layer_norm)
          .imports_as("layer_norm", translate_norm)
          .gives_dtype_of(0)
          .infers(same_shape),
      row("RMSNormalization", "x:other, scale", {axis, epsilon}, Float,
          [](OpCall& call) { return convert(scaled_norm(call, false), call[1].dtype()); })
          .imports_as("rms_norm", translate_norm),
      row("SimplifiedLayerNormalization", "x:other, scale", {axis, epsilon}, AsBuilt, build_simplified_norm)
          .imports_as("onnx.RMSNormalization", translate_simplified_norm)
          .gives_dtype_of(1),
      row("BatchNormalization", "x, scale:other, bias:other, mean:other, var:other",
          {epsilon, {"momentum", Number, "0.9"}, {"training_mode", Flag, "0"}, {"spatial", Flag, "1"}}, AsBuilt,
          build_batch_norm)
          .since(7)
          .imports_as("batch_norm", translate_batch_norm)
          .state_from(3)
          .gives_dtype_of(0)
          .infers(same_shape),
      row("GroupNormalization", "x, scale, bias", {{"num_groups", Integer, "", true}, epsilon}, Float, build_group_norm)
          .ignores({"stash_type"}),
      row("InstanceNormalization", "x, scale, bias", {epsilon}, Float,
          [](OpCall& call) { return group_norm(call[0], call[0].dim(1), call[1], call[2], call.number("epsilon")); }),
      row("LpNormalization", "x", {axis, {"p", Integer, "2"}}, Float, build_lp_norm),
      row("LRN", "x",
          {{"size", Integer, "", true}, {"alpha", Number, "0.0001"}, {"beta", Number, "0.75"}, {"bias", Number, "1"}},
          Float, build_lrn),
      row("MeanVarianceNormalization", "x",
          {{"axes", Integers, "[0, 2, 3]"}, {"epsilon", Number, "1e-9"}, {"normalize_variance", Flag, "1"}}, Float,
          build_mean_variance_norm)
          .translated_by(translate_mean_variance_norm),
  };
}

}  // namespace gradc::onnx
