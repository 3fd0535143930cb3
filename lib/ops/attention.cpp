// Scaled dot-product attention: the primitive, with its operands laid out for the kernel, and its decomposition.
#include "ops/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "autodiff/gradients.h"
#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

using prim::Attention;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Over the last axis.
Value attention_weights(Value scores, AttentionSoftmax kind) {
  const size_t keys = scores.rank() - 1;
  if (kind == AttentionSoftmax::Plain) return softmax(scores, keys);
  if (kind == AttentionSoftmax::Guarded) {
    const Value plain = softmax(scores, keys);
    return as_softmax_of(scores, keys, where(is_nan(plain), 0, plain));
  }
  const Value peak = reduce(Function::Max, scores, {keys});
  const Value is_empty = equal(peak, -kInfinity);
  const Value weights = exp(scores - where(is_empty, 0, peak));
  return as_softmax_of(scores, keys, weights * where(is_empty, 0, 1 / sum(weights, {keys})));
}

// Whether each query sees each key, where the causal queries are those from `first` on.
Value sees_key(const Attention& how, Value first, int64_t queries, int64_t keys) {
  const Value key = iota(first.graph(), first.dtype(), keys);
  const Value own = reshape(iota(first.graph(), first.dtype(), queries), {queries, 1}) + first;
  return how.window == 0 ? key <= own : (key <= own) & (key > own - static_cast<double>(how.window));
}

Value additive(Value mask, Value q) {
  if (!mask) return number_like(q, 0);
  if (is_integer(mask.dtype())) fail("the mask is {}: cast it to bool, or to a float to add it", name_of(mask.dtype()));
  return is_float(mask.dtype()) ? convert(mask, compute_type(q.dtype())) : where(mask, number_like(q, 0), -kInfinity);
}

Value within_length(const Attention& how, Value mask, Value length, Value q, int64_t keys) {
  Value is_seen = iota(length.graph(), length.dtype(), keys) < length;
  if (how.causal)
    is_seen = is_seen & sees_key(how, maximum(length - static_cast<double>(q.dim(-2)), 0), q.dim(-2), keys);
  return where(is_seen, additive(mask, q), -kInfinity);
}

// A weight of zero would not hide a NaN.
Value without_unused_rows(Value x, Value length) {
  const Value row = reshape(iota(x.graph(), length.dtype(), x.dim(-2)), {x.dim(-2), 1});
  return convert(where(row < length, x, 0), x.dtype());
}

// A bounded attention's settings and operands, with a mask that does the length's work.
Attention unbounded(const Attention& how) { return {how.scale, false, how.softmax, how.decomposition}; }
std::vector<Value> with_mask_for_length(const Attention& how, const std::vector<Value>& inputs) {
  using enum Attention::Operand;
  const Value length = inputs[Attention::kLength];
  return {inputs[kQ], without_unused_rows(inputs[kK], length), without_unused_rows(inputs[kV], length),
          within_length(how, {}, length, inputs[kQ], inputs[kK].dim(-2))};
}

Value capped_decomposition(const Attention& how, const std::vector<Value>& inputs, double softcap) {
  using enum Attention::Operand;
  if (how.is_bounded) return capped_decomposition(unbounded(how), with_mask_for_length(how, inputs), softcap);
  Value scores = matmul(inputs[kQ], swap_last_axes(inputs[kK])) * how.scale;
  if (softcap != 0) scores = tanh(scores / softcap) * softcap;
  if (inputs.size() > kKeep) scores = where(inputs[kKeep], scores, 0);
  if (inputs.size() > kMask) scores = scores + inputs[kMask];
  if (how.causal) {
    const size_t keys = scores.rank() - 1;
    scores = where(positions_along(scores, keys) <= positions_along(scores, keys - 1), scores, -kInfinity);
  }
  return matmul(convert(attention_weights(scores, how.softmax), inputs[kV].dtype()), inputs[kV]);
}

Value decomposition(const Attention& how, const std::vector<Value>& inputs) {
  return capped_decomposition(how, inputs, 0);
}

std::vector<Value> gradients_of_decomposition(const Attention& how, std::vector<Value> inputs,
                                              const GradientRequest& request) {
  // Where the output is decomposed too, the two share this work.
  const auto sharing = request.output.graph().recomputing(false);
  std::ranges::transform(inputs, inputs.begin(), alias);
  return autodiff::gradients(decomposition(how, inputs), request.gradient, inputs, request.differentiable);
}

// Whether x is a transposed [..., positions, heads, depth], as it is when heads were split from a projection.
bool has_inner_heads(Value x) {
  while (is_identity(x.node())) x = x.arg(0);
  const auto* transposed = x.node().as<prim::View>();
  const size_t rank = x.rank();
  return transposed != nullptr && rank >= 3 && transposed->axes.size() == rank &&
         transposed->axes[rank - 2] == Affine::along(rank, rank - 3);
}

// The sizes of x along the last `count` axes before its rows.
Shape sizes_before_rows(Value x, size_t count) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), count + 2, 1);
  return {shape.end() - 2 - static_cast<ptrdiff_t>(count), shape.end() - 2};
}

// How many of the leading axes count as heads. The kernel writes contiguously, so taking heads as q has them makes the
// transposes around it cancel. Failing that, a mask should repeat along the whole of the batch or of the heads.
size_t count_head_axes(const Shape& leading, const std::vector<Value>& inputs) {
  if (has_inner_heads(inputs[Attention::kQ])) return 1;
  for (const Value mask : std::span(inputs).subspan(Attention::kMask)) {
    const Shape sizes = sizes_before_rows(mask, leading.size());
    if (sizes == leading || element_count(sizes) == 1) continue;
    const auto is_like_last = [&](int64_t size) { return (size == 1) == (sizes.back() == 1); };
    return std::find_if_not(sizes.rbegin(), sizes.rend(), is_like_last) - sizes.rbegin();
  }
  return 0;
}

// Between the user's [leading..., positions, depth] and the kernel's [batch, positions, heads, depth].
struct HeadGrouping {
  HeadGrouping(const Shape& leading, size_t head_axes)
      : leading(leading),
        head_axes(head_axes),
        batch(element_count(std::span(leading).first(leading.size() - head_axes))),
        heads(element_count(std::span(leading).last(head_axes))) {}

  Shape leading;
  size_t head_axes;
  int64_t batch;
  int64_t heads;

  // As [batch, heads, rows, columns]. Repeating x after its axes are merged, and not before, saves writing it out.
  Value grouped(Value x, int64_t rows, int64_t columns) const {
    const Shape sizes = sizes_before_rows(x, leading.size());
    const size_t batch_axes = leading.size() - head_axes;
    const bool varies_in_batch = element_count(std::span(sizes).first(batch_axes)) > 1;
    const bool varies_in_heads = element_count(std::span(sizes).last(head_axes)) > 1;
    Shape filled = with_leading(x.rank() > 1 ? x.dim(-2) : 1, x.rank() > 0 ? x.dim(-1) : 1);
    if (!varies_in_batch) std::fill_n(filled.begin(), batch_axes, 1);
    if (!varies_in_heads) std::fill_n(filled.rbegin() + 2, head_axes, 1);
    const Shape merged = {varies_in_batch ? batch : 1, varies_in_heads ? heads : 1, filled.rbegin()[1], filled.back()};
    return broadcast(reshape(broadcast(x, filled), merged), {batch, heads, rows, columns});
  }
  Value to_kernel(Value x) const { return move_axis(grouped(x, x.dim(-2), x.dim(-1)), 1, 2); }
  Value from_kernel(Value x) const { return reshape(move_axis(x, 2, 1), with_leading(x.dim(1), x.dim(3))); }
  Shape with_leading(int64_t rows, int64_t columns) const {
    Shape shape = leading;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  }
};

// See prim::Decomposable.
Value as_result(Value value, Value kernel, size_t result, std::vector<Value> operands) {
  operands.insert(operands.begin(), {value, kernel});
  return make_node(prim::Decomposable{result}, operands, value.dtype(), value.shape());
}

// The request's inputs are the user's operands, then the kernel's output and its log-sum-exp.
std::vector<Value> fused_gradients(const GradientRequest& request, const HeadGrouping& grouping) {
  using enum Attention::Operand;
  std::vector<Value> operands(request.inputs.begin(), request.inputs.end() - 2);
  const Value output = request.inputs[operands.size()];
  const Attention& how = *output.node().as<Attention>();
  // The kernel has no gradient of its own, and gives none for the mask.
  if (request.differentiable || (operands.size() > kMask && request.needed[kMask])) {
    return gradients_of_decomposition(how, operands, request);
  }
  std::vector<Value> args;
  for (size_t i = 0; i < operands.size(); ++i) args.push_back(output.arg(i));
  args.insert(args.begin() + prim::AttentionBack::kOutput,
              {output, grouping.to_kernel(convert(request.gradient, output.dtype())), request.inputs.back()});
  const Value kernel = make_node(prim::AttentionBack{how}, args, DType::F32, args[kQ].shape());
  std::vector<Value> slopes = {kernel, make_node(prim::Result{kK}, {kernel}, DType::F32, args[kK].shape()),
                               make_node(prim::Result{kV}, {kernel}, DType::F32, args[kV].shape())};
  for (Value& slope : slopes) slope = grouping.from_kernel(slope);
  for (const size_t i : {kQ, kK, kV})
    slopes[i] = as_result(autodiff::sum_to(slopes[i], operands[i].shape()), kernel, i, {request.gradient});
  return slopes;
}

Value fused(const std::vector<Value>& operands, const Attention& how, const HeadGrouping& grouping) {
  using enum Attention::Operand;
  const int64_t queries = operands[kQ].dim(-2);
  std::vector<Value> args = {grouping.to_kernel(operands[kQ]), grouping.to_kernel(operands[kK]),
                             grouping.to_kernel(operands[kV])};
  for (const Value for_each_score : std::span(operands).subspan(kMask)) {
    args.push_back(how.is_bounded ? grouping.grouped(for_each_score, 1, 1)
                                  : grouping.grouped(for_each_score, queries, operands[kK].dim(-2)));
  }
  const Value output =
      make_node(how, args, args[kQ].dtype(), {grouping.batch, queries, grouping.heads, args[kV].dim(-1)});
  if (how.is_bounded) {
    const auto by_mask = [how, grouping](const GradientRequest& request) {
      const auto sharing = request.output.graph().recomputing(false);
      std::vector<Value> inputs = request.inputs;
      std::ranges::transform(inputs, inputs.begin(), alias);
      const Value masked = fused(with_mask_for_length(how, inputs), unbounded(how), grouping);
      inputs.resize(Attention::kLength);
      return autodiff::gradients(masked, request.gradient, inputs, request.differentiable);
    };
    return as_result(with_gradient(grouping.from_kernel(output), operands, by_mask), output, 0, operands);
  }
  std::vector<Value> saved = operands;
  saved.push_back(output);
  saved.push_back(make_node(prim::Result{Attention::kLogSumExpResult}, {output}, DType::F32,
                            {grouping.batch, grouping.heads, queries, 2}));
  const auto rule = [grouping](const GradientRequest& request) { return fused_gradients(request, grouping); };
  return as_result(with_gradient(grouping.from_kernel(output), saved, rule), output, 0, operands);
}

Shape leading_axes(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Value with_rows(Value x, int64_t rows) {
  Shape shape = x.shape();
  shape[x.rank() - 2] = rows;
  return broadcast(x, shape);
}

// [leading..., queries, keys], where the leading axes are those of the result.
Shape shape_of_scores(Value q, Value k, Value v, Value mask, const AttentionOptions& options) {
  Shape scores =
      broadcast_shapes(broadcast_shapes(leading_axes(q.shape()), leading_axes(k.shape())), leading_axes(v.shape()));
  scores.insert(scores.end(), {q.dim(-2), k.dim(-2)});
  const auto fit = [&](std::string_view role, Value x) {
    if (!x) return;
    within(role, [&] {
      if (options.broadcasts) scores = broadcast_shapes(scores, x.shape());
      broadcast(x, scores);
    });
  };
  fit("mask", mask);
  fit("keep", options.keep);
  if (q.dim(-1) != k.dim(-1) || scores.back() != v.dim(-2)) {
    fail("q {}, k {} and v {} must be [..., queries, depth], [..., keys, depth] and [..., keys, any]",
         format_shape(q.shape()), format_shape(k.shape()), format_shape(v.shape()));
  }
  return scores;
}

// How many of q's heads share each head of x. It is 1 too where x has a single head, which broadcasts.
int64_t heads_sharing(Value q, Value x) {
  if (q.rank() < 3 || x.rank() < 3 || q.dim(-3) <= 1 || x.dim(-3) <= 1) return 1;
  if (q.dim(-3) % x.dim(-3) != 0) fail("{} heads of queries do not divide among {} of keys", q.dim(-3), x.dim(-3));
  return q.dim(-3) / x.dim(-3);
}

// Shaped to broadcast against the scores.
Value checked_key_length(Value length, const Shape& scores) {
  const Shape& given = length.shape();
  const auto fits = [](int64_t own, int64_t size) { return own == 1 || own == size; };
  if (length.size() != 1 &&
      (given.size() > scores.size() - 2 || !std::equal(given.begin(), given.end(), scores.begin(), fits))) {
    fail("key_length has shape {}, but must be a scalar, or fit the first of the leading axes {}", format_shape(given),
         format_shape(leading_axes(scores)));
  }
  const std::string failure = fmt::format("key_length must be from 0 to the number of keys, {}", scores.back());
  length =
      make_node(prim::CheckIndex{scores.back() + 1, failure}, {widen(length)}, compute_type(length.dtype()), given);
  Shape shape = given;
  shape.resize(scores.size(), 1);
  return reshape(convert(length, scores.back() > INT32_MAX ? DType::I64 : DType::I32), shape);
}

AttentionSoftmax softmax_named(std::string_view name) {
  if (name == "safe") return AttentionSoftmax::Safe;
  return name == "plain" ? AttentionSoftmax::Plain : AttentionSoftmax::Guarded;
}

}  // namespace

Value attention(Value q, Value k, Value v, Value mask, const AttentionOptions& options) {
  require_rank(q, "q", 2);
  require_rank(k, "k", 2);
  require_rank(v, "v", 2);
  const Value keep = options.keep;
  if (keep && keep.dtype() != DType::Bool) fail("keep is {}: cast it to bool", name_of(keep.dtype()));
  const auto for_each_head = [&](Value x) { return repeat_each(x, x.rank() - 3, heads_sharing(q, x)); };
  const bool shares_heads = heads_sharing(q, k) > 1 || heads_sharing(q, v) > 1;
  const Shape scores = shape_of_scores(q, for_each_head(k), for_each_head(v), mask, options);
  const Shape leading = leading_axes(scores);
  q = with_rows(q, scores[leading.size()]);
  k = with_rows(k, scores.back());
  if (options.window != 0 && !options.causal) fail("a window needs causal attention");
  const auto depth = static_cast<double>(std::max<int64_t>(q.dim(-1), 1));
  Attention how{options.scale.value_or(1 / std::sqrt(depth)), options.causal, options.softmax, decomposition};
  how.window = options.window < std::max(scores.back(), q.dim(-2)) ? options.window : 0;
  const Value length = options.key_length ? checked_key_length(options.key_length, scores) : Value();
  how.is_bounded = length && !mask && !keep && length.dtype() == DType::I32 && how.softmax != AttentionSoftmax::Guarded;
  if (length && !how.is_bounded) {
    mask = within_length(how, mask, length, q, scores.back());
    how = unbounded(how);
    if (length.rank() > 2 && length.dim(-3) > 1) k = for_each_head(k), v = for_each_head(v);
    k = without_unused_rows(k, length);
    v = without_unused_rows(v, length);
  } else if (!length && how.window != 0) {
    const Value is_seen = sees_key(how, fill(q.graph(), DType::I64, {}, {}), q.dim(-2), scores.back());
    mask = where(is_seen, additive(mask, q), -kInfinity);
    how.window = 0;
  }

  std::vector<Value> inputs = {q, for_each_head(k), for_each_head(v)};
  if (how.is_bounded) inputs.push_back(length);
  if (mask || keep) inputs.push_back(additive(mask, q));
  if (keep) inputs.push_back(keep);
  const bool is_empty = element_count(leading) == 0 || q.size() == 0 || k.size() == 0 || v.size() == 0;
  if (is_empty || q.dtype() == DType::F64 || options.softcap != 0)
    return capped_decomposition(how, inputs, options.softcap);
  // The kernel reads a shared head in place only if it is among its heads.
  return fused(inputs, how, {leading, shares_heads ? 1 : count_head_axes(leading, inputs)});
}

std::vector<Op> attention_ops() {
  return {
      {"attention",
       "q, k, v, mask?:other, keep?:other, key_length?:index",
       {{"causal", AttributeType::Flag, "false"},
        {"scale", AttributeType::Number},
        one_of("softmax", R"("safe")", {"safe", "plain", "guarded"}),
        {"broadcast", AttributeType::Flag, "false"},
        {"window", AttributeType::Integer, "0"},
        {"softcap", AttributeType::Number, "0"}},
       Typing::Float,
       "softmax(where(keep, scale * q k^T, 0) + mask) v. A bool mask attends where true; scale defaults to "
       "1 / sqrt(depth). A row of -inf has zero weights under softmax safe, and NaN under plain; guarded turns all NaN "
       "weights to zero. With broadcast, mask and keep may widen the scores. k and v may have fewer heads than q. Only "
       "the first key_length keys count. With a window, a causal query sees only that many keys. With a softcap c, a "
       "scaled score s becomes c * tanh(s / c).",
       [](OpCall& call) {
         AttentionOptions options{.causal = call.flag("causal"),
                                  .keep = call[4],
                                  .key_length = call[5],
                                  .softmax = softmax_named(call.choice("softmax")),
                                  .broadcasts = call.flag("broadcast"),
                                  .window = call.integers("window", 1, 0)[0],
                                  .softcap = call.number("softcap")};
         if (!std::isfinite(options.softcap) || options.softcap < 0)
           fail("attribute 'softcap' must be finite and not negative, not {}", options.softcap);
         if (call.has("scale")) options.scale = call.number("scale");
         return attention(call[0], call[1], call[2], call[3], options);
       }},
  };
}

}  // namespace gradc
