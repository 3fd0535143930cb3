// shaders/matrix_block_product.comp explains the planes and the scaling.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <span>

#include "backends/vulkan/codegen/body_writer.h"
#include "backends/vulkan/codegen/products.h"
#include "compiler/kernel_rewrites.h"

namespace gradc::vulkan {
namespace {

// The largest of a line becomes this. Its rest then keeps every bit, and so do those of elements 2^17 times smaller.
constexpr double kScaledPeak = 0x1p14;
constexpr double kLeastPeak = 0x1p-100;
constexpr int64_t kRun = 16;
// The units round towards zero, so a sum shrinks with its length: by under one part in 10^5 at this one.
constexpr int64_t kLongestSplit = 2048;

struct BlockTiling {
  int rows, columns, depth, part_rows, part_columns;
  double rate;  // Against the first's.

  int parts() const { return rows / part_rows * (columns / part_columns); }
};

constexpr std::array<BlockTiling, 10> kBlockTilings = {{{128, 128, 32, 64, 64, 1.0},
                                                        {128, 64, 32, 64, 32, 0.8},
                                                        {64, 128, 32, 32, 64, 0.7},
                                                        {64, 64, 64, 32, 32, 0.6},
                                                        {64, 64, 32, 32, 32, 0.5},
                                                        {32, 64, 32, 16, 32, 0.3},
                                                        {32, 64, 64, 16, 32, 0.35},
                                                        // For subgroups of 8 or 16. Their rates are guesses.
                                                        {64, 64, 64, 16, 16, 0.5},
                                                        {32, 64, 32, 16, 16, 0.35},
                                                        {32, 64, 32, 8, 16, 0.3}}};

// A kernel over the lines of an operand, which lie along `own`. It stores each line's factor and, `lines` further on,
// the inverse.
struct Scaling {
  Scaling(const ContractionKernel& kernel, Access operand, AxisRange own, BufferId scales) {
    const auto keep_own = [&](std::vector<int64_t>& values) {
      values[own.end] = values.back();
      values = {values.begin() + static_cast<ptrdiff_t>(own.first),
                values.begin() + static_cast<ptrdiff_t>(own.end) + 1};
    };
    keep_own(row.space = kernel.space);
    keep_own(operand.element.strides);
    row.outer_axes = own.end - own.first;
    const Shape lines(row.space.begin(), row.space.end() - 1);
    Affine line{0, contiguous_strides(lines)};
    line.strides.push_back(0);

    const ValueId x = row.body.load(operand);
    const ValueId largest = row.body.add({inst::Reduce{Function::Max}, DType::F32, {apply(Function::Abs, {x})}});
    const ValueId inverse =
        apply(Function::Mul, {apply(Function::Max, {largest, number(kLeastPeak)}), number(1 / kScaledPeak)});
    factor = apply(Function::Div, {number(1), inverse});
    element = x;
    row.body.stores = {{{scales, DType::F32, line}, factor},
                       {{scales, DType::F32, {element_count(lines), line.strides}}, inverse}};
  }

  // As contiguous F16 [lines, runs, 2, kRun].
  void store_planes(BufferId planes) {
    row.space.back() /= kRun;
    row.space.push_back(kRun);
    for_each_affine(row.body, [](Affine& affine) {
      affine.strides.push_back(affine.strides.back());
      affine.strides.rbegin()[1] *= kRun;
    });
    std::vector<int64_t> strides = contiguous_strides(row.space);
    for (int64_t& stride : std::span(strides).first(strides.size() - 1)) stride *= 2;
    const ValueId scaled = apply(Function::Mul, {element, factor});
    const ValueId nearest = row.body.add({inst::Narrow{DType::F16}, DType::F32, {scaled}});
    row.body.stores.push_back({{planes, DType::F16, {0, strides}}, nearest});
    row.body.stores.push_back({{planes, DType::F16, {kRun, strides}}, apply(Function::Sub, {scaled, nearest})});
  }

  ValueId number(double value) { return row.body.add({inst::Constant{Scalar::of_real(value)}, DType::F32}); }
  ValueId apply(Function function, std::vector<ValueId> args) {
    return row.body.add({inst::Apply{function}, DType::F32, std::move(args)});
  }

  RowKernel row;
  ValueId element;
  ValueId factor;
};

class BlockProduct {
 public:
  BlockProduct(const ContractionKernel& kernel, Lowering& lowering)
      : kernel_(kernel),
        lowering_(lowering),
        rows_(kernel.rows().extent_in(kernel.space)),
        columns_(kernel.columns().extent_in(kernel.space)),
        depth_(kernel.space.back()),
        a_planes_(kernel.a.dtype == DType::F32 ? 2 : 1),
        b_planes_(kernel.b.format == BlockFormat::F16 ? 1 : a_planes_) {}

  bool run() {
    if (!choose_tiles()) return false;
    if (a_planes_ == 2) split_a();
    if (b_planes_ == 2) scale_b();
    lowering_.barrier();
    multiply_in_splits(kernel_, splits_, lowering_, std::bind_front(&BlockProduct::multiply, this));
    return true;
  }

 private:
  int threads_of(const BlockTiling& tiling) const { return tiling.parts() * lowering_.device.subgroup_size; }

  int shared_quads(const BlockTiling& tiling) const {
    const int strips = tiling.parts() * lowering_.device.matrix.rows * (tiling.part_columns / 4 + 1);
    return std::max(
        (a_planes_ * tiling.rows + b_planes_ * tiling.columns) * tiling.depth / 8 + tiling.rows + tiling.columns,
        strips);
  }

  bool fits(const BlockTiling& tiling) const {
    const int threads = threads_of(tiling);
    if (!suits_matrices(tiling.parts(), tiling.part_rows, tiling.part_columns, lowering_.device)) return false;
    return depth_ % tiling.depth == 0 && tiling.rows * tiling.depth / 8 % threads == 0 &&
           tiling.columns * tiling.depth / 16 % threads == 0 && threads <= lowering_.device.max_threads &&
           shared_quads(tiling) * 16 <= lowering_.device.shared_bytes;
  }

  // By rough cycles. A compute unit holds two workgroups, and other products in the wave take their share of those.
  bool choose_tiles() {
    const double units = lowering_.device.compute_units;
    const double own = static_cast<double>(rows_ * columns_) * static_cast<double>(depth_);
    const double share = own / (own + lowering_.context.other_multiply_adds);
    double least = std::numeric_limits<double>::infinity();
    for (const BlockTiling& tiling : kBlockTilings) {
      if (!fits(tiling)) continue;
      const int64_t all_steps = depth_ / tiling.depth;
      const auto tiles = static_cast<double>(ceil_div(rows_, tiling.rows) * ceil_div(columns_, tiling.columns));
      const int64_t fewest = ceil_div(depth_, a_planes_ == 2 ? kLongestSplit : 16 * kLongestSplit);
      for (int64_t splits = fewest; splits <= std::min(all_steps, fewest + 15); ++splits) {
        const int64_t steps = ceil_div(all_steps, splits);
        const double load = std::ceil(tiles * static_cast<double>(splits) / (2 * units * share)) * 2;
        double cycles =
            load * static_cast<double>(steps * tiling.depth + 64) * tiling.rows * tiling.columns / (300 * tiling.rate);
        if (splits > 1) cycles += 4000 + static_cast<double>(splits * rows_ * columns_) / (3 * units);
        if (cycles >= least) continue;
        least = cycles;
        tiling_ = tiling;
        steps_ = steps;
        splits_ = ceil_div(all_steps, steps);
      }
    }
    return std::isfinite(least);
  }

  // The position among the lines along `own`, times `stride`.
  Affine along(AxisRange own, int64_t stride) const {
    Affine line = Affine::constant(kernel_.space.size(), 0);
    for (size_t axis = own.end; axis-- > own.first; stride *= kernel_.space[axis]) line.strides[axis] = stride;
    return line;
  }

  // Has the epilogue start by multiplying each sum by its line's inverse factor.
  void undo_scaling(BufferId scales, AxisRange own) {
    Body body;
    Affine inverse = along(own, 1);
    inverse.offset = own.extent_in(kernel_.space);
    const ValueId sum = body.add({inst::Accumulator{}, DType::F32});
    const ValueId undone =
        body.add({inst::Apply{Function::Mul}, DType::F32, {sum, body.load({scales, DType::F32, inverse})}});
    kernel_.epilogue = compiler::followed_by(std::move(body), undone, kernel_.epilogue);
  }

  void split_a() {
    const BufferId scales = lowering_.add_scratch(2 * rows_ * size_of(DType::F32));
    const BufferId planes = lowering_.add_scratch(2 * rows_ * depth_ * size_of(DType::F16));
    Scaling scaling(kernel_, kernel_.a, kernel_.rows(), scales);
    scaling.store_planes(planes);
    lower(scaling.row, lowering_);
    kernel_.a = {planes, DType::F16, along(kernel_.rows(), 2 * depth_)};
    kernel_.a.element.strides.back() = 1;
    undo_scaling(scales, kernel_.rows());
  }

  void scale_b() {
    b_scales_ = lowering_.add_derived(kernel_.b.buffer, 2 * columns_ * size_of(DType::F32),
                                      [&](BufferId scales, Lowering& filling) {
                                        lower(Scaling(kernel_, kernel_.b, kernel_.columns(), scales).row, filling);
                                      });
    undo_scaling(b_scales_, kernel_.columns());
  }

  void multiply(const Body& epilogue, const Shape& space, const std::vector<AxisGroup>& groups) const {
    const Capabilities& device = lowering_.device;
    ShaderWriter shader(lowering_, threads_of(tiling_));
    shader.use_matrices(DType::F16);
    shader.reach(2 * rows_ * depth_);
    std::string operands = write_start_of_blocks(kernel_, shader);
    const Indexer rows(shader, kernel_.space, {{"row", kernel_.rows()}, {"place", kernel_.depth()}});
    add_line(operands, "uvec4 load_a(Index row, Index place) {{ return load8_bits16({}, {}); }}",
             shader.buffer(kernel_.a.buffer), rows.index(kernel_.a.element));
    add_line(operands, "float factor_of(Index column) {{ return {}; }}",
             b_scales_.is_none() ? "1.0" : fmt::format("load_f32({}, column)", shader.buffer(b_scales_)));
    const int lanes = columns_ % 4 == 0 ? 4 : 1;
    const int sums = device.matrix.rows * tiling_.part_columns / device.subgroup_size;
    const BlockProductParameters parameters{
        .format = shader.use_format(*kernel_.b.format, true),
        .rows = rows_,
        .columns = columns_,
        .depth = depth_,
        .splits = splits_,
        .steps = steps_,
        .tile_rows = tiling_.rows,
        .tile_columns = tiling_.columns,
        .tile_depth = tiling_.depth,
        .part_rows = tiling_.part_rows,
        .part_columns = tiling_.part_columns,
        .shared_quads = shared_quads(tiling_),
        .a_planes = a_planes_,
        .b_planes = b_planes_,
        .is_f16 = kernel_.b.format == BlockFormat::F16,
        .lanes = lanes,
        .items = sums_at_once(sums, epilogue, lanes, device) / lanes,
        .operands = operands,
        .epilogue = BodyWriter(shader, epilogue, Indexer(shader, space, groups), lanes).write_all()};
    const int64_t tiles = ceil_div(rows_, tiling_.rows) * ceil_div(columns_, tiling_.columns);
    shader.dispatch(parameters, tiles * splits_,
                    static_cast<double>(tiles * tiling_.rows * tiling_.columns) *
                        static_cast<double>(depth_ + 2 * cost_of(epilogue)) / 2);
  }

  ContractionKernel kernel_;
  Lowering& lowering_;
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
  int a_planes_;
  int b_planes_;
  BlockTiling tiling_{};
  int64_t splits_ = 1;
  int64_t steps_ = 1;
  BufferId b_scales_;
};

}  // namespace

bool lower_block_product(const ContractionKernel& kernel, Lowering& lowering) {
  const bool is_readable = kernel.a.dtype == DType::F16 && is_vector(kernel.a, kernel.space, kernel.depth(), 8);
  const bool can_be_split =
      kernel.a.dtype == DType::F32 && kernel.space.back() <= target_for(lowering.device).longest_row;
  return lowering.device.f16_matrices && (is_readable || can_be_split) && BlockProduct(kernel, lowering).run();
}

}  // namespace gradc::vulkan
