#include <algorithm>
#include <cmath>

#include "backends/vulkan/codegen/attention_accesses.h"

namespace gradc::vulkan {
namespace {

constexpr int64_t kCachedBytes = 16 << 20;  // What a large GPU's last cache keeps of a stream.
constexpr double kCostOfDoubled = 0.85;     // Of a row whose subgroup has two matrices of them, against one.

// shaders/attention.glsl explains the passes and the terms.
enum class AttentionPass : uint8_t { Forward, QueryGradient, KeyGradient };

struct Layout {
  bool uses_matrices = false;
  int threads = 128;
  int members = 1;  // Threads that share a row.
  int part = 1;     // Rows that a team or a subgroup owns.
  int own_tile = 0;
  int stream_tile = 0;
  int block = 0;
};

// The largest tile of streamed rows, from `most` down to the layout's block, whose two stages fit in `room`.
std::optional<Layout> with_stream_tile(Layout layout, int64_t runs, int most, int room) {
  for (layout.stream_tile = most; layout.stream_tile >= layout.block; layout.stream_tile /= 2) {
    if (2 * layout.stream_tile * ((runs | 1) * 16 + 12) <= room) return layout;
  }
  return std::nullopt;
}

// Of the busiest compute unit.
double rows_per_unit(int own_tile, int64_t heads, int64_t rows, const Capabilities& device) {
  const int64_t tiles = ceil_div(heads * ceil_div(rows, own_tile), device.compute_units);
  return static_cast<double>(tiles * own_tile);
}

// `heads` are counted through the batch, and are 0 where tiles differ in their work.
std::optional<Layout> matrix_layout(const AttentionShape& shape, AttentionPass pass, int64_t heads,
                                    const Capabilities& device) {
  const int64_t widest = std::max(shape.depth, shape.value_depth);
  const int side = device.matrix.rows;
  if (!device.has_matrices(shape.dtype) || !device.matrix.is_square() || widest > 8 * side) return std::nullopt;
  // A subgroup has a thread for each run of an operand, and a quad of sums for each thread.
  if (device.subgroup_size < side * side / 8 || device.subgroup_size > side * side / 4) return std::nullopt;
  Layout layout{.uses_matrices = true, .threads = side * side / 2, .block = 2 * side};
  // A second matrix of rows halves the reads of shared memory, where registers allow and there are rows enough.
  const bool has_room = widest <= 64 && device.most_matrix_sums > Capabilities{}.most_matrix_sums;
  const bool doubles = pass == AttentionPass::Forward && has_room && shape.queries >= 512;
  layout.part = doubles ? 2 * side : side;
  // Tiles of six matrices may fill the last round of workgroups better.
  const int usual_tile = layout.threads / device.subgroup_size * layout.part;
  if (doubles && 6 * device.subgroup_size <= device.max_threads &&
      rows_per_unit(6 * side, heads, shape.queries, device) <
          kCostOfDoubled * rows_per_unit(usual_tile, heads, shape.queries, device)) {
    layout.threads = 6 * device.subgroup_size;
    layout.part = side;
  }
  const int subgroups = layout.threads / device.subgroup_size;
  layout.own_tile = subgroups * layout.part;
  const int64_t runs = side / 8 * (ceil_div(shape.depth, side) + ceil_div(shape.value_depth, side));
  const int desks = subgroups * side * (side / 4 + 1) * 16;
  return with_stream_tile(layout, runs, std::min(4 * side, layout.own_tile), device.shared_bytes - desks - 4 * side);
}

std::optional<Layout> team_layout(const AttentionShape& shape, AttentionPass pass, const Capabilities& device) {
  // A member has at most 16 elements of a row, and where registers are few, 8 if it can.
  const int64_t widest = std::max(shape.depth, shape.value_depth);
  int64_t members = power_of_two_above(ceil_div(widest, 16));
  if (members > device.subgroup_size) return std::nullopt;
  const bool is_tight = device.has_few_registers() && !device.is_software;
  if (is_tight) members = std::min<int64_t>(power_of_two_above(ceil_div(widest, 8)), device.subgroup_size);
  Layout layout{.members = static_cast<int>(members), .part = 2, .block = pass == AttentionPass::Forward ? 8 : 4};
  if (is_tight) layout = {.members = layout.members, .part = 1, .block = widest > 8 * members ? 1 : layout.block / 2};
  if (device.is_software) layout = {.threads = 32, .members = layout.members, .part = 1, .block = 1};
  layout.own_tile = layout.threads / layout.members * layout.part;
  const int64_t runs = members * (ceil_div(shape.depth, 4 * members) + ceil_div(shape.value_depth, 4 * members));
  return with_stream_tile(layout, runs, device.is_software ? 8 : is_tight ? 16 : 32, device.shared_bytes);
}

std::optional<Layout> choose_layout(const AttentionShape& shape, AttentionPass pass, int64_t heads,
                                    const Capabilities& device) {
  if (const auto layout = matrix_layout(shape, pass, heads, device)) return layout;
  return team_layout(shape, pass, device);
}

AttentionShape shape_of(const AttentionKernel& kernel, bool backward) {
  return {kernel.q.dtype,     kernel.queries,          kernel.keys, kernel.depth,
          kernel.value_depth, kernel.mask.has_value(), backward,    kernel.length.has_value()};
}

// Which tensor plays each part. Those that a pass has no use for are null.
struct Roles {
  const Access* own1;
  const Access* own2;
  const Access* streamed1;
  const Access* streamed2;
  const Access* result1;
  const Access* result2;
};

class AttentionWriter {
 public:
  AttentionWriter(const AttentionKernel& kernel, AttentionPass pass, Lowering& lowering)
      : kernel_(kernel),
        pass_(pass),
        layout_(*choose_layout(shape_of(kernel, pass != AttentionPass::Forward), pass,
                               kernel.causal ? 0 : kernel.batch * kernel.heads, lowering.device)),
        shader_(lowering, layout_.threads),
        owned_(pass == AttentionPass::KeyGradient ? kernel.keys : kernel.queries),
        streamed_(pass == AttentionPass::KeyGradient ? kernel.queries : kernel.keys) {}

  void run(const Roles& roles, std::optional<BufferId> delta) {
    const int64_t heads = kernel_.batch * kernel_.heads;
    shader_.use_math();
    shader_.use_subgroups();
    if (layout_.uses_matrices) shader_.use_matrices(kernel_.q.dtype);
    shader_.reach(2 * heads * kernel_.queries);
    const bool is_guarded = kernel_.softmax == AttentionSoftmax::Guarded;
    const int64_t head_bytes = streamed_ * (kernel_.depth + kernel_.value_depth) * size_of(kernel_.q.dtype);
    const AttentionParameters parameters{
        .is_forward = pass_ == AttentionPass::Forward,
        .owns_keys = pass_ == AttentionPass::KeyGradient,
        .is_causal = kernel_.causal,
        .is_masked = kernel_.mask.has_value(),
        .has_keep = kernel_.keep.has_value(),
        .is_plain = kernel_.softmax == AttentionSoftmax::Plain,
        .is_guarded = is_guarded,
        .is_bounded = kernel_.length.has_value(),
        .window = kernel_.window,
        .scale = write_scale(kernel_, shader_),
        // A guard must see a score that the scale takes to infinity.
        .scales_late = !kernel_.mask && kernel_.scale > 1e-6 && (!is_guarded || kernel_.scale <= 1),
        .heads = heads,
        .head_band = std::clamp<int64_t>(kCachedBytes / head_bytes, 1, heads),
        .queries = kernel_.queries,
        .own_count = owned_,
        .stream_count = streamed_,
        .depth = kernel_.depth,
        .value_depth = kernel_.value_depth,
        .members = layout_.members,
        .part = layout_.part,
        .own_tile = layout_.own_tile,
        .stream_tile = layout_.stream_tile,
        .block = layout_.block,
        .log_sum_exp = shader_.buffer(kernel_.log_sum_exp),
        .delta = shader_.buffer(delta),
        .mask_pitch = mask_pitch(),
        .accesses = write_accesses(roles)};

    const double products = static_cast<double>(heads * owned_) * static_cast<double>(streamed_) *
                            static_cast<double>(kernel_.depth + kernel_.value_depth);
    shader_.dispatch(parameters, heads * ceil_div(owned_, layout_.own_tile),
                     products * (pass_ == AttentionPass::KeyGradient ? 3 : 2));
  }

 private:
  // In quads, if the mask can be read as whole matrices.
  std::optional<std::string> mask_pitch() const {
    if (!layout_.uses_matrices || !kernel_.mask || kernel_.keep || pass_ == AttentionPass::KeyGradient ||
        owned_ % shader_.device().matrix.rows != 0)
      return std::nullopt;
    const Shape scores = {kernel_.batch, kernel_.heads, kernel_.queries, kernel_.keys};
    const int64_t pitch = kernel_.mask->element.strides[2];
    const bool suits = kernel_.mask->dtype == DType::F32 && pitch >= 0 && pitch < 1 << 24 &&
                       is_vector(*kernel_.mask, scores, {3, 4}, 4);
    return suits ? std::optional(std::to_string(pitch / 4)) : std::nullopt;
  }

  std::string write_accesses(const Roles& roles) {
    AttentionAccesses rows(kernel_, shader_, layout_.uses_matrices);
    std::string code = rows.write_length();
    code += rows.write_load("own1", roles.own1, owned_, kernel_.depth);
    code += rows.write_load("own2", roles.own2, owned_, kernel_.value_depth);
    code += rows.write_load("streamed1", roles.streamed1, streamed_, kernel_.depth);
    code += rows.write_load("streamed2", roles.streamed2, streamed_, kernel_.value_depth);
    code += rows.write_store("1", roles.result1, owned_, kernel_.depth);
    code += rows.write_store("2", roles.result2, owned_, kernel_.value_depth);
    const Indexer scores(shader_, {kernel_.batch, kernel_.heads, kernel_.queries, kernel_.keys},
                         {{"head", {0, 2}}, {"query", {2, 3}}, {"key", {3, 4}}});
    add_line(code, "float mask_of(Index query, Index key) {{ return {}; }}",
             kernel_.mask ? scores.load(*kernel_.mask) : "0.0");
    if (mask_pitch()) {
      add_line(code, "uint64_t mask_address(Index query, Index key) {{ return anchor({}, {}, 4); }}",
               shader_.buffer(kernel_.mask->buffer), scores.index(kernel_.mask->element));
    }
    // As a number: a GPU has few registers for bools, and would wait for each load.
    add_line(code, "float keep_of(Index query, Index key) {{ return float({}); }}",
             kernel_.keep ? scores.load({kernel_.keep->buffer, DType::U8, kernel_.keep->element}) : "1");
    return code;
  }

  const AttentionKernel& kernel_;
  AttentionPass pass_;
  Layout layout_;
  ShaderWriter shader_;
  int64_t owned_;
  int64_t streamed_;
};

// Each query's output . output gradient, as contiguous [batch, head, query].
RowKernel delta_of(const AttentionBackKernel& kernel, BufferId delta) {
  const AttentionKernel& forward = kernel.forward;
  Body body;
  const ValueId term = body.add(
      {inst::Apply{Function::Mul}, DType::F32, {body.load(forward.output), body.load(kernel.output_gradient)}});
  body.stores.push_back({{delta, DType::F32, {0, {forward.heads * forward.queries, 1, forward.queries, 0}}},
                         body.add({inst::Reduce{Function::Add}, DType::F32, {term}})});
  return {{forward.batch, forward.queries, forward.heads, forward.value_depth}, 3, body};
}

bool has_tiled_attention(const AttentionShape& shape, const Capabilities& device) {
  // lavapipe ends a thread's loops after 65,535 iterations.
  if (device.is_software && std::max(shape.queries, shape.keys) > 32768) return false;
  // A few queries would leave most threads with no row, and have few scores to store.
  if (shape.dtype == DType::F64 || shape.queries < 4) return false;
  return choose_layout(shape, AttentionPass::Forward, 0, device) &&
         choose_layout(shape, AttentionPass::KeyGradient, 0, device);
}

}  // namespace

bool has_attention_kernel(const AttentionShape& shape, const Capabilities& device) {
  return has_tiled_attention(shape, device) || has_short_attention(shape, device);
}

void lower(const AttentionKernel& kernel, Lowering& lowering) {
  // A tile walks through all the keys by itself, which for a few queries leaves the device idle.
  constexpr int64_t kFewQueries = 16;
  const AttentionShape shape = shape_of(kernel, false);
  if (has_short_attention(shape, lowering.device) &&
      (kernel.queries <= kFewQueries || !has_tiled_attention(shape, lowering.device)))
    return lower_short_attention(kernel, lowering);
  AttentionWriter(kernel, AttentionPass::Forward, lowering)
      .run({&kernel.q, nullptr, &kernel.k, &kernel.v, nullptr, &kernel.output}, {});
}

void lower(const AttentionBackKernel& kernel, Lowering& lowering) {
  const AttentionKernel& forward = kernel.forward;
  const BufferId delta = lowering.add_scratch(forward.batch * forward.heads * forward.queries * size_of(DType::F32));
  lower(delta_of(kernel, delta), lowering);
  lowering.barrier();
  AttentionWriter(forward, AttentionPass::KeyGradient, lowering)
      .run({&forward.k, &forward.v, &forward.q, &kernel.output_gradient, &kernel.dk, &kernel.dv}, delta);
  AttentionWriter(forward, AttentionPass::QueryGradient, lowering)
      .run({&forward.q, &kernel.output_gradient, &forward.k, &forward.v, &kernel.dq, nullptr}, delta);
}

}  // namespace gradc::vulkan
