// The GELUs and norms that ONNX Runtime's optimisers fuse ONNX's own operators into. Its fused products and
// convolutions are beside ONNX's.
#include "onnx/operators/families.h"

namespace gradc::onnx {
namespace {

// One number for each feature along the last axis.
Value per_feature(Value numbers, std::string_view role, Value x) {
  require_rank(x, "x", 1);
  require_shape(numbers, role, {x.dim(-1)});
  return numbers;
}

Value with_bias(Value x, Value bias) { return bias ? x + per_feature(bias, "bias", x) : widen(x); }

Value norm_of_features(OpCall& call, Value x, Value gamma, Value beta, bool centred) {
  const Value scale = per_feature(gamma, "gamma", x);
  const Value y = normalise(x, {x.rank() - 1}, call.number("epsilon"), centred) * scale;
  return convert(beta ? y + per_feature(beta, "beta", x) : y, gamma.dtype());
}

// The further results are the mean, the inverse of the deviation, and the sum that is normalised.
Results skip_norm(OpCall& call, Value beta, Value bias, bool centred) {
  const Value x = call[0];
  if (!is_float(x.dtype())) fail("it needs floats, not {}", name_of(x.dtype()));
  const Value total = with_bias(x + within("skip", [&] { return broadcast(call[1], x.shape()); }), bias);
  const Value y = norm_of_features(call, total, call[2], beta, centred);
  const Axes features = {x.rank() - 1};
  const Value average = mean(total, features);
  const Value spread = centred ? variance(total, features, 0) : mean(square(total), features);
  return {y, convert(centred ? average : zeros_like(average), DType::F32),
          convert(rsqrt(spread + call.number("epsilon")), DType::F32), convert(total, x.dtype())};
}

// The further results are the count of ones in each row of the mask, and the sum that is normalised.
Results build_embed_norm(OpCall& call) {
  enum : uint8_t { kIds, kSegmentIds, kWords, kPositions, kSegments, kGamma, kBeta, kMask, kPositionIds };
  const Value ids = call[kIds];
  require_rank(ids, "input_ids", 2, 2);
  for (const size_t required : {kWords, kPositions, kGamma, kBeta}) {
    if (!call[required]) fail("it has no {}", call.op().parameters()[required].name);
  }
  if (static_cast<bool>(call[kSegmentIds]) != static_cast<bool>(call[kSegments]))
    fail("segment_ids and segment_embedding go together");
  if (!is_float(call[kWords].dtype())) fail("it needs floats, not {}", name_of(call[kWords].dtype()));
  const auto rows = [&](size_t table, Value indices) {
    const std::string role = call.op().parameters()[table].name;
    require_rank(call[table], role, 2, 2);
    require_shape(call[table], role, {call[table].dim(0), call[kWords].dim(1)});
    return within(role, [&] { return take(call[table], broadcast(indices, ids.shape()), 0); });
  };
  Value total = rows(kWords, ids);
  total =
      total + rows(kPositions, call[kPositionIds] ? call[kPositionIds] : iota(call.graph(), DType::I32, ids.dim(1)));
  if (call[kSegments]) total = total + rows(kSegments, call[kSegmentIds]);
  if (call[kMask]) require_shape(call[kMask], "mask", ids.shape());
  const Value ones = convert(call[kMask] ? equal(call[kMask], 1) : zeros_like(ids), DType::I32);
  return {norm_of_features(call, total, call[kGamma], call[kBeta], true), squeeze(sum(ones, {1}), {1}),
          convert(total, call[kWords].dtype())};
}

}  // namespace

std::vector<Operator> fused_rows() {
  const Attribute epsilon = {"epsilon", Number, "1e-12"};
  return {
      row("com.microsoft.Gelu").imports_as("gelu").infers(same_shape),
      row("com.microsoft.BiasGelu", "x, bias", {}, Float,
          [](OpCall& call) { return gelu(with_bias(call[0], call[1]), false); })
          .infers(same_shape),
      row("com.microsoft.FastGelu", "x, bias?", {}, Float,
          [](OpCall& call) { return gelu(with_bias(call[0], call[1]), true); })
          .infers(same_shape),
      row("com.microsoft.QuickGelu", "x", {{"alpha", Number, "1.702"}}, Float,
          [](OpCall& call) { return call[0] * sigmoid(call.number("alpha") * call[0]); })
          .infers(same_shape),
      row("com.microsoft.SkipLayerNormalization", "x, skip, gamma, beta?, bias?", {epsilon}, AsBuilt,
          [](OpCall& call) { return skip_norm(call, call[3], call[4], true); })
          .gives_dtype_of(0)
          .infers(same_shape),
      row("com.microsoft.SkipSimplifiedLayerNormalization", "x, skip, gamma, bias?", {epsilon}, AsBuilt,
          [](OpCall& call) { return skip_norm(call, {}, call[3], false); })
          .gives_dtype_of(0)
          .infers(same_shape),
      row("com.microsoft.EmbedLayerNormalization",
          "input_ids:index, segment_ids?:index, word_embedding?, position_embedding?, segment_embedding?, gamma?, "
          "beta?, mask?:index, position_ids?:index",
          {epsilon}, AsBuilt, build_embed_norm)
          .ignores({"mask_index_type"})
          .gives_dtype_of(2)
          .infers([](const Translation& t, ValueInfo& y) {
            y.rank = 3;
            y.width = t.input(2).width;
          }),
  };
}

}  // namespace gradc::onnx
