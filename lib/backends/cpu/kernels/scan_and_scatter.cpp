// Running sums and scattered sums. Each element's terms are added in order by one thread, in 64 bits.
#include <fmt/core.h>

#include <algorithm>
#include <type_traits>

#include "backends/cpu/dispatch.h"
#include "backends/cpu/kernels/kernels.h"

namespace gradc::cpu {
namespace {

// Unsigned, so that integers wrap.
template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;

template <class T>
class Scan final : public Runner {
 public:
  Scan(const ScanKernel& kernel, const Binding& binding)
      : kernel_(kernel),
        pool_(binding.machine.pool),
        input_(as<T>(binding.address(kernel.input))),
        output_(as<T>(binding.address(kernel.output))) {}

  void run() override {
    const int64_t blocks = ceil_div(kernel_.inner, kBlock);
    const auto elements = static_cast<double>(kernel_.outer * kernel_.length * kernel_.inner);
    pool_.run(kernel_.outer * blocks, pool_.tasks_for(2 * elements), [&](int64_t first, int64_t end, std::byte*) {
      for (int64_t unit = first; unit < end; ++unit) {
        const int64_t column = unit % blocks * kBlock;
        scan(unit / blocks * kernel_.length * kernel_.inner + column, std::min(kBlock, kernel_.inner - column));
      }
    });
  }

  std::string describe() const override { return fmt::format("running sums, {} columns at a time\n", kBlock); }

 private:
  static constexpr int64_t kBlock = 256;

  void scan(int64_t start, int64_t columns) const {
    const T* input = input_ + start;
    T* output = output_ + start;
    const int64_t length = kernel_.length;
    const int64_t inner = kernel_.inner;
    if (inner == 1) {
      Total<T> total = 0;
      for (int64_t i = 0; i < length; ++i) output[i] = static_cast<T>(total += input[i]);
      return;
    }
    Total<T> totals[kBlock];
    std::fill_n(totals, columns, 0);
    for (int64_t i = 0; i < length; ++i, input += inner, output += inner) {
      for (int64_t j = 0; j < columns; ++j) output[j] = static_cast<T>(totals[j] += input[j]);
    }
  }

  ScanKernel kernel_;
  Pool& pool_;
  const T* input_;
  T* output_;
};

// A task owns a block of the output's columns. It sums into 64-bit totals of only the rows that are hit, so a large
// table with few updates costs little more than its zeros.
template <class T>
class Scatter final : public Runner {
 public:
  Scatter(const ScatterKernel& kernel, const Binding& binding)
      : kernel_(kernel),
        pool_(binding.machine.pool),
        updates_(as<T>(binding.address(kernel.updates.buffer)) + kernel.updates.element.offset),
        indices_(binding.address(kernel.index.buffer)),
        output_(as<T>(binding.address(kernel.output))),
        block_(kernel.index.element.strides[2] == 0 ? std::min(kernel.inner, kBlock) : 1) {
    const int64_t rows_hit = std::min(kernel.count, kernel.length);
    ScratchLayout layout;
    layout.add(kernel.length * 8);
    rows_offset_ = layout.add(rows_hit * 8);
    totals_offset_ = layout.add(rows_hit * block_ * 8);
    pool_.reserve_scratch(layout.size());
  }

  void run() override {
    const int64_t elements = kernel_.outer * kernel_.length * kernel_.inner;
    pool_.run(elements, pool_.tasks_for(static_cast<double>(elements) / 4),
              [&](int64_t first, int64_t end, std::byte*) { std::fill(output_ + first, output_ + end, T{}); });
    const int64_t blocks = ceil_div(kernel_.inner, block_);
    const auto updates = static_cast<double>(kernel_.outer * kernel_.count * kernel_.inner);
    pool_.run(kernel_.outer * blocks, pool_.tasks_for(2 * updates),
              [&](int64_t first, int64_t end, std::byte* scratch) {
                for (int64_t unit = first; unit < end; ++unit) scatter(unit / blocks, unit % blocks * block_, scratch);
              });
  }

  std::string describe() const override { return fmt::format("zeros, then sums of {} columns at a time\n", block_); }

 private:
  static constexpr int64_t kBlock = 32;

  int64_t index_at(int64_t outer, int64_t position, int64_t column) const {
    const Affine& element = kernel_.index.element;
    const int64_t at =
        element.offset + outer * element.strides[0] + position * element.strides[1] + column * element.strides[2];
    return kernel_.index.dtype == DType::I64 ? as<int64_t>(indices_)[at] : as<int32_t>(indices_)[at];
  }

  void scatter(int64_t outer, int64_t column, std::byte* scratch) const {
    // A sparse set: row r has been hit if rows[ranks[r]] == r, whatever `ranks` held at first.
    uint64_t* ranks = as<uint64_t>(scratch);
    int64_t* rows = as<int64_t>(scratch + rows_offset_);
    Total<T>* totals = as<Total<T>>(scratch + totals_offset_);
    uint64_t hit = 0;
    const int64_t columns = std::min(block_, kernel_.inner - column);
    const std::vector<int64_t>& strides = kernel_.updates.element.strides;
    const int64_t stride = strides[2];
    for (int64_t position = 0; position < kernel_.count; ++position) {
      const int64_t row = index_at(outer, position, column);
      if (ranks[row] >= hit || rows[ranks[row]] != row) {
        std::fill_n(totals + hit * columns, columns, 0);
        rows[hit] = row;
        ranks[row] = hit++;
      }
      Total<T>* total = totals + ranks[row] * columns;
      const T* update = updates_ + outer * strides[0] + position * strides[1] + column * stride;
      for (int64_t j = 0; j < columns; ++j) total[j] += update[j * stride];
    }
    for (uint64_t rank = 0; rank < hit; ++rank) {
      T* output = output_ + (outer * kernel_.length + rows[rank]) * kernel_.inner + column;
      for (int64_t j = 0; j < columns; ++j) output[j] = static_cast<T>(totals[rank * columns + j]);
    }
  }

  ScatterKernel kernel_;
  Pool& pool_;
  const T* updates_;
  const std::byte* indices_;
  T* output_;
  int64_t block_;
  int64_t rows_offset_ = 0;
  int64_t totals_offset_ = 0;
};

template <template <class> class Typed, class Work>
std::unique_ptr<Runner> prepare_for(DType dtype, const Work& kernel, const Binding& binding) {
  return for_compute_type(
      dtype, [&]<class T>(T) -> std::unique_ptr<Runner> { return std::make_unique<Typed<T>>(kernel, binding); });
}

}  // namespace

std::unique_ptr<Runner> prepare(const ScanKernel& kernel, const Binding& binding) {
  return prepare_for<Scan>(kernel.dtype, kernel, binding);
}

std::unique_ptr<Runner> prepare(const ScatterKernel& kernel, const Binding& binding) {
  return prepare_for<Scatter>(kernel.updates.dtype, kernel, binding);
}

}  // namespace gradc::cpu
