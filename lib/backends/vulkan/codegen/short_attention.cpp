// shaders/short_attention.comp explains the teams and the splits.
#include <algorithm>

#include "backends/vulkan/codegen/attention_accesses.h"

namespace gradc::vulkan {
namespace {

constexpr int64_t kMostQuads = 8;  // Of a row, for each member.
constexpr int64_t kMostSplits = 16;

int64_t members_for(int64_t widest, const Capabilities& device) {
  return std::min<int64_t>(power_of_two_above(ceil_div(widest, 4 * tuned("A_QUADS", 2))), device.subgroup_size);
}

}  // namespace

bool has_short_attention(const AttentionShape& shape, const Capabilities& device) {
  const int64_t widest = std::max(shape.depth, shape.value_depth);
  // lavapipe ends a thread's loops after 65,535 iterations.
  if (device.is_software && shape.keys > 32768) return false;
  return shape.bounded && shape.dtype != DType::F64 &&
         widest <= std::min<int64_t>(4 * kMostQuads * members_for(widest, device), 512);
}

void lower_short_attention(const AttentionKernel& kernel, Lowering& lowering) {
  const Capabilities& device = lowering.device;
  const int64_t widest = std::max(kernel.depth, kernel.value_depth);
  const int64_t members = members_for(widest, device);
  const int64_t quads = ceil_div(widest, 4 * members);
  int threads =
      std::min({device.max_threads, device.is_software ? 32 : tuned("A_THREADS", 256), static_cast<int>(64 * members)});
  while (threads * (16 * quads + 28) > device.shared_bytes) threads /= 2;
  threads = std::max({threads, device.subgroup_size, static_cast<int>(power_of_two_above(quads) * members)});
  const int64_t keys_at_once = device.is_software ? 1 : std::max<int64_t>(tuned("A_KEYS", 4) / quads, 1);

  // Joining splits takes about as long as a round of keys.
  const int64_t queries = kernel.batch * kernel.heads * kernel.queries;
  const int64_t seen = kernel.window > 0 ? std::min(kernel.window, kernel.keys) : kernel.keys;
  const int64_t rounds = ceil_div(seen, threads / members * keys_at_once);
  const int64_t to_fill = std::clamp<int64_t>(tuned("A_FILL", 4) * device.compute_units / queries, 1, kMostSplits);
  const int64_t splits = rounds > tuned("A_ROUNDS", 2) ? ceil_div(rounds, ceil_div(rounds, to_fill)) : 1;
  std::optional<BufferId> partials;
  std::optional<BufferId> arrivals;
  if (splits > 1) {
    partials =
        lowering.add_scratch(queries * splits * (round_up(kernel.value_depth, 4 * members) + 4) * size_of(DType::F32));
    arrivals = lowering.add_counters(queries);
  }

  ShaderWriter shader(lowering, threads);
  shader.use_subgroups();
  const AttentionAccesses rows(kernel, shader, false);
  std::string accesses = rows.write_length();
  accesses += rows.write_load("own1", &kernel.q, kernel.queries, kernel.depth);
  accesses += rows.write_load("streamed1", &kernel.k, kernel.keys, kernel.depth);
  accesses += rows.write_load("streamed2", &kernel.v, kernel.keys, kernel.value_depth);
  accesses += rows.write_store("2", &kernel.output, kernel.queries, kernel.value_depth);
  shader.dispatch(
      ShortAttentionParameters{
          .is_causal = kernel.causal,
          .is_plain = kernel.softmax == AttentionSoftmax::Plain,
          .window = kernel.window,
          .scale = write_scale(kernel, shader),
          .queries = kernel.queries,
          .capacity = kernel.keys,
          .depth = kernel.depth,
          .value_depth = kernel.value_depth,
          .members = members,
          .joiners = std::min<int64_t>({device.subgroup_size, 8, threads / members / power_of_two_above(quads)}),
          .keys = keys_at_once,
          .splits = splits,
          .partials = shader.buffer(partials),
          .arrivals = shader.buffer(arrivals),
          .accesses = accesses},
      queries * splits, static_cast<double>(queries * seen) * static_cast<double>(8 * widest));
}

}  // namespace gradc::vulkan
