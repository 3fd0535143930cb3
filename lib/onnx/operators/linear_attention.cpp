// LinearAttention: a loop over the tokens, which carries a matrix for each head.
#include <cmath>

#include "graph/loops.h"
#include "onnx/operators/families.h"

namespace gradc::onnx {
namespace {

// [batch, time, heads * depth] -> [time, batch, heads, depth], in f32.
Value by_token_and_head(Value x, std::string_view role, Value query, int64_t heads) {
  require_rank(x, role, 3, 3);
  require_shape(x, role, {query.dim(0), query.dim(1), x.dim(2)});
  if (x.dim(2) == 0 || x.dim(2) % heads != 0)
    fail("{} {} does not split into {} heads", role, format_shape(x.shape()), heads);
  return move_axis(reshape(convert(x, DType::F32), {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 1, 0);
}

// Neighbouring heads share one of x's.
Value shared_among(Value x, size_t axis, int64_t heads) {
  const int64_t own = x.shape()[axis];
  if (heads % own != 0) fail("{} heads cannot share {}", heads, own);
  return repeat_each(x, axis, heads / own);
}

Results build_linear_attention(OpCall& call) {
  enum : uint8_t { kQuery, kKey, kValue, kPast, kDecay, kBeta };
  const std::string rule = call.choice("update_rule");
  for (const auto& [input, word] : {std::pair(kDecay, "gated"), std::pair(kBeta, "delta")}) {
    const bool is_needed = rule.find(word) != std::string::npos;
    if (is_needed != static_cast<bool>(call[input]))
      fail("the rule {} {} {}", rule, is_needed ? "needs" : "takes no", call.op().parameters()[input].name);
  }
  const Value query = call[kQuery];
  const int64_t query_heads = call.integers("q_num_heads", 1, 1)[0];
  const int64_t key_heads = call.integers("kv_num_heads", 1, 1)[0];
  const int64_t value_heads = call.integers("v_num_heads", 1, 0)[0];
  if (value_heads != 0 && query_heads != key_heads) fail("v_num_heads needs q_num_heads and kv_num_heads to be equal");
  const int64_t heads = value_heads != 0 ? value_heads : key_heads;  // Of the state.
  const int64_t output_heads = value_heads != 0 ? value_heads : query_heads;

  const Value q = shared_among(by_token_and_head(query, "query", query, query_heads), 2, output_heads);
  const Value k = shared_among(by_token_and_head(call[kKey], "key", query, key_heads), 2, heads);
  const Value v = by_token_and_head(call[kValue], "value", query, heads);
  const int64_t batch = query.dim(0);
  const int64_t time = query.dim(1);
  const int64_t depth = q.dim(3);
  require_shape(call[kKey], "key", {batch, time, key_heads * depth});
  const Value decay = call[kDecay] ? exp(by_token_and_head(call[kDecay], "decay", query, heads)) : Value();
  if (decay && decay.dim(3) != 1) require_shape(call[kDecay], "decay", {batch, time, heads * depth});
  if (call[kBeta] && call[kBeta].shape() != Shape{batch, time, 1})
    require_shape(call[kBeta], "beta", {batch, time, heads});
  const Value beta = call[kBeta] ? unsqueeze(move_axis(convert(call[kBeta], DType::F32), 1, 0), 3) : Value();
  const Shape state_shape = {batch, heads, depth, v.dim(3)};
  if (call[kPast]) require_shape(call[kPast], "past_state", state_shape);
  const Value first = call[kPast] ? convert(call[kPast], DType::F32) : fill(call.graph(), DType::F32, state_shape, {});

  const DType state_dtype = (call[kPast] ? call[kPast] : query).dtype();
  const Shape output_shape = {batch, time, output_heads * v.dim(3)};
  if (time == 0) {
    return {fill(call.graph(), query.dtype(), output_shape, {}), convert(first, state_dtype),
            fill(call.graph(), state_dtype, joined({Shape{batch, time}, part_of(state_shape, 1)}), {})};
  }

  LoopBuilder loop(call.graph(), {.steps = time});
  const Value carried = loop.carry(first);
  const Value key = unsqueeze(loop.element(k), 3);
  const Value kept = decay ? carried * unsqueeze(loop.element(decay), 3) : carried;
  Value written = unsqueeze(loop.element(v), 2);
  if (beta) written = unsqueeze(loop.element(beta), 2) * (written - sum(kept * key, {2}));
  const Value state = kept + key * written;
  const Value read = sum(shared_among(state, 1, output_heads) * unsqueeze(loop.element(q), 3), {2});
  loop.set_next(carried, state);
  loop.finish();

  const double scale = call.number("scale") != 0 ? call.number("scale") : 1 / std::sqrt(static_cast<double>(depth));
  return {convert(reshape(move_axis(loop.stack(read), 0, 1), output_shape) * scale, query.dtype()),
          convert(loop.last(carried), state_dtype), convert(move_axis(loop.stack(state), 0, 1), state_dtype)};
}

}  // namespace

std::vector<Operator> linear_attention_rows() {
  return {
      row("LinearAttention", "query, key, value, past_state?:other, decay?, beta?",
          {{"q_num_heads", Integer, "", true},
           {"kv_num_heads", Integer, "", true},
           {"v_num_heads", Integer, "0"},
           {"scale", Number, "0"},
           one_of("update_rule", R"("gated_delta")", {"linear", "gated", "delta", "gated_delta"})},
          AsBuilt, build_linear_attention)
          .ignores({"chunk_size"})
          .gives_dtype_of(0)
          .infers(same_rank),
  };
}

}  // namespace gradc::onnx
