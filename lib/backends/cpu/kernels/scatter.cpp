// A task owns a block of the output, and takes its updates in order. Sums are kept in 64 bits.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <utility>

#include "backends/cpu/kernels/typed.h"

namespace gradc::cpu {
namespace {

template <class T>
class Scatter final : public Runner {
 public:
  Scatter(const ScatterKernel& kernel, const Binding& binding)
      : kernel_(kernel),
        pool_(binding.machine.pool),
        updates_(binding.address<T>(kernel.updates.buffer)),
        indices_(binding.address(kernel.index.buffer)),
        output_(binding.address<T>(kernel.output)),
        is_sparse_(kernel.count < kernel.length / 4) {
    const bool moves_rows = kernel.index.element.strides[2] == 0;
    block_ = ceil_div(kernel.inner, ceil_div(kernel.inner, moves_rows ? 32 : is_sparse_ ? 1 : 16));
    if (kernel.function != Function::Add && is_sparse_) return;
    ScratchLayout layout;
    layout.add((is_sparse_ ? kernel.count : kernel.length) * block_ * 8);
    if (is_sparse_) {
      ranks_offset_ = layout.add(kernel.length * 8);
      rows_offset_ = layout.add(kernel.count * 8);
    }
    pool_.reserve_scratch(layout.size());
  }

  void run() override {
    const int64_t elements = kernel_.outer * kernel_.length * kernel_.inner;
    if (is_sparse_) {
      pool_.run(elements, pool_.tasks_for(static_cast<double>(elements) / 4),
                [&](int64_t first, int64_t end, std::byte*) { std::fill(output_ + first, output_ + end, identity()); });
    }
    const int64_t blocks = ceil_div(kernel_.inner, block_);
    const auto updates = static_cast<double>(kernel_.outer * kernel_.count * kernel_.inner);
    pool_.run(kernel_.outer * blocks, pool_.tasks_for(2 * updates),
              [&](int64_t first, int64_t end, std::byte* scratch) {
                for (int64_t unit = first; unit < end; ++unit) {
                  const int64_t outer = unit / blocks;
                  const int64_t column = unit % blocks * block_;
                  scatter({outer, column, std::min(block_, kernel_.inner - column),
                           output_ + outer * kernel_.length * kernel_.inner + column},
                          scratch);
                }
              });
  }

  std::string describe() const override {
    return fmt::format("{} columns at a time{}\n", block_, is_sparse_ ? ", touching only the rows that are hit" : "");
  }

 private:
  struct Block {
    int64_t outer;
    int64_t column;
    int64_t columns;
    T* output;
  };

  // Calls `combine(row_at(index)[column], update)`. Everything is passed by value, so that it stays in registers.
  void for_each_update(Block block, auto row_at, auto combine) const {
    const auto start = [&](const Affine& element) {
      return element.offset + block.outer * element.strides[0] + block.column * element.strides[2];
    };
    const Affine& index = kernel_.index.element;
    const Affine& update = kernel_.updates.element;
    const auto walk = [&](const auto* indices) {
      const T* updates = updates_ + start(update);
      const int64_t columns = block.columns;
      const int64_t index_down = index.strides[1];
      const int64_t index_across = index.strides[2];
      const int64_t down = update.strides[1];
      const int64_t across = update.strides[2];
      for (int64_t left = kernel_.count; left > 0; --left, indices += index_down, updates += down) {
        if (columns == 1) {
          combine(*row_at(*indices), *updates);
        } else if (index_across != 0) {
          for (int64_t j = 0; j < columns; ++j) combine(row_at(indices[j * index_across])[j], updates[j * across]);
        } else if (auto* row = row_at(*indices); across == 1) {
#pragma omp simd
          for (int64_t j = 0; j < columns; ++j) combine(row[j], updates[j]);
        } else {
          for (int64_t j = 0; j < columns; ++j) combine(row[j], updates[j * across]);
        }
      }
    };
    if (kernel_.index.dtype == DType::I64) return walk(as<int64_t>(indices_) + start(index));
    walk(as<int32_t>(indices_) + start(index));
  }

  T identity() const {
    const Scalar value = identity_of(kernel_.function, kernel_.updates.dtype);
    return std::is_floating_point_v<T> ? static_cast<T>(value.real) : static_cast<T>(value.integer);
  }

  // Many updates meet in scratch, since threads that wrote neighbouring columns would take lines from each other.
  void fold(Block block, std::byte* scratch, auto combine) const {
    T* const table = is_sparse_ ? block.output : as<T>(scratch);
    const int64_t pitch = is_sparse_ ? kernel_.inner : block.columns;
    if (!is_sparse_) std::fill_n(table, kernel_.length * pitch, identity());
    for_each_update(
        block, [=](int64_t row) { return table + row * pitch; }, combine);
    if (is_sparse_) return;
    if (pitch == kernel_.inner) return void(std::copy_n(table, kernel_.length * pitch, block.output));
    for (int64_t row = 0; row < kernel_.length; ++row)
      std::copy_n(table + row * pitch, pitch, block.output + row * kernel_.inner);
  }

  static auto keeping_best(auto beats) {
    return [beats](T& best, T update) { best = std::isnan(update) ? update : beats(update, best) ? update : best; };
  }

  void scatter(Block block, std::byte* scratch) const {
    if (kernel_.function == Function::Max) return fold(block, scratch, keeping_best(std::greater()));
    if (kernel_.function == Function::Min) return fold(block, scratch, keeping_best(std::less()));
    if (kernel_.function == Function::Mul) {
      return fold(block, scratch,
                  [](T& product, T update) { product = static_cast<T>(static_cast<Total<T>>(product) * update); });
    }
    Total<T>* totals = as<Total<T>>(scratch);
    const int64_t columns = block.columns;
    const int64_t pitch = kernel_.inner;
    const auto add = [](Total<T>& total, T update) { total += update; };
    const auto write = [=, output = block.output](int64_t row, int64_t rank) {
#pragma omp simd
      for (int64_t j = 0; j < columns; ++j) output[row * pitch + j] = static_cast<T>(totals[rank * columns + j]);
    };
    if (!is_sparse_) {
      const int64_t length = kernel_.length;
      std::fill_n(totals, length * columns, 0);
      for_each_update(
          block, [=](int64_t row) { return totals + row * columns; }, add);
      if (columns == pitch)
        return void(std::transform(totals, totals + length * columns, block.output,
                                   [](Total<T> total) { return static_cast<T>(total); }));
      for (int64_t row = 0; row < length; ++row) write(row, row);
      return;
    }
    // A sparse set: row r has been hit if rows[ranks[r]] == r, whatever `ranks` held at first.
    uint64_t* ranks = as<uint64_t>(scratch + ranks_offset_);
    int64_t* rows = as<int64_t>(scratch + rows_offset_);
    uint64_t hit = 0;
    const auto totals_of = [=, &hit](int64_t row) {
      if (ranks[row] >= hit || rows[ranks[row]] != row) {
        std::fill_n(totals + hit * columns, columns, 0);
        rows[hit] = row;
        ranks[row] = hit++;
      }
      return totals + ranks[row] * columns;
    };
    for_each_update(block, totals_of, add);
    for (int64_t rank = 0; rank < static_cast<int64_t>(hit); ++rank) write(rows[rank], rank);
  }

  ScatterKernel kernel_;
  Pool& pool_;
  Address<T> updates_;
  Address<> indices_;
  Address<T> output_;
  bool is_sparse_;  // A large table with few updates should cost little more than its zeros.
  int64_t block_ = 1;
  int64_t ranks_offset_ = 0;
  int64_t rows_offset_ = 0;
};

// Adds wide rows of updates. They are first listed by the row that they go to, which is then summed and written once.
template <class T>
class RowSums final : public Runner {
 public:
  RowSums(const ScatterKernel& kernel, const Binding& binding)
      : kernel_(kernel),
        machine_(binding.machine),
        updates_(binding.address<T>(kernel.updates.buffer)),
        indices_(binding.address(kernel.index.buffer)),
        output_(binding.address<T>(kernel.output)),
        base_(binding.address<T>(kernel.base.value_or(kernel.output))) {
    machine_.reserve_shared_scratch(kernel.outer * (kernel.length + kernel.count) * 8);
  }

  void run() override {
    Pool& pool = machine_.pool;
    const auto entries = static_cast<double>(kernel_.outer * (kernel_.length + kernel_.count));
    pool.run(kernel_.outer, pool.tasks_for(2 * entries), [&](int64_t first, int64_t end, std::byte*) {
      for (int64_t outer = first; outer < end; ++outer)
        kernel_.index.dtype == DType::I64 ? link(outer, as<int64_t>(indices_)) : link(outer, as<int32_t>(indices_));
    });
    const int64_t blocks = ceil_div(kernel_.inner, kBlock);
    pool.run(kernel_.outer * blocks * kernel_.length, pool.tasks_for(entries * static_cast<double>(kernel_.inner) / 2),
             [&](int64_t first, int64_t end, std::byte*) {
               for (int64_t rows = 0; first < end; first += rows) {
                 const int64_t strip = first / kernel_.length;
                 const int64_t row = first % kernel_.length;
                 rows = std::min(end - first, kernel_.length - row);
                 sum_rows(strip / blocks, strip % blocks * kBlock, row, row + rows);
               }
             });
  }

  std::string describe() const override { return fmt::format("sums by row, {} columns at a time\n", kBlock); }

 private:
  static constexpr int64_t kBlock = 512;
  static constexpr int64_t kNoUpdate = -1;
  static constexpr std::array<T, kBlock> kZeros{};

  // Integers wrap.
  static T plus(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) return a + b;
    return static_cast<T>(static_cast<Total<T>>(a) + static_cast<Total<T>>(b));
  }

  // For each row, its first update. After those, for each update, the next that goes to the same row.
  int64_t* links(int64_t outer) const {
    return as<int64_t>(machine_.shared_scratch->data()) + outer * (kernel_.length + kernel_.count);
  }

  void link(int64_t outer, const auto* indices) const {
    const Affine& index = kernel_.index.element;
    int64_t* firsts = links(outer);
    std::fill_n(firsts, kernel_.length, kNoUpdate);
    for (int64_t update = kernel_.count - 1; update >= 0; --update) {
      const int64_t row = indices[index.offset + outer * index.strides[0] + update * index.strides[1]];
      firsts[kernel_.length + update] = std::exchange(firsts[row], update);
    }
  }

  void sum_rows(int64_t outer, int64_t column, int64_t first, int64_t end) const {
    constexpr int64_t kRowsAhead = 8;
    const int64_t columns = std::min(kBlock, kernel_.inner - column);
    const Affine& element = kernel_.updates.element;
    const T* updates = updates_ + (element.offset + outer * element.strides[0] + column);
    const int64_t* firsts = links(outer);
    for (int64_t row = first; row < end; ++row) {
      // Updates are read in no order that the processor could guess.
      if (const int64_t coming = firsts[std::min(row + kRowsAhead, end - 1)]; coming != kNoUpdate) {
        for (int64_t j = 0; j < columns; j += kCacheLine / static_cast<int64_t>(sizeof(T)))
          __builtin_prefetch(updates + coming * element.strides[1] + j);
      }
      const int64_t start = (outer * kernel_.length + row) * kernel_.inner + column;
      const T* base = kernel_.base ? base_ + start : kZeros.data();
      sum(updates, firsts[row], firsts + kernel_.length, base, output_ + start, columns);
    }
  }

  void sum(const T* updates, int64_t update, const int64_t* nexts, const T* base, T* output, int64_t columns) const {
    const int64_t pitch = kernel_.updates.element.strides[1];
    if (update == kNoUpdate || nexts[update] == kNoUpdate) {
      const T* only = update == kNoUpdate ? kZeros.data() : updates + update * pitch;
#pragma omp simd simdlen(16)
      for (int64_t j = 0; j < columns; ++j) output[j] = plus(base[j], 0 + only[j]);  // As in any sum, -0 becomes 0.
      return;
    }
    Total<T> totals[kBlock];
    std::fill_n(totals, columns, 0);
    for (; update != kNoUpdate; update = nexts[update]) {
      const T* terms = updates + update * pitch;
#pragma omp simd simdlen(8)
      for (int64_t j = 0; j < columns; ++j) totals[j] += terms[j];
    }
#pragma omp simd simdlen(8)
    for (int64_t j = 0; j < columns; ++j) output[j] = plus(base[j], static_cast<T>(totals[j]));
  }

  ScatterKernel kernel_;
  Machine& machine_;
  Address<T> updates_;
  Address<> indices_;
  Address<T> output_;
  Address<T> base_;
};

}  // namespace

// The totals of a short table stay in the cache, and its updates are then better read in order.
bool adds_wide_rows(const ScatterKernel& kernel) {
  return kernel.function == Function::Add && kernel.index.element.strides[2] == 0 &&
         kernel.updates.element.strides[2] == 1 && kernel.inner >= 32 && kernel.length >= 512;
}

std::unique_ptr<Runner> prepare(const ScatterKernel& kernel, const Binding& binding) {
  if (adds_wide_rows(kernel)) return prepare_for<RowSums>(kernel.updates.dtype, kernel, binding);
  return prepare_for<Scatter>(kernel.updates.dtype, kernel, binding);
}

}  // namespace gradc::cpu
