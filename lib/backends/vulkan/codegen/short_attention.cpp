// shaders/short_attention.comp explains the teams and the splits.
#include <algorithm>

#include "backends/vulkan/codegen/attention_accesses.h"

namespace gradc::vulkan {
namespace {

constexpr int64_t kMostQuads = 8;  // Of a row, for each member.

int64_t members_for(int64_t widest, const Capabilities& device) {
  return std::min<int64_t>(power_of_two_above(ceil_div(widest, 4 * tuned("A_QUADS", 1))), device.subgroup_size);
}

// The output from contiguous partials[batch, head, query, split, pitch], which end in a highest score and a total.
RowKernel join_splits(const AttentionKernel& kernel, BufferId partials, int64_t splits, int64_t pitch) {
  Body body;
  const auto apply = [&](Function function, std::vector<ValueId> args) {
    return body.add({inst::Apply{function}, is_comparison(function) ? DType::Bool : DType::F32, std::move(args)});
  };
  const auto reduce = [&](Function function, ValueId x) { return body.add({inst::Reduce{function}, DType::F32, {x}}); };
  const auto load = [&](int64_t offset, int64_t step) {
    const int64_t query = splits * pitch;
    const int64_t head = kernel.queries * query;
    return body.load({partials, DType::F32, {offset, {kernel.heads * head, query, head, step, pitch}}});
  };
  const ValueId top = load(pitch - 4, 0);
  const ValueId weight = apply(Function::Exp, {apply(Function::Sub, {top, reduce(Function::Max, top)})});
  const ValueId total = reduce(Function::Add, apply(Function::Mul, {weight, load(pitch - 3, 0)}));
  ValueId result = apply(Function::Div, {reduce(Function::Add, apply(Function::Mul, {weight, load(0, 1)})), total});
  if (kernel.softmax == AttentionSoftmax::Safe) {
    const ValueId zero = body.add({inst::Constant{}, DType::F32});
    result = apply(Function::Where, {apply(Function::Eq, {total, zero}), zero, result});
  }
  body.stores.push_back({kernel.output, result});
  body.stores[0].access.element.strides.push_back(0);
  return {{kernel.batch, kernel.queries, kernel.heads, kernel.value_depth, splits}, 4, body};
}

}  // namespace

bool has_short_attention(const AttentionShape& shape, const Capabilities& device) {
  const int64_t widest = std::max(shape.depth, shape.value_depth);
  return shape.bounded && shape.dtype != DType::F64 && widest <= 4 * kMostQuads * members_for(widest, device);
}

void lower_short_attention(const AttentionKernel& kernel, Lowering& lowering) {
  const Capabilities& device = lowering.device;
  const int64_t widest = std::max(kernel.depth, kernel.value_depth);
  const int64_t members = members_for(widest, device);
  const int64_t quads = ceil_div(widest, 4 * members);
  int threads =
      std::min({device.max_threads, device.is_software ? 32 : tuned("A_THREADS", 512), static_cast<int>(64 * members)});
  while (threads * (16 * quads + 8) > device.shared_bytes) threads /= 2;
  threads = std::max(threads, device.subgroup_size);
  const int64_t keys_at_once = device.is_software ? 1 : std::max<int64_t>(tuned("A_KEYS", 8) / quads, 1);

  // Another dispatch takes as long as a few rounds of keys.
  const int64_t queries = kernel.batch * kernel.heads * kernel.queries;
  const int64_t seen = kernel.window > 0 ? std::min(kernel.window, kernel.keys) : kernel.keys;
  const int64_t rounds = ceil_div(seen, threads / members * keys_at_once);
  const int64_t to_fill = rounds > tuned("A_ROUNDS", 6) ? std::min(rounds, 2 * device.compute_units / queries) : 1;
  const int64_t splits = std::max(to_fill, ceil_div(rounds, 4096));  // lavapipe ends loops after 65,535 iterations.
  const int64_t pitch = round_up(kernel.value_depth, 4 * members) + 4;
  std::optional<BufferId> partials;
  if (splits > 1) partials = lowering.add_scratch(queries * splits * pitch * size_of(DType::F32));

  ShaderWriter shader(lowering, threads);
  shader.use_subgroups();
  shader.reach(queries * splits * pitch + kernel.keys);
  const AttentionAccesses rows(kernel, shader, false);
  std::string accesses = rows.write_length();
  accesses += rows.write_load("own1", &kernel.q, kernel.queries, kernel.depth);
  accesses += rows.write_load("streamed1", &kernel.k, kernel.keys, kernel.depth);
  accesses += rows.write_load("streamed2", &kernel.v, kernel.keys, kernel.value_depth);
  accesses += rows.write_store("2", partials ? nullptr : &kernel.output, kernel.queries, kernel.value_depth);
  shader.dispatch(ShortAttentionParameters{.is_causal = kernel.causal,
                                           .is_plain = kernel.softmax == AttentionSoftmax::Plain,
                                           .window = kernel.window,
                                           .scale = write_scale(kernel, shader),
                                           .queries = kernel.queries,
                                           .depth = kernel.depth,
                                           .value_depth = kernel.value_depth,
                                           .members = members,
                                           .keys = keys_at_once,
                                           .splits = splits,
                                           .partials = shader.buffer(partials),
                                           .accesses = accesses},
                  queries * splits, static_cast<double>(queries * seen) * static_cast<double>(8 * widest));
  if (!partials) return;
  lowering.barrier();
  lower(join_splits(kernel, *partials, splits, pitch), lowering);
}

}  // namespace gradc::vulkan
