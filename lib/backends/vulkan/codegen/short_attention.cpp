// shaders/short_attention.comp explains the teams and the splits.
#include <algorithm>

#include "backends/vulkan/codegen/attention_accesses.h"

namespace gradc::vulkan {
namespace {

constexpr int64_t kMostQuads = 8;  // Of a row, for each member.
constexpr int64_t kMostSplits = 16;

int64_t members_for(int64_t widest, const Capabilities& device) {
  return std::min<int64_t>(power_of_two_above(ceil_div(widest, 8)), device.subgroup_size);
}

struct ShortLayout {
  int64_t members = 1;
  int64_t quads = 1;  // Rounded up to a power of two.
  int64_t keys = 1;
  int threads = 0;
  int64_t splits = 1;
};

ShortLayout choose_short_layout(const AttentionKernel& kernel, int64_t seen, const Capabilities& device) {
  const int64_t widest = std::max(kernel.depth, kernel.value_depth);
  ShortLayout layout{members_for(widest, device)};
  layout.quads = power_of_two_above(ceil_div(widest, 4 * layout.members));
  layout.keys = device.is_software ? 1 : std::max<int64_t>(4 / layout.quads, 1);
  const auto rounds_with = [&](int64_t wanted) {
    int64_t threads = std::min({wanted, int64_t{device.max_threads}, 64 * layout.members});
    while (threads * (16 * layout.quads + 28) > device.shared_bytes) threads /= 2;
    layout.threads =
        static_cast<int>(std::max({threads, int64_t{device.subgroup_size}, layout.quads * layout.members}));
    return ceil_div(seen, layout.threads / layout.members * layout.keys);
  };
  // Joining splits takes about as long as two rounds of keys.
  if (rounds_with(device.is_software ? 32 : 512) <= 3) return layout;
  const int64_t rounds = rounds_with(device.is_software ? 32 : 256);
  const int64_t queries = kernel.batch * kernel.heads * kernel.queries;
  const int64_t to_fill = std::clamp<int64_t>(4 * int64_t{device.compute_units} / queries, 1, kMostSplits);
  layout.splits = ceil_div(rounds, ceil_div(rounds, to_fill));
  return layout;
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
  const int64_t queries = kernel.batch * kernel.heads * kernel.queries;
  const int64_t seen = kernel.window > 0 ? std::min(kernel.window, kernel.keys) : kernel.keys;
  const auto [members, quads, keys_at_once, threads, splits] = choose_short_layout(kernel, seen, device);
  std::optional<BufferId> partials;
  std::optional<BufferId> arrivals;
  if (splits > 1) {
    partials =
        lowering.add_scratch(queries * splits * (round_up(kernel.value_depth, 4 * members) + 4) * size_of(DType::F32));
    arrivals = lowering.add_counters(queries);
  }

  ShaderWriter shader(lowering, threads);
  shader.reach(2 * kernel.keys);
  shader.use_subgroups();
  const AttentionAccesses rows(kernel, shader, false);
  std::string accesses = rows.write_length();
  accesses += rows.write_load("own1", &kernel.q, kernel.queries, kernel.depth);
  accesses += rows.write_load("streamed1", &kernel.k, kernel.keys, kernel.depth);
  accesses += rows.write_load("streamed2", &kernel.v, kernel.keys, kernel.value_depth);
  accesses += rows.write_store("2", &kernel.output, kernel.queries, kernel.value_depth);
  shader.dispatch(
      ShortAttentionParameters{.is_causal = kernel.causal,
                               .is_plain = kernel.softmax == AttentionSoftmax::Plain,
                               .window = kernel.window,
                               .scale = write_scale(kernel, shader),
                               .queries = kernel.queries,
                               .capacity = kernel.keys,
                               .depth = kernel.depth,
                               .value_depth = kernel.value_depth,
                               .members = members,
                               .joiners = std::min<int64_t>({device.subgroup_size, 8, threads / members / quads}),
                               .keys = keys_at_once,
                               .splits = splits,
                               .partials = shader.buffer(partials),
                               .arrivals = shader.buffer(arrivals),
                               .accesses = accesses},
      queries * splits,
      static_cast<double>(queries * seen) * static_cast<double>(4 * (kernel.depth + kernel.value_depth)));
}

}  // namespace gradc::vulkan
