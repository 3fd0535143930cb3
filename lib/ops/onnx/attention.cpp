// Attention, with its cache and grouped heads, and RotaryEmbedding.
#include <cmath>

#include "ops/layers.h"
#include "ops/onnx/support.h"

namespace gradc::onnx {
namespace {

// To [batch, heads, positions, depth], from that or from [batch, positions, heads * depth].
Value split_heads(OpCall& call, Value x, std::string_view count) {
  require_rank(x, "a tensor of heads", 3, 4);
  if (x.rank() == 4) return x;
  if (!call.has(count)) fail("a tensor of rank 3 needs the attribute '{}'", count);
  const int64_t heads = call.integers(count, 1, 1)[0];
  return move_axis(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 2, 1);
}

Value with_heads_like(Value given, Value x) {
  return given.rank() == 4 ? x : reshape(move_axis(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

// What is added to the scores, or empty for nothing. `causal_from` is the key at which the first query stands.
Value attention_bias(OpCall& call, Value q, int64_t keys, std::optional<int64_t> causal_from) {
  const Value key = iota(call.graph(), DType::I64, keys);
  Value bias;
  const auto allow = [&](Value is_allowed) { bias = where(is_allowed, bias ? bias : number_like(q, 0), -kInfinity); };
  if (const Value mask = call[3]) {
    require_rank(mask, "mask", 1, 4);
    const std::vector<Padding> missing = {{0, std::max<int64_t>(keys - mask.dim(-1), 0)}};
    if (mask.dtype() == DType::Bool) {
      allow(pad(mask, missing));
    } else {
      bias = pad(convert(mask, compute_type(q.dtype())), missing, Scalar::of_real(-kInfinity));
    }
  }
  if (causal_from) {
    allow(key <= unsqueeze(iota(call.graph(), DType::I64, q.dim(2)), 1) + static_cast<double>(*causal_from));
  }
  if (call[6]) allow(key < reshape(convert(call[6], DType::I64), {q.dim(0), 1, 1, 1}));
  return bias;
}

Results build_attention(OpCall& call) {
  const Value q = split_heads(call, call[0], "q_num_heads");
  const auto present = [&](Value given, Value past) {
    const Value own = split_heads(call, given, "kv_num_heads");
    if (past) require_rank(past, "the past", 4, 4);
    return past ? concat({past, own}, 2) : own;
  };
  const Value present_k = present(call[1], call[4]);
  const Value present_v = present(call[2], call[5]);
  if (present_k.dim(1) == 0 || q.dim(1) % present_k.dim(1) != 0) {
    fail("{} heads of queries do not divide among {} of keys", q.dim(1), present_k.dim(1));
  }
  const Value k = repeat_each(present_k, 1, q.dim(1) / present_k.dim(1));
  const Value v = repeat_each(present_v, 1, q.dim(1) / present_k.dim(1));

  const double scale = call.has("scale") ? call.number("scale") : 1 / std::sqrt(static_cast<double>(q.dim(3)));
  const double cap = call.number("softcap");
  const int64_t past = call[4] ? call[4].dim(2) : 0;
  const bool fuses = cap <= 0 && call.node().results.size() < 3;
  const bool kernel_masks = fuses && call.flag("is_causal") && past == 0;
  const Value bias =
      attention_bias(call, q, k.dim(2), call.flag("is_causal") && !kernel_masks ? std::optional(past) : std::nullopt);
  if (fuses) {
    const Value y = attention(q, k, v, bias, {scale, kernel_masks}, call.environment().target());
    return {with_heads_like(call[0], y), present_k, present_v};
  }

  std::vector<Value> stages = {matmul(q, swap_last_axes(k)) * scale};
  stages.push_back(bias ? stages[0] + broadcast(bias, stages[0].shape()) : stages[0]);
  stages.push_back(cap > 0 ? where(equal(stages[1], -kInfinity), -kInfinity, cap * tanh(stages[1] / cap)) : stages[1]);
  stages.push_back(softmax(stages[2], 3));
  const int64_t shown = call.integer("qk_matmul_output_mode");
  if (shown < 0 || shown >= std::ssize(stages)) fail("qk_matmul_output_mode is 0 to 3, not {}", shown);
  return {with_heads_like(call[0], matmul(stages[3], v)), present_k, present_v, stages[shown]};
}

Value build_rotary(OpCall& call) {
  const Value x = split_heads(call, call[0], "num_heads");
  const int64_t depth = x.dim(3);
  const int64_t turned = call.integer("rotary_embedding_dim") == 0 ? depth : call.integer("rotary_embedding_dim");
  if (turned < 0 || turned > depth || turned % 2 != 0) fail("it cannot rotate {} of {} features", turned, depth);
  const auto angles = [&](Value cache) {
    require_rank(cache, "a cache of angles", call[3] ? 2 : 3, call[3] ? 2 : 3);
    return unsqueeze(broadcast(call[3] ? take(cache, call[3], 0) : cache, {x.dim(0), x.dim(2), turned / 2}), 1);
  };
  const Value rotated =
      rotate_pairs(slice(x, 3, 0, turned), angles(call[1]), angles(call[2]), call.flag("interleaved"));
  return with_heads_like(call[0], concat({widen(rotated), widen(slice(x, 3, turned, depth - turned))}, 3));
}

}  // namespace

std::vector<Op> attention_rows() {
  return {
      row("Attention", "q, k, v, mask?:other, past_key?, past_value?, nonpad_kv_seqlen?:index",
          {{"is_causal", Flag, "0"},
           {"scale", Number},
           {"softcap", Number, "0"},
           {"q_num_heads", Integer},
           {"kv_num_heads", Integer},
           {"qk_matmul_output_mode", Integer, "0"}},
          Float, build_attention),
      row("RotaryEmbedding", "x, cos_cache, sin_cache, position_ids?:index",
          {{"interleaved", Flag, "0"}, {"num_heads", Integer}, {"rotary_embedding_dim", Integer, "0"}}, Float,
          build_rotary),
  };
}

}  // namespace gradc::onnx
