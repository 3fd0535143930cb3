#include <algorithm>

#include "backends/vulkan/codegen/body_writer.h"
#include "backends/vulkan/codegen/products.h"
#include "backends/vulkan/codegen/row.h"
#include "compiler/kernel_rewrites.h"

namespace gradc::vulkan {
namespace {

constexpr int64_t kMostVectors = 8;
constexpr int64_t kLongestVector = int64_t{1} << 20;
constexpr int kTotalsBytes = 4096;  // Of shared memory.

// shaders/vector_product.comp explains these.
struct VectorLayout {
  int threads = 0;
  int64_t sharers = 1;
  int64_t rounds = 1;

  int64_t side_by_side() const { return threads / sharers; }
};

int threads_of_vector_product(const Capabilities& device) {
  return std::min(device.max_threads, device.is_software ? 64 : 256);
}

// With the total of each run.
int64_t staged_bytes(int64_t vectors, int64_t depth) { return vectors * (depth / 32 | 1) * 34 * size_of(DType::F32); }

VectorLayout choose_vector_layout(const ContractionKernel& kernel, const Capabilities& device) {
  const int64_t vectors = kernel.rows().extent_in(kernel.space);
  const int64_t columns = kernel.columns().extent_in(kernel.space);
  const int64_t pieces = kernel.space.back() / compiler::kShortestRun;
  VectorLayout layout{threads_of_vector_product(device)};
  // Each workgroup stages the vectors, so there should be no more of them than fill the device.
  const int64_t groups_to_fill = int64_t{device.compute_units} * 512 / layout.threads;
  const auto groups = [&] { return ceil_div(columns, layout.side_by_side()); };
  // A subgroup's width reads whole lines. More share a row only where there are too few rows to fill the device. A
  // workgroup has whole pairs of columns, and a thread for each result.
  const int64_t most_sharers = layout.threads / 2;
  layout.sharers = std::min<int64_t>(power_of_two_above(pieces), std::max(device.subgroup_size, 8));
  layout.sharers = std::min(std::max(layout.sharers, power_of_two_above(vectors)), most_sharers);
  while (layout.sharers < std::min(pieces, most_sharers) && 2 * groups() <= groups_to_fill) layout.sharers *= 2;
  const int64_t totals = kTotalsBytes / size_of(DType::F32) / ceil_div(layout.sharers, device.subgroup_size);
  const int64_t most_rounds = std::min<int64_t>(layout.threads, totals) / (vectors * layout.side_by_side());
  layout.rounds = std::clamp<int64_t>(ceil_div(groups(), groups_to_fill), 1, std::max<int64_t>(most_rounds, 1));
  return layout;
}

std::string write_vector_load(const ContractionKernel& kernel, ShaderWriter& shader) {
  const auto at = [&](std::string depth) {
    return Indexer(shader, kernel.space, {{"vector", kernel.rows()}, {std::move(depth), kernel.depth()}});
  };
  std::string code = "vec4 load_vector(Index vector, Index depth) {\nvec4 quad;\n";
  if (is_vector(kernel.a, kernel.space, kernel.depth(), 4)) {
    add_line(code, "quad = {};", at("depth").load(kernel.a, 4));
  } else {
    add_line(code, "UNROLLED(i, 4) quad[i] = {};", at("(depth + i)").load(kernel.a));
  }
  return code + "return quad;\n}\n";
}

// What the epilogue reads from memory, which need not wait for the sums, and then the rest.
std::pair<std::string, std::string> write_epilogue(const ContractionKernel& kernel, ShaderWriter& shader) {
  const Body& body = kernel.epilogue;
  const BodyWriter writer(shader, body,
                          {shader, kernel.space, {{"vector", kernel.rows()}, {"column", kernel.columns()}}}, 1);
  std::string early;
  std::string late;
  for (const ValueId id : body.values()) {
    const bool is_early = body.code[id].is<inst::Load>() && !body.code[id].source()->buffer.is_none();
    (is_early ? early : late) += writer.write_instruction(id);
  }
  for (const Store& store : body.stores) add_line(late, "{}", writer.write_store(store));
  return {early, late};
}

}  // namespace

int64_t longest_prologue(const Capabilities& device) {
  const int64_t room = device.shared_bytes - kTotalsBytes - threads_of_vector_product(device) * kPartialBytes;
  return (room / staged_bytes(1, compiler::kShortestRun) - 1) * compiler::kShortestRun;
}

bool lower_vector_product(const ContractionKernel& kernel, Lowering& lowering) {
  const int64_t vectors = kernel.rows().extent_in(kernel.space);
  const int64_t columns = kernel.columns().extent_in(kernel.space);
  const int64_t depth = kernel.space.back();
  if (vectors > kMostVectors || depth > kLongestVector) return false;
  const VectorLayout layout = choose_vector_layout(kernel, lowering.device);
  // Without subgroups, each thread leaves its own sums in shared memory.
  if (vectors * layout.threads * size_of(DType::F32) > kTotalsBytes * int64_t{lowering.device.subgroup_size})
    return false;
  ShaderWriter shader(lowering, layout.threads);
  shader.use_subgroups();
  const bool is_cancellable = lowering.update && lowering.context.may_fail;
  if (is_cancellable) shader.use_status();
  const auto [early_loads, epilogue] = write_epilogue(kernel, shader);
  const VectorProductParameters parameters{
      .format = shader.use_format(*kernel.b.format, false),
      .columns = columns,
      .vectors = vectors,
      .depth = depth,
      .sharers = layout.sharers,
      .rounds = layout.rounds,
      .is_staged = staged_bytes(vectors, depth) + kTotalsBytes <= lowering.device.shared_bytes,
      .has_prologue = kernel.prologue.has_value(),
      .is_cancellable = is_cancellable,
      .operands = write_start_of_blocks(kernel, shader) + (kernel.prologue ? "" : write_vector_load(kernel, shader)),
      .prologue = kernel.prologue ? write_single_row(*kernel.prologue, layout.threads, shader) : "",
      .early_loads = early_loads,
      .epilogue = epilogue};
  shader.dispatch(parameters, ceil_div(columns, layout.side_by_side() * layout.rounds),
                  static_cast<double>((vectors + 4) * columns) * static_cast<double>(depth));
  return true;
}

}  // namespace gradc::vulkan
