// Gaussian elimination. A thread holds a matrix by columns, down which the vectors run. Or it holds several small ones
// side by side, with a lane of the vectors for each. Both ways give the same numbers.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include <array>
#include <numeric>
#include <utility>
#include "backends/cpu/kernels/kernels.h"

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__) && \
    !defined(__SANITIZE_ADDRESS__)
#define GRADC_EACH_VECTOR_WIDTH __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define GRADC_EACH_VECTOR_WIDTH
#endif

namespace gradc::cpu {
namespace {

// Matrices in a thread's scratch, as [columns, pitch, kLanes], and then a spare column.
template <class T, int64_t kLanes>
struct HeldMatrices {
  T* column(int64_t index) const { return numbers + index * pitch * kLanes; }
  T* at(int64_t row, int64_t index) const { return column(index) + row * kLanes; }

  T* numbers;
  int32_t* order;  // [kLanes, rows]
  int64_t rows;
  int64_t columns;
  int64_t pitch;
};

template <class T, int64_t kLanes>
GRADC_EACH_VECTOR_WIDTH void swap_in_pivots(HeldMatrices<T, kLanes> held, int64_t step) {
  std::array<T, kLanes> largest;
  std::array<int32_t, kLanes> best;
  for (int64_t lane = 0; lane < kLanes; ++lane) largest[lane] = std::abs(held.at(step, step)[lane]);
  best.fill(static_cast<int32_t>(step));
  for (int64_t row = step + 1; row < held.rows; ++row) {
    const T* candidates = held.at(row, step);
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const bool wins = std::abs(candidates[lane]) > largest[lane];
      best[lane] = wins ? static_cast<int32_t>(row) : best[lane];
      largest[lane] = wins ? std::abs(candidates[lane]) : largest[lane];
    }
  }
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    for (int64_t column = 0; best[lane] != step && column < held.columns; ++column)
      std::swap(held.at(step, column)[lane], held.at(best[lane], column)[lane]);
    std::swap(held.order[lane * held.rows + step], held.order[lane * held.rows + best[lane]]);
  }
}

// The rows below the pivot that a step changes. Inverting a triangle leaves most as they are.
template <class T, int64_t kLanes>
std::pair<int64_t, int64_t> changed_rows(HeldMatrices<T, kLanes> held, int64_t step) {
  const auto is_zero = [&](int64_t row) {
    int others = 0;
    for (int64_t lane = 0; lane < kLanes; ++lane) others |= held.at(row, step)[lane] != 0 ? 1 : 0;
    return others == 0;
  };
  int64_t first = step + 1;
  int64_t end = held.rows;
  while (first < end && is_zero(first)) ++first;
  while (first < end && is_zero(end - 1)) --end;
  if (first == step + 1 && end == held.rows) return {first, end};
  int unbounded = 0;  // Even a multiplier of 0 makes NaN of these.
  for (int64_t column = step; column < held.columns; ++column) {
    for (int64_t lane = 0; lane < kLanes; ++lane) unbounded |= held.at(step, column)[lane] * 0 != 0 ? 1 : 0;
  }
  return unbounded == 0 ? std::pair(first, end) : std::pair(step + 1, held.rows);
}

// Calls visit(i, lane) for each index into a column within these rows.
template <int64_t kLanes, class Visit>
[[gnu::always_inline]] inline void for_each_in_rows(int64_t first, int64_t end, const Visit& visit) {
  if constexpr (kLanes == 1) {
#pragma omp simd
    for (int64_t row = first; row < end; ++row) visit(row, 0);
  } else {
    for (int64_t row = first; row < end; ++row) {
#pragma omp simd
      for (int64_t lane = 0; lane < kLanes; ++lane) visit(row * kLanes + lane, lane);
    }
  }
}

// To keep a matrix symmetric, the pivot's row and its column are each divided by its root. Cholesky's factor needs
// that.
template <class T, int64_t kLanes>
GRADC_EACH_VECTOR_WIDTH void clear_column(HeldMatrices<T, kLanes> held, int64_t step, bool keeps_symmetry) {
  const auto [first, end] = changed_rows(held, step);
  std::array<T, kLanes> pivot;
  std::array<T, kLanes> scale;
  std::copy_n(held.at(step, step), kLanes, pivot.begin());
  scale.fill(1);
  T* multipliers = held.column(step);
  T* weights = keeps_symmetry ? held.column(held.columns) : multipliers;
  if (keeps_symmetry) {
    for (int64_t lane = 0; lane < kLanes; ++lane)
      scale[lane] = pivot[lane] == 0 ? 0 : 1 / std::sqrt(std::abs(pivot[lane]));
    for_each_in_rows<kLanes>(first, end, [&](int64_t i, int64_t lane) { weights[i] = multipliers[i] * scale[lane]; });
    for (int64_t lane = 0; lane < kLanes; ++lane) scale[lane] = std::copysign(scale[lane], pivot[lane]);
  }
  for_each_in_rows<kLanes>(first, end, [&](int64_t i, int64_t lane) { multipliers[i] /= pivot[lane]; });
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    for (int64_t row = first; pivot[lane] == 0 && row < end; ++row) held.at(row, step)[lane] = 0;
  }
  for (int64_t index = step + 1; index < held.columns; ++index) {
    T* column = held.column(index);
    std::array<T, kLanes> top;
    for (int64_t lane = 0; lane < kLanes; ++lane) top[lane] = column[step * kLanes + lane] * scale[lane];
    for_each_in_rows<kLanes>(first, end, [&](int64_t i, int64_t lane) { column[i] -= weights[i] * top[lane]; });
  }
}

template <class T>
class Elimination final : public Runner {
 public:
  Elimination(const EliminationKernel& kernel, const Binding& binding)
      : kernel_(kernel),
        pool_(binding.machine.pool),
        input_(binding.address<T>(kernel.input)),
        output_(binding.address<T>(kernel.output)),
        order_(kernel.order ? binding.address<int32_t>(*kernel.order) : Address<int32_t>()),
        groups_(kernel.rows * kernel.columns <= kLargestGrouped ? kernel.batch / kGroup : 0) {
    pool_.reserve_scratch(std::max(groups_ > 0 ? pitch(kGroup) * kGroup : 0, pitch(1)) * (kernel.columns + 2) *
                          int64_t{sizeof(T)});
  }

  void run() override {
    const auto elements = static_cast<double>(kernel_.batch * kernel_.rows * kernel_.columns);
    const int64_t grouped = groups_ * kGroup;
    pool_.run(groups_ + kernel_.batch - grouped,
              pool_.tasks_for(elements * (2 + static_cast<double>(std::min(kernel_.rows, kernel_.columns)) / 8)),
              [&](int64_t first, int64_t end, std::byte* scratch) {
                for (int64_t unit = first; unit < end; ++unit) {
                  unit < groups_ ? eliminate<kGroup>(unit * kGroup, as<T>(scratch))
                                 : eliminate<1>(grouped + unit - groups_, as<T>(scratch));
                }
              });
  }

  std::string describe() const override {
    return fmt::format("elimination of {} groups of {} matrices, and {} alone\n", groups_, kGroup,
                       kernel_.batch - groups_ * kGroup);
  }

 private:
  static constexpr int64_t kGroup = kCacheLine / sizeof(T);
  static constexpr int64_t kLargestGrouped = 64 * 64;  // A group of these fits a second-level cache.

  // An odd number of cache lines, which keeps a row's elements in different sets.
  int64_t pitch(int64_t lanes) const { return (ceil_div(kernel_.rows * lanes, kGroup) | 1) * kGroup / lanes; }

  template <int64_t kLanes>
  void eliminate(int64_t matrix, T* scratch) const {
    const int64_t rows = kernel_.rows;
    const int64_t columns = kernel_.columns;
    HeldMatrices<T, kLanes> held{scratch, nullptr, rows, columns, pitch(kLanes)};
    held.order = kernel_.order ? order_ + matrix * rows : reinterpret_cast<int32_t*>(held.column(columns + 1));
    const T* input = input_;
    T* output = output_;
    const auto for_each_element = [&](const auto& visit) {
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t lane = 0; lane < kLanes; ++lane) {
          const int64_t start = ((matrix + lane) * rows + row) * columns;
          for (int64_t column = 0; column < columns; ++column) visit(held.at(row, column)[lane], start + column);
        }
      }
    };
    for (int64_t lane = 0; lane < kLanes; ++lane)
      std::iota(held.order + lane * rows, held.order + (lane + 1) * rows, 0);
    for_each_element([&](T& number, int64_t index) { number = input[index]; });
    for (int64_t step = 0; step < std::min(rows, columns); ++step) {
      if (kernel_.pivots) swap_in_pivots(held, step);
      clear_column(held, step, !kernel_.pivots && rows == columns);
    }
    for_each_element([&](T number, int64_t index) { output[index] = number; });
  }

  EliminationKernel kernel_;
  Pool& pool_;
  Address<T> input_;
  Address<T> output_;
  Address<int32_t> order_;
  int64_t groups_;
};

}  // namespace

std::unique_ptr<Runner> prepare(const EliminationKernel& kernel, const Binding& binding) {
  if (kernel.dtype == DType::F64) return std::make_unique<Elimination<double>>(kernel, binding);
  return std::make_unique<Elimination<float>>(kernel, binding);
}

}  // namespace gradc::cpu
