// Runs a product of unsigned bytes with signed ones. A block of the result takes its rows of `a` past each panel of
// `b`, over the whole depth, and then runs the epilogue. Integer sums are exact, so the cut changes no result.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "backends/cpu/kernels/byte_panels.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/product_epilogue.h"
#include "backends/cpu/simd/targets.h"
#include "compiler/kernel_rewrites.h"

namespace gradc::cpu {
namespace {

constexpr int64_t kTileRows = ByteProductRoutines::kMostRows;

ProductPlan plan_bytes(const ContractionKernel& kernel, const Binding& binding) {
  constexpr int64_t kBytesOfRows = 256 << 10;  // Half of the smallest second-level cache in common use.
  constexpr int64_t kMostRows = 72;
  constexpr int64_t kMostColumns = 256;
  constexpr int64_t kFewestColumns = 64;
  const ByteProductRoutines& routines = binding.machine.byte_products;
  const Pool& pool = binding.machine.pool;
  ProductPlan plan = plan_operands(kernel, binding);
  plan.type = DType::F32;  // To the epilogue, which only moves them, sums are any 32 bits.
  plan.panel_width = routines.panel_width;
  // Fetching a panel takes as long as multiplying it by a few rows.
  plan.cycles = static_cast<double>(plan.batch * (plan.rows + 3) * plan.columns) *
                (static_cast<double>(plan.depth) / routines.products_per_cycle + 1);

  const int64_t most_rows = std::clamp(kBytesOfRows / plan.depth, kTileRows, kMostRows);
  plan.task_rows = std::min(plan.rows, round_up(ceil_div(plan.rows, ceil_div(plan.rows, most_rows)), kTileRows));
  const int64_t row_blocks = plan.batch * ceil_div(plan.rows, plan.task_rows);
  const int64_t blocks = pool.tasks_for(plan.cycles) > 1 ? 6 * pool.threads() : 1;
  const int64_t parts = std::max(ceil_div(plan.columns, kMostColumns), ceil_div(blocks, row_blocks));
  plan.task_columns =
      std::min(round_up(ceil_div(plan.columns, parts), kFewestColumns), round_up(plan.columns, plan.panel_width));
  return plan;
}

// It may read and write up to kPiece bytes further.
GRADC_READS_MARGINS void copy_run(uint8_t* target, const uint8_t* source, int64_t length, int64_t stride) {
  constexpr int64_t kPiece = 32;
  if (stride == 1) {
    for (int64_t i = 0; i < length; i += kPiece) std::memcpy(target + i, source + i, kPiece);
  } else {
    for (int64_t i = 0; i < length; ++i) target[i] = source[i * stride];
  }
}

class ByteContraction final : public Runner {
 public:
  ByteContraction(const ContractionKernel& kernel, const Binding& binding)
      : machine_(binding.machine),
        plan_(plan_bytes(kernel, binding)),
        epilogue_(plan_, binding),
        panels_(BytePanels::of(plan_.b, machine_)),
        copies_rows_(!plan_.a.lanes.is_one_run() || !plan_.a.depth.is_one_run() || plan_.a.depth.stride() != 1 ||
                     plan_.depth % kStepBytes != 0),
        a_pitch_(copies_rows_ ? odd_lines(plan_.depth) : plan_.a.lanes.stride()),
        wide_pitch_(odd_lines(2 * plan_.depth)),
        sums_pitch_(odd_lines(4 * plan_.task_columns)) {
    ScratchLayout layout;
    offsets_.held = layout.add(sizeof(HeldRows));
    if (machine_.byte_products.widen != nullptr) offsets_.wide = layout.add(plan_.task_rows * wide_pitch_);
    if (copies_rows_) {
      for (int64_t k = 0; k < plan_.depth; k += plan_.a.depth.run_length()) runs_.push_back(plan_.a.depth.at(k));
      offsets_.rows = layout.add(plan_.task_rows * 8);
      offsets_.a = layout.add(plan_.task_rows * a_pitch_);
    }
    offsets_.sums = layout.add(plan_.task_rows * sums_pitch_);
    epilogue_.fit(plan_.task_rows, layout);
    machine_.pool.reserve_scratch(layout.size());
  }

  void run() override {
    panels_->refresh();
    const auto start = [&](std::byte* scratch) {
      held(scratch) = {};
      epilogue_.prepare(scratch);
    };
    plan_.for_each_block(machine_.pool, start,
                         [&](const ProductBlock& block, const ProductBlock& next, std::byte* scratch) {
                           multiply(block, next, scratch);
                         });
  }

  std::string describe() const override {
    return fmt::format("product of bytes {}x{}x{}x{} by {}, tasks {}x{}\n  rows {}{}\n{}", plan_.batch, plan_.rows,
                       plan_.columns, plan_.depth, machine_.byte_products.name, plan_.task_rows, plan_.task_columns,
                       copies_rows_ ? "packed" : "in place", plan_.is_transposed ? ", result transposed" : "",
                       epilogue_.describe());
  }

 private:
  // With a spare cache line, and an odd number of them, which keeps rows in different sets.
  static int64_t odd_lines(int64_t bytes) { return ((ceil_div(bytes, kCacheLine) + 1) | 1) * kCacheLine; }

  // The first of the rows that a task has in its scratch, counted over the whole batch.
  struct HeldRows {
    int64_t copied = -1;
    int64_t widened = -1;
  };

  HeldRows& held(std::byte* scratch) const { return *as<HeldRows>(scratch + offsets_.held); }

  const uint8_t* widened(const uint8_t* a, const ProductBlock& block, std::byte* scratch) const {
    const int64_t first = block.batch * plan_.rows + block.tile.row;
    if (std::exchange(held(scratch).widened, first) != first) {
      for (int64_t row = 0; row < block.tile.rows; ++row) {
        machine_.byte_products.widen(a + row * a_pitch_, plan_.depth,
                                     as<uint16_t>(scratch + offsets_.wide + row * wide_pitch_));
      }
    }
    return as<uint8_t>(scratch + offsets_.wide);
  }

  const uint8_t* rows_of(const ProductBlock& block, std::byte* scratch) const {
    const Factor& a = plan_.a;
    const auto* source = as<uint8_t>(a.data(block.batch));
    if (!copies_rows_) return source + a.lanes.at(block.tile.row);
    auto* const copy = as<uint8_t>(scratch + offsets_.a);
    const int64_t first = block.batch * plan_.rows + block.tile.row;
    if (std::exchange(held(scratch).copied, first) == first) return copy;
    const auto rows = a.lanes.offsets(block.tile.row, block.tile.rows, as<int64_t>(scratch + offsets_.rows));
    const int64_t length = a.depth.run_length();
    const int64_t stride = a.depth.stride();
    for (int64_t row = 0; row < block.tile.rows; ++row) {
      uint8_t* target = copy + row * a_pitch_;
      const uint8_t* window = source + rows[row];
      for (const int64_t run : runs_) copy_run(std::exchange(target, target + length), window + run, length, stride);
    }
    return copy;
  }

  void multiply(const ProductBlock& block, const ProductBlock& next, std::byte* scratch) const {
    const Tile& tile = block.tile;
    const uint8_t* bytes = rows_of(block, scratch);
    const Operand sums{scratch + offsets_.sums, sums_pitch_};
    const int64_t steps = panels_->steps();
    const int64_t tiles = ceil_div(tile.rows, kTileRows);
    // Each tile of rows fetches its share of the next panel.
    const int64_t stride = std::min(plan_.panel_width * kStepBytes / tiles, kCacheLine);
    for (int64_t column = 0; column < tile.columns; column += plan_.panel_width) {
      const BytePanel& panel = panels_->at(block.batch, tile.column + column);
      const BytePanel& upcoming =
          column + plan_.panel_width < tile.columns ? (&panel)[1] : panels_->at(next.batch, next.tile.column);
      const bool is_wide = panel.safe_terms == 1 && machine_.byte_products.widen != nullptr;
      const uint8_t* a = is_wide ? widened(bytes, block, scratch) : bytes;
      const int64_t pitch = is_wide ? wide_pitch_ : a_pitch_;
      for (int64_t row = 0, index = 0; row < tile.rows; row += kTileRows, ++index) {
        machine_.byte_products.multiply[std::min(kTileRows, tile.rows - row) - 1](
            {a + row * pitch, pitch, steps, &panel, as<int32_t>(sums.row(row)) + column, sums_pitch_ / 4,
             upcoming.weights + index * steps * stride, stride});
      }
    }
    epilogue_.run(block.batch, tile, sums, scratch);
  }

  Machine& machine_;
  ProductPlan plan_;
  ProductEpilogue epilogue_;
  std::shared_ptr<BytePanels> panels_;
  bool copies_rows_;
  int64_t a_pitch_;
  int64_t wide_pitch_;
  int64_t sums_pitch_;         // In bytes.
  std::vector<int64_t> runs_;  // Where each run of the depth starts in `a`.
  struct {
    int64_t held, rows, a, wide, sums;
  } offsets_{};
};

}  // namespace

std::unique_ptr<Runner> prepare_byte_product(const ContractionKernel& kernel, const Binding& binding) {
  // A panel of each matrix would be mostly padding.
  constexpr int64_t kFewestWeights = 32;
  const bool is_tiny = kernel.batch_axes > 0 &&
                       AxisRange{kernel.columns().first, kernel.space.size()}.extent_in(kernel.space) < kFewestWeights;
  if (is_tiny || !kernel.a.guards.empty() || !kernel.b.guards.empty())
    return prepare(compiler::as_row_kernel(kernel), binding);
  return std::make_unique<ByteContraction>(kernel, binding);
}

}  // namespace gradc::cpu
