// Gaussian elimination. A thread takes a matrix at a time, and holds it by columns, down which the vectors run.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/kernels.h"

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__) && \
    !defined(__SANITIZE_ADDRESS__)
#define GRADC_EACH_VECTOR_WIDTH __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define GRADC_EACH_VECTOR_WIDTH
#endif

namespace gradc::cpu {
namespace {

// `matrix` is by columns.
template <class T>
GRADC_EACH_VECTOR_WIDTH void eliminate(T* matrix, int32_t* order, int64_t rows, int64_t columns, bool pivots) {
  for (int64_t step = 0; step < std::min(rows, columns); ++step) {
    T* multipliers = matrix + step * rows;
    int64_t best = step;
    T largest = std::abs(multipliers[step]);
    for (int64_t row = step + 1; pivots && row < rows; ++row) {
      if (std::abs(multipliers[row]) > largest) largest = std::abs(multipliers[best = row]);
    }
    for (int64_t column = 0; best != step && column < columns; ++column)
      std::swap(matrix[column * rows + step], matrix[column * rows + best]);
    std::swap(order[step], order[best]);
    const T pivot = multipliers[step];
    if (pivot == 0) std::fill(multipliers + step + 1, multipliers + rows, 0);
#pragma omp simd
    for (int64_t row = step + 1; row < (pivot == 0 ? 0 : rows); ++row) multipliers[row] /= pivot;
    for (T* column = multipliers + rows; column != matrix + columns * rows; column += rows) {
      const T factor = column[step];
#pragma omp simd
      for (int64_t row = step + 1; row < rows; ++row) column[row] -= multipliers[row] * factor;
    }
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
        order_(kernel.order ? binding.address<int32_t>(*kernel.order) : Address<int32_t>()) {
    pool_.reserve_scratch(kernel.rows * (kernel.columns + 1) * int64_t{sizeof(T)});
  }

  void run() override {
    const auto elements = static_cast<double>(kernel_.batch * kernel_.rows * kernel_.columns);
    pool_.run(kernel_.batch, pool_.tasks_for(elements * static_cast<double>(std::min(kernel_.rows, kernel_.columns))),
              [&](int64_t first, int64_t end, std::byte* scratch) {
                for (int64_t matrix = first; matrix < end; ++matrix) run_one(matrix, as<T>(scratch));
              });
  }

  std::string describe() const override { return "elimination of one matrix at a time\n"; }

 private:
  void run_one(int64_t matrix, T* by_columns) const {
    const int64_t rows = kernel_.rows;
    const int64_t columns = kernel_.columns;
    const T* input = input_ + matrix * rows * columns;
    T* output = output_ + matrix * rows * columns;
    int32_t* order = kernel_.order ? order_ + matrix * rows : reinterpret_cast<int32_t*>(by_columns + rows * columns);
    for (int64_t row = 0; row < rows; ++row) {
      order[row] = static_cast<int32_t>(row);
      for (int64_t column = 0; column < columns; ++column) by_columns[column * rows + row] = *input++;
    }
    eliminate(by_columns, order, rows, columns, kernel_.pivots);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) *output++ = by_columns[column * rows + row];
    }
  }

  EliminationKernel kernel_;
  Pool& pool_;
  Address<T> input_;
  Address<T> output_;
  Address<int32_t> order_;
};

}  // namespace

std::unique_ptr<Runner> prepare(const EliminationKernel& kernel, const Binding& binding) {
  if (kernel.dtype == DType::F64) return std::make_unique<Elimination<double>>(kernel, binding);
  return std::make_unique<Elimination<float>>(kernel, binding);
}

}  // namespace gradc::cpu
