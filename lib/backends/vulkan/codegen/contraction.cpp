#include <algorithm>
#include <functional>

#include "backends/vulkan/codegen/body_writer.h"
#include "backends/vulkan/codegen/byte_words.h"
#include "backends/vulkan/codegen/product_operands.h"
#include "backends/vulkan/codegen/products.h"
#include "compiler/kernel_rewrites.h"

namespace gradc::vulkan {
namespace {

// The multiply-adds for each compute unit that pay for another dispatch.
constexpr double kLeastToCopy = 4e6;
constexpr int64_t kLargestKeptCopy = 32 << 20;  // In bytes, of a weight that would not repay a copy in every call.

class Product {
 public:
  Product(const ContractionKernel& kernel, Lowering& lowering, std::string multiply_add)
      : kernel_(kernel),
        lowering_(lowering),
        multiply_add_(std::move(multiply_add)),
        a_{"a", kernel.a, {"row", kernel.rows()}},
        b_{"b", kernel.b, {"column", kernel.columns()}} {}

  void run() {
    for (Operand* operand : {&a_, &b_}) operand->along_depth = runs_along_depth(*operand);
    // Blocks that come this way are decoded to f32.
    shape_ = {kernel_.a.format || kernel_.b.format ? DType::F32 : kernel_.a.dtype,
              extent(kernel_.batch()),
              extent(kernel_.rows()),
              extent(kernel_.columns()),
              extent(kernel_.depth()),
              a_.along_depth,
              b_.along_depth,
              has_runs(a_, 4),
              has_runs(b_, 4),
              room_to_pack_b()};
    lowering_.tiled = shape_;
    plan_ = plan_product(shape_, lowering_.device, lowering_.context.other_multiply_adds);
    if (!plan_.tiling) return lower(compiler::as_row_kernel(kernel_), lowering_);

    choose_lanes(a_, shape_.columns);
    if (plan_.tiling->packs_b()) {
      pack_b();
    } else {
      choose_lanes(b_, shape_.rows);
    }
    lowering_.barrier();
    multiply_in_splits(kernel_, plan_.splits, lowering_, std::bind_front(&Product::multiply, this));
  }

 private:
  int64_t extent(AxisRange axes) const { return axes.extent_in(kernel_.space); }
  AxisRange direction(const Operand& operand) const { return operand.along_depth ? kernel_.depth() : operand.own.axes; }

  bool runs_along_depth(const Operand& operand) const {
    const Affine& element = operand.access.element;
    // A window overlaps itself, so it looks dense along its depth too, but there its lines are short.
    const bool is_window = !lane_stride(element, kernel_.space, kernel_.depth(), 4) && kernel_.depth_axes > 1;
    return spread(element, kernel_.space, kernel_.depth()) * (is_window ? 1.5 : 1) <=
           spread(element, kernel_.space, operand.own.axes);
  }

  bool has_runs(const Operand& operand, int lanes) const {
    return has_quads(operand.access.dtype) && is_vector(operand.access, kernel_.space, direction(operand), lanes);
  }

  // A filter whose window is walked in another order than it is stored in.
  bool is_scattered(const Operand& operand) const {
    return kernel_.depth_axes > 1 && operand.access.guards.empty() && !has_runs(operand, 4) &&
           plain_stride(operand.access.element, kernel_.space, operand.own.axes).has_value();
  }

  // An operand with odd lines is worth an aligned copy when each element has many `uses`. The ordinary units lose only
  // a few percent without one, unless it is scattered. A copy of a weight costs only memory.
  void choose_lanes(Operand& operand, int64_t uses) {
    const bool uses_matrices = plan_.tiling->uses_matrices();
    const int lanes = uses_matrices ? 8 : 4;
    if (has_runs(operand, lanes)) {
      operand.lanes = lanes;
      return;
    }
    if (operand.access.format || is_integer(operand.access.dtype)) return;  // Words may be a copy already.
    const AxisRange group = direction(operand);
    const bool gains_much = uses_matrices || is_scattered(operand);
    const bool is_reused = gains_much ? uses >= 256 : std::min(shape_.rows, shape_.columns) >= 2048;
    const bool repays = is_reused && shape_.multiply_adds() >= kLeastToCopy * lowering_.device.compute_units;
    const bool is_weight = lowering_.context.is_weight(operand.access.buffer);
    const bool is_line = group.end == group.first + 1 || is_scattered(operand);
    if (!(repays || (is_weight && gains_much)) || !is_line || !has_quads(operand.access.dtype)) return;
    const std::optional<Access> copy =
        lowering_.add_padded_copy(operand.access, kernel_.space, group, lanes, repays ? INT64_MAX : kLargestKeptCopy);
    if (!copy) return;
    operand.access = *copy;
    operand.lanes = lanes;
  }

  // Packing in every call costs more than it gains, so it is only for a weight. Padding, or windows that overlap, must
  // not make the copy of a large one much larger still.
  int64_t room_to_pack_b() const {
    constexpr int64_t kSmall = 128 << 10;
    constexpr int64_t kLargest = 128 << 20;
    const Access& b = kernel_.b;
    const Capabilities& device = lowering_.device;
    const bool is_one_matrix =
        extent(kernel_.batch()) == 1 || plain_stride(b.element, kernel_.space, kernel_.batch()) == 0;
    if (!device.packs_matrices || !device.has_matrices(b.dtype) || !is_one_matrix || !b.guards.empty() || b.format ||
        !lowering_.has_room_to_keep(b.buffer))
      return 0;
    const int64_t span = b.element.highest(kernel_.space) - b.element.lowest(kernel_.space) + 1;
    const int64_t elements = std::min(span, extent(kernel_.columns()) * extent(kernel_.depth()));
    return std::min(std::clamp(2 * elements, kSmall, kLargest), device.max_allocation / size_of(b.dtype));
  }

  void pack_b() {
    b_.lanes = has_runs(b_, 8) ? 8 : 1;
    packed_.emplace(b_, kernel_, shape_, *plan_.tiling, lowering_);
    // To the tile, a matrix is one run along the columns.
    b_.along_depth = false;
    b_.lanes = lowering_.device.matrix.columns;
  }

  // How threads share the loading of the operand's tile.
  OperandParameters tile_of(const Operand& operand, int tile_size, int threads) const {
    const Tiling& tiling = *plan_.tiling;
    const int fast = (operand.along_depth ? tiling.depth : tile_size) / (tiling.uses_matrices() ? 8 : operand.lanes);
    // The widest grid that covers a line evenly. Beyond 32, loads are no better merged and share less index arithmetic.
    // A whole line of 12 runs merges its loads so much better than a third of one that it repays some spare threads.
    const int across = tiling.uses_matrices() && fast == 12 ? fast : std::min({fast & -fast, threads, 32});
    return {.along_depth = operand.along_depth,
            .lanes = operand.lanes,
            .fast = fast,
            .slow = operand.along_depth ? tile_size : tiling.depth,
            .across = across};
  }

  void multiply(const Body& epilogue, const Shape& space, const std::vector<AxisGroup>& groups) const {
    const Tiling& tiling = *plan_.tiling;
    const int subgroup_size = lowering_.device.subgroup_size;
    const int threads = tiling.threads(subgroup_size);
    ShaderWriter shader(lowering_, threads);
    if (tiling.uses_matrices()) shader.use_matrices(shape_.dtype);
    const std::string load_a = write_loader(a_, kernel_, tiling.units, shader);
    const int lanes = shape_.columns % 4 == 0 ? 4 : 1;
    const int sums = tiling.uses_matrices() ? lowering_.device.matrix.rows * tiling.part_columns / subgroup_size
                                            : tiling.part_rows * tiling.part_columns / tiling.slices;
    const ProductParameters parameters{
        .quad = shader.type(shape_.dtype, 4),
        .multiply_add = multiply_add_,
        .has_byte_dots = is_integer(shape_.dtype) && lowering_.device.has_byte_dots,
        .rows = shape_.rows,
        .columns = shape_.columns,
        .depth = shape_.depth,
        .splits = plan_.splits,
        .steps = plan_.steps,
        .tile_rows = tiling.rows,
        .tile_columns = tiling.columns,
        .tile_depth = tiling.depth,
        .part_rows = tiling.part_rows,
        .part_columns = tiling.part_columns,
        .slices = tiling.slices,
        .stages = tiling.stages,
        .shared_quads = tiling.shared_quads(lowering_.device, a_.along_depth, b_.along_depth),
        .is_guarded = !a_.access.guards.empty() || !b_.access.guards.empty(),
        .a = tile_of(a_, tiling.rows, threads),
        .b = tile_of(b_, tiling.columns, threads),
        .lanes = lanes,
        .items = sums_at_once(sums, epilogue, lanes, lowering_.device) / lanes,
        .operands = load_a + (packed_ ? "" : write_loader(b_, kernel_, tiling.units, shader)),
        .epilogue = BodyWriter(shader, epilogue, Indexer(shader, space, groups), lanes).write_all()};

    const int64_t tiles = shape_.batch * ceil_div(shape_.rows, tiling.rows) * ceil_div(shape_.columns, tiling.columns);
    const double per_multiply = tiling.uses_matrices() ? 0.5 : shape_.dtype == DType::F64 ? 32 : 1;
    const double operations =
        static_cast<double>(tiles * tiling.rows * tiling.columns) *
        (static_cast<double>(shape_.depth) * per_multiply + static_cast<double>(cost_of(epilogue)));
    if (packed_) {
      shader.dispatch(PackedProductParameters{parameters, packed_->parameters_in(shader)}, tiles * plan_.splits,
                      operations);
    } else {
      shader.dispatch(parameters, tiles * plan_.splits, operations);
    }
  }

  const ContractionKernel& kernel_;
  Lowering& lowering_;
  std::string multiply_add_;
  Operand a_;
  Operand b_;
  ProductShape shape_{};
  ProductPlan plan_;
  std::optional<PackedOperand> packed_;
};

}  // namespace

void lower(const ContractionKernel& kernel, Lowering& lowering) {
  if (compiler::multiplies_blocks(kernel) &&
      (lower_vector_product(kernel, lowering) || lower_block_product(kernel, lowering)))
    return;
  if (is_float(kernel.a.dtype) && compiler::is_channelwise(kernel) && lower_channelwise(kernel, lowering)) return;
  // The results should run along the columns in memory.
  const Affine& result = kernel.epilogue.stores.front().access.element;
  const bool swaps = spread(result, kernel.space, kernel.columns()) > spread(result, kernel.space, kernel.rows());
  const ContractionKernel oriented = swaps ? compiler::with_operands_swapped(kernel) : kernel;
  if (is_float(kernel.a.dtype)) return Product(oriented, lowering, "fma").run();
  const std::optional<ContractionKernel> words = as_product_of_words(oriented, lowering);
  if (!words) return lower(compiler::as_row_kernel(oriented), lowering);
  Product(*words, lowering, oriented.a.dtype == DType::U8 ? "add_dot" : "add_swapped_dot").run();
}

}  // namespace gradc::vulkan
