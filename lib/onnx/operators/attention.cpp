// Attention, with its cache and grouped heads, and RotaryEmbedding.
#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>

#include "onnx/operators/families.h"
#include "onnx/operators/heads.h"
#include "ops/attention.h"

namespace gradc::onnx {
namespace {

// To [batch, heads, positions, depth], from that or from [batch, positions, heads * depth].
Value split_heads(OpCall& call, Value x, std::string_view count) {
  require_rank(x, "a tensor of heads", 3, 4);
  if (x.rank() == 4) return x;
  if (!call.has(count)) fail("a tensor of rank 3 needs the attribute '{}'", count);
  return split_into_heads(x, call.integers(count, 1, 1)[0]);
}

Value with_heads_like(Value given, Value x) { return given.rank() == 4 ? x : join_heads(x); }

// The position among the keys of each query, as [batch or 1, 1, queries, 1].
Value query_positions(OpCall& call, Value q) {
  const Value own = reshape(iota(call.graph(), DType::I64, q.dim(2)), {1, 1, q.dim(2), 1});
  if (call[4]) return own + static_cast<double>(call[4].dim(2));
  if (!call[6]) return own;
  return own + reshape(convert(call[6], DType::I64), {q.dim(0), 1, 1, 1}) - static_cast<double>(q.dim(2));
}

std::optional<double> window_size(OpCall& call, std::string_view side) {
  const int64_t size = call.integers(side, 1, -1)[0];
  return size < 0 ? std::nullopt : std::optional(static_cast<double>(size));
}

// What is added to the scores, or empty for nothing.
Value attention_bias(OpCall& call, Value q, int64_t keys, bool is_causal) {
  const Value key = iota(call.graph(), DType::I64, keys);
  Value bias;
  const auto allow = [&](Value is_allowed) {
    const Value term = where(is_allowed, number_like(q, 0), -kInfinity);
    bias = bias ? bias + term : term;
  };
  if (const Value mask = call[3]) {
    require_rank(mask, "mask", 1, 4);
    const bool spreads = call.flag("broadcast_mask") && mask.dim(-1) == 1;
    const std::vector<Padding> missing = {{0, spreads ? 0 : std::max<int64_t>(keys - mask.dim(-1), 0)}};
    if (mask.dtype() == DType::Bool) {
      allow(pad(mask, missing));
    } else {
      bias = pad(convert(mask, compute_type(q.dtype())), missing, Scalar::of_real(-kInfinity));
    }
  }
  const Value query = query_positions(call, q);
  if (is_causal) allow(key <= query);
  if (const std::optional<double> left = window_size(call, "left_window_size")) allow(key >= query - *left);
  if (const std::optional<double> right = window_size(call, "right_window_size")) allow(key <= query + *right);
  if (call[6]) allow(key < reshape(convert(call[6], DType::I64), {q.dim(0), 1, 1, 1}));
  return bias;
}

// The bias alone decides this, so a query that sees no key gives zeros even where its scores are NaN.
Value sees_a_key(Value bias) { return not_equal(reduce(Function::Max, bias, {bias.rank() - 1}), -kInfinity); }

// Softmax over the last axis, with zeros for a row of -inf.
Value softmax_or_zeros(Value scores) {
  const Value is_live = sees_a_key(scores);
  return where(is_live, softmax(where(is_live, scores, 0), scores.rank() - 1), 0);
}

Results build_attention(OpCall& call) {
  const Value q = split_heads(call, call[0], "q_num_heads");
  const auto present = [&](Value given, Value past) {
    const Value own = split_heads(call, given, "kv_num_heads");
    if (past) require_rank(past, "the past", 4, 4);
    if (past && past.dtype() != own.dtype()) fail("the past is {}, but what follows it is {}", past.type(), own.type());
    return past ? concat({past, own}, 2) : own;
  };
  const Value present_k = present(call[1], call[4]);
  const Value present_v = present(call[2], call[5]);
  if (present_k.dim(1) == 0 || q.dim(1) % present_k.dim(1) != 0) {
    fail("{} heads of queries do not divide among {} of keys", q.dim(1), present_k.dim(1));
  }
  if (!is_float(q.dtype()) || !is_float(present_v.dtype()))
    fail("q is {} and v is {}, but both must be floats", q.type(), present_v.type());

  const double scale = call.has("scale") ? call.number("scale") : 1 / std::sqrt(static_cast<double>(q.dim(3)));
  const double cap = call.number("softcap");
  const bool is_causal = call.flag("is_causal");
  const Value bias = attention_bias(call, q, present_k.dim(2), is_causal);
  const Value keep = call[3] || call[6] ? sees_a_key(bias) : Value();
  if (cap <= 0 && call.wanted_results() < 4 && present_v.dtype() == q.dtype()) {
    const AttentionOptions options{.scale = scale, .causal = is_causal && !call[4] && !call[6], .keep = keep};
    const Value rest = options.causal ? attention_bias(call, q, present_k.dim(2), false) : bias;
    const Value y = attention(q, present_k, present_v, rest, options);
    return {with_heads_like(call[0], convert(y, q.dtype())), present_k, present_v};
  }

  const Value k = repeat_each(present_k, 1, q.dim(1) / present_k.dim(1));
  const Value v = repeat_each(present_v, 1, q.dim(1) / present_k.dim(1));
  const Value products = matmul(q, swap_last_axes(k)) * scale;
  const Value capped = cap > 0 ? cap * tanh(products / cap) : products;
  const Value scores = bias ? capped + broadcast(bias, capped.shape()) : capped;
  const std::array stages = {products, capped, scores,
                             softmax_or_zeros(keep ? where(keep, scores, -kInfinity) : scores)};
  const int64_t shown = call.integer("qk_matmul_output_mode");
  if (shown < 0 || shown >= std::ssize(stages)) fail("qk_matmul_output_mode is 0 to 3, not {}", shown);
  const Value y = matmul(stages[3], convert(v, stages[3].dtype()));
  return {with_heads_like(call[0], convert(y, q.dtype())), present_k, present_v, convert(stages[shown], q.dtype())};
}

void translate_attention(Translation& t) {
  constexpr int64_t kFirstToPadMasks = 24;
  if (t.file.opset < kFirstToPadMasks && t.node.args.size() > 3) t.set("broadcast_mask", true);
}

// softmax(where(keep, scale * q keys, 0) + mask) v with the products of MatMul, which is attention at most ranks.
Value build_spelled_attention(OpCall& call) {
  const auto [q, keys, v, mask, keep] = std::array{call[0], call[1], call[2], call[3], call[4]};
  const bool is_guarded = call.choice("softmax") == "guarded";
  Value scores = matmul(q, keys) * call.number("scale");
  if (keep) scores = where(keep, scores, 0);
  if (mask) scores = scores + mask;
  const size_t axis = call.axis(scores);
  if (axis == scores.rank() - 1 && std::min({q.rank(), keys.rank(), v.rank()}) >= 2) {
    const AttentionSoftmax kind = is_guarded ? AttentionSoftmax::Guarded : AttentionSoftmax::Plain;
    const AttentionOptions options{.scale = call.number("scale"), .keep = keep, .softmax = kind, .broadcasts = true};
    return attention(q, swap_last_axes(keys), v, mask, options);
  }
  const Value weights = along_rows(softmax, scores, axis, call.flag("flatten"));
  return matmul(is_guarded ? where(is_nan(weights), 0, weights) : weights, v);
}

Value build_rotary(OpCall& call) {
  const Value x = split_heads(call, call[0], "num_heads");
  const int64_t depth = x.dim(3);
  const int64_t turned = call.integer("rotary_embedding_dim") == 0 ? depth : call.integer("rotary_embedding_dim");
  if (turned < 0 || turned > depth || turned % 2 != 0) fail("it cannot rotate {} of {} features", turned, depth);
  const auto angles = [&](Value cache) {
    require_rank(cache, "a cache of angles", call[3] ? 2 : 3, call[3] ? 2 : 3);
    return broadcast(call[3] ? take(cache, call[3], 0) : cache, {x.dim(0), x.dim(2), turned / 2});
  };
  return with_heads_like(call[0], rotate_front(x, angles(call[1]), angles(call[2]), call.flag("interleaved")));
}

}  // namespace

std::vector<Operator> attention_rows() {
  std::vector<Operator> rows = {
      row("Attention", "q, k, v:other, mask?:other, past_key?, past_value?:other, nonpad_kv_seqlen?:index",
          {{"is_causal", Flag, "0"},
           {"scale", Number},
           {"softcap", Number, "0"},
           {"q_num_heads", Integer},
           {"kv_num_heads", Integer},
           {"qk_matmul_output_mode", Integer, "0"},
           {"left_window_size", Integer, "-1"},
           {"right_window_size", Integer, "-1"},
           {"broadcast_mask", Flag, "false"}},
          AsBuilt, build_attention)
          .translated_by(translate_attention)
          .ignores({"softmax_precision"})
          .gives_dtype_of(0),
      row("SpelledAttention", "q, keys, v, mask?, keep?:other",
          {{"scale", Number, "1"},
           one_of("softmax", R"("plain")", {"plain", "guarded"}),
           {"axis", Integer, "-1"},
           {"flatten", Flag, "false"}},
          Float, build_spelled_attention)
          .matched_at("MatMul"),
      row("RotaryEmbedding", "x, cos_cache, sin_cache, position_ids?:index",
          {{"interleaved", Flag, "0"}, {"num_heads", Integer}, {"rotary_embedding_dim", Integer, "0"}}, Float,
          build_rotary)
          .constants_from(1),
  };
  std::ranges::move(microsoft_attention_rows(), std::back_inserter(rows));
  return rows;
}

}  // namespace gradc::onnx
