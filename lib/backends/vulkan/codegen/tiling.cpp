#include "backends/vulkan/codegen/tiling.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/vulkan/capabilities.h"
#include "tensor/shape.h"

namespace gradc::vulkan {
namespace {

// Times are in cycles of a compute unit.
constexpr double kLoadLatency = 600;
constexpr double kDispatch = 3500;     // With its barrier.
constexpr double kCodeFetch = 25000;   // Of a wide part's loop, which has left the cache since it last ran.
constexpr double kBytesPerCycle = 24;  // From the last cache to one compute unit.
// A longer run of additions loses accuracy, and lavapipe ends a thread's loops after 65,535 iterations.
constexpr int64_t kLongestSum = int64_t{1} << 15;

bool fits_registers(const Tiling& tiling, const ProductShape& shape, const Capabilities& device) {
  // An element that is loaded alone may need an address and a guard of its own.
  const int lone_lines = (shape.a_has_quads ? 0 : tiling.rows) + (shape.b_has_quads ? 0 : tiling.columns);
  if (device.has_few_registers() && lone_lines * tiling.depth > 16 * tiling.threads(device.subgroup_size)) return false;
  // Operands, their next loads and their addresses take as many registers as the sums, or more where there are few.
  const int sums = tiling.part_rows * tiling.part_columns;
  const bool is_wide = shape.dtype == DType::F64;
  const int parts = device.has_few_registers() ? (shape.is_vectorized() ? 4 : 8) : is_wide ? 4 : 2;
  return sums <= 16 || sums * (is_wide ? 8 : 4) * parts <= device.register_bytes;
}

bool fits(const Tiling& tiling, const ProductShape& shape, const Capabilities& device) {
  if (tiling.packs_b() && shape.packed_size(tiling, device) > shape.room_to_pack_b) return false;
  const bool is_wide = shape.dtype == DType::F64;
  const bool suits = tiling.uses_matrices()
                         ? device.has_matrices(shape.dtype) &&
                               suits_matrices(tiling.parts(), tiling.part_rows, tiling.part_columns, device)
                         : fits_registers(tiling, shape, device);
  if (!suits) return false;
  const int quads = tiling.shared_quads(device, shape.a_along_depth, shape.b_along_depth);
  return tiling.threads(device.subgroup_size) <= device.max_threads &&
         quads * (is_wide ? 32 : 16) <= device.shared_bytes;
}

double cycles_as_rows(const ProductShape& shape, double units) {
  const auto results = static_cast<double>(shape.batch * shape.rows * shape.columns);
  const bool reads_quads = shape.is_vectorized() && shape.a_along_depth && shape.b_along_depth;
  const double each = static_cast<double>(shape.depth) * (reads_quads ? 0.15 : 0.4) + 0.5;
  return kLoadLatency + results * each / std::min(results, units);
}

// `share` is this product's part of the work in its wave.
double cycles_in_tiles(const ProductPlan& plan, const ProductShape& shape, double units, double share) {
  const Tiling& tiling = *plan.tiling;
  const int64_t tiles = shape.batch * ceil_div(shape.rows, tiling.rows) * ceil_div(shape.columns, tiling.columns);
  const auto groups = static_cast<double>(tiles * plan.splits);
  const double per_unit = std::ceil(groups / units);
  // Workgroups that start together end together, so a unit that takes any more takes a full load.
  const double rounds = std::ceil(per_unit / tiling.resident);
  const double together = std::min<double>(per_unit, tiling.resident);

  const double work = tiling.rows * tiling.columns * tiling.depth;
  const double step = std::max({together * work / tiling.rate, work / tiling.lone_rate, kLoadLatency});
  // A unit holds enough packed tiles for some to multiply while others store.
  const double stores = together * (tiling.packs_b() ? 3 : 4) * tiling.rows * tiling.columns / kBytesPerCycle;
  const auto steps = static_cast<double>(plan.steps);
  const double alone = rounds * (steps * step + 2 * kLoadLatency + stores);
  // Other products in the wave fill the units that this one leaves idle.
  const double with_others = groups / units * (steps * work / tiling.rate + stores / together);
  double cycles = share * alone + (1 - share) * with_others;
  if (tiling.has_wide_part()) cycles += kCodeFetch;
  if (plan.splits > 1) {
    const auto partial_sums = static_cast<double>(shape.batch * shape.rows * shape.columns * plan.splits);
    cycles += kDispatch + 2 * kLoadLatency + 8 * partial_sums / (kBytesPerCycle * units);
  }
  return cycles;
}

constexpr std::string_view kAsRows = "rows";

bool may_be_rows(const ProductShape& shape) {
  return shape.depth <= kLongestSum && is_float(shape.dtype);  // Integers are words of bytes.
}

int64_t fewest_splits(const ProductShape& shape) { return ceil_div(shape.depth, kLongestSum); }

int64_t most_splits(const ProductShape& shape, const Capabilities& device) {
  constexpr int64_t kMostScratch = 64 << 20;  // In bytes.
  const int64_t result_bytes = shape.batch * shape.rows * shape.columns * size_of(compute_type(shape.dtype));
  return std::max(fewest_splits(shape), std::min<int64_t>(8 * device.compute_units, kMostScratch / result_bytes));
}

ProductPlan in_splits(const Tiling& tiling, const ProductShape& shape, int64_t splits) {
  const int64_t all_steps = ceil_div(shape.depth, tiling.depth);
  const int64_t steps = ceil_div(all_steps, splits);
  return {tiling, ceil_div(all_steps, steps), steps};
}

struct CostedPlan {
  ProductPlan plan{};
  double cycles = std::numeric_limits<double>::infinity();
};

CostedPlan with_best_splits(const Tiling& tiling, const ProductShape& shape, const Capabilities& device, double share) {
  CostedPlan best;
  const int64_t most = std::min(most_splits(shape, device), ceil_div(shape.depth, tiling.depth));
  for (int64_t splits = fewest_splits(shape); splits <= most; splits += 1 + splits / 32) {
    const ProductPlan plan = in_splits(tiling, shape, splits);
    if (const double cycles = cycles_in_tiles(plan, shape, device.compute_units, share); cycles < best.cycles)
      best = {plan, cycles};
  }
  return best;
}

// Nothing for a choice that does not suit, such as one for matrix units while they are turned off.
std::optional<ProductPlan> as_tuned(const ProductShape& shape, const Capabilities& device) {
  if (device.tuned.empty()) return std::nullopt;
  const auto found = device.tuned.find(shape.name());
  if (found == device.tuned.end()) return std::nullopt;
  const TileChoice& choice = found->second;
  if (choice.tile == kAsRows && may_be_rows(shape)) return ProductPlan{};
  const auto tiling = std::ranges::find(device.tilings, choice.tile, &Tiling::name);
  if (tiling == device.tilings.end() || !fits(*tiling, shape, device)) return std::nullopt;
  return in_splits(*tiling, shape, std::clamp(choice.splits, fewest_splits(shape), most_splits(shape, device)));
}

}  // namespace

bool suits_matrices(int subgroups, int part_rows, int part_columns, const Capabilities& device) {
  // Fewer threads would each need too many registers for their loads, so narrow subgroups have tiles of more parts.
  const int threads = subgroups * device.subgroup_size;
  const bool is_narrow = device.subgroup_size < 32;
  if (is_narrow != (subgroups > 4) || threads < 128 || threads > 256) return false;
  return part_rows % device.matrix.rows == 0 && part_rows * part_columns <= device.most_matrix_sums;
}

std::string Tiling::name() const {
  return fmt::format("{}x{}x{}{}{}", rows, columns, depth, uses_matrices() ? " on matrix units" : "",
                     packs_b() ? ", packed" : "");
}

int64_t ProductShape::packed_size(const Tiling& tiling, const Capabilities& device) const {
  return round_up(columns, device.matrix.columns) * round_up(depth, tiling.depth);
}

std::string ProductShape::name() const {
  return fmt::format("{} {}x{}x{}x{} {}{}{}{}", name_of(dtype), batch, rows, columns, depth, a_along_depth ? 'N' : 'T',
                     b_along_depth ? 'T' : 'N', is_vectorized() ? "" : " unaligned",
                     room_to_pack_b > 0 ? " by a weight" : "");
}

int Tiling::threads(int subgroup_size) const { return parts() * slices * (uses_matrices() ? subgroup_size : 1); }

int Tiling::shared_quads(const Capabilities& device, bool a_along_depth, bool b_along_depth) const {
  if (!uses_matrices()) {
    return std::max(stages * depth * ((rows + columns) / 4 + 2), slices > 1 ? slices * rows * columns / 4 : 0);
  }
  const auto operand = [&](int size, bool along_depth) {
    return along_depth ? size * (depth / 8 + 1) : depth * (size / 8 + 1);
  };
  const int strips = parts() * device.matrix.rows * (part_columns / 4 + 1);
  return std::max(stages * (operand(rows, a_along_depth) + (packs_b() ? 0 : operand(columns, b_along_depth))), strips);
}

const std::vector<Tiling>& all_tilings() {
  using enum Units;
  static const std::vector<Tiling> tilings = {
      // clang-format off
      // units         tile       part    slices stages resident rate lone
      {Plain,     128, 128, 16,  16,  8,   1,     2,     2,     96,  80},
      {Plain,      64, 128, 16,   8,  8,   1,     2,     3,     90,  75},
      {Plain,     128,  64, 16,   8,  8,   1,     2,     3,     88,  73},
      {Plain,      64,  96, 16,   4, 12,   1,     2,     3,     72,  58},
      {Plain,      64,  64, 16,   8,  4,   1,     2,     4,     76,  55},
      {Plain,      32, 128, 16,   4,  8,   1,     2,     4,     66,  45},
      {Plain,      32,  32, 64,   8,  4,   8,     2,     2,     54,  54},
      {Plain,      32,  32, 16,   4,  4,   1,     2,     8,     48,  20},
      {Plain,      32,  16, 64,   4,  4,   4,     1,     4,     40,  30},
      {Plain,     128,  32, 16,   8,  4,   1,     2,     3,     68,  45},
      {Plain,     128,  16, 16,   4,  4,   1,     2,     6,     48,  25},
      {Matrices,  128, 128, 64,  64, 64,   1,     1,     2,    640, 460},
      {Matrices,  112, 128, 64, 112, 32,   1,     1,     2,    580, 460},
      {Matrices,   96, 192, 64,  48, 96,   1,     1,     2,    560, 400},
      {Matrices,   96, 128, 64,  48, 64,   1,     1,     2,    580, 400},
      {Matrices,   80, 128, 64,  80, 32,   1,     1,     2,    490, 350},
      {Matrices,   64, 128, 64,  32, 64,   1,     1,     3,    430, 300},
      {Matrices,   96,  96, 64,  48, 48,   1,     1,     2,    480, 330},
      {Matrices,   64,  64, 64,  32, 32,   1,     1,     3,    420, 180},
      {Matrices,   32,  64, 64,  16, 32,   1,     1,     5,    190, 105},
      {Matrices,   96,  64, 128, 48, 32,   1,     1,     2,    460, 360},
      {Matrices,   64,  64, 128, 32, 32,   1,     1,     2,    380, 250},
      {Matrices,   48,  64, 128, 48, 16,   1,     1,     2,    340, 220},
      {Matrices,   32,  64, 128, 16, 32,   1,     1,     3,    300, 180},
      {Matrices,   32,  32, 256, 16, 16,   1,     1,     4,    150, 130},
      {Matrices,  128,  32, 32,  32, 32,   1,     1,     6,    180,  90},
      {Matrices,   64,  48, 32,  16, 48,   1,     1,     6,    290,  60},
      {Packed,     64, 192, 64,  64, 48,   1,     2,     2,    620, 330},
      {Packed,     64, 128, 64,  64, 32,   1,     1,     3,    620, 210},
      {Packed,     48, 128, 64,  48, 32,   1,     2,     3,    590, 210},
      {Packed,     32, 128, 64,  32, 32,   1,     2,     3,    450, 150},
      {Packed,     32,  64, 128, 32, 16,   1,     2,     4,    400, 120},
      {Packed,     16,  64, 128, 16, 16,   1,     2,     5,    220, 120},
      // For subgroups of 8 or 16. Their figures are guessed from those above.
      {Matrices,   64,  64, 32,  16, 16,   1,     1,     4,    300, 220},
      {Matrices,   64,  64, 16,   8, 16,   1,     1,     4,    220, 160},
      {Matrices,   32,  64, 16,   8, 16,   1,     1,     5,    200, 150},
      {Packed,     32,  64, 16,  16,  8,   1,     2,     4,    330, 240},
      // clang-format on
  };
  return tilings;
}

ProductPlan plan_product(const ProductShape& shape, const Capabilities& device, double other_multiply_adds) {
  if (const std::optional<ProductPlan> tuned = as_tuned(shape, device)) return *tuned;
  const double share =
      other_multiply_adds > 0 ? shape.multiply_adds() / (shape.multiply_adds() + other_multiply_adds) : 1;
  CostedPlan best;
  if (may_be_rows(shape)) best.cycles = cycles_as_rows(shape, device.compute_units);
  for (const Tiling& tiling : device.tilings) {
    if (!fits(tiling, shape, device)) continue;
    if (const CostedPlan costed = with_best_splits(tiling, shape, device, share); costed.cycles < best.cycles)
      best = costed;
  }
  return best.plan;
}

TileOptions tile_options_of(const ProductShape& shape, const Capabilities& device) {
  constexpr int64_t kThin = 16;  // A row kernel reads an operand again for each result.
  constexpr int64_t kShortestSplit = 64;
  TileOptions options{shape.name(), {}, {}};
  if (may_be_rows(shape) && std::min(shape.rows, shape.columns) <= kThin)
    options.tiles.push_back({std::string(kAsRows)});
  for (const Tiling& tiling : device.tilings) {
    if (fits(tiling, shape, device))
      options.tiles.push_back({tiling.name(), with_best_splits(tiling, shape, device, 1).plan.splits});
  }
  const int64_t most = std::min(most_splits(shape, device), ceil_div(shape.depth, kShortestSplit));
  for (int64_t splits = fewest_splits(shape); splits <= most; splits += std::max<int64_t>(splits / 2, 1))
    options.splits.push_back(splits);
  return options;
}

}  // namespace gradc::vulkan
