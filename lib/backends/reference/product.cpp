#include "backends/reference/product.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "support/threads.h"

namespace gradc::reference {
namespace {

// A tile of sums fits the vector registers, and a block of each operand the second-level cache.
constexpr int64_t kTileRows = 4;
constexpr int64_t kTileColumns = 8;
constexpr int64_t kBlockSide = 128;
constexpr int64_t kLanes = 4;
constexpr int64_t kProductsPerScalarFunction = 16;

using Tile = std::array<std::array<double, kTileColumns>, kTileRows>;

// Some rows of an operand or a result.
struct Block {
  Number* first;
  int64_t rows;
  int64_t pitch;

  Number* row(int64_t index) const { return first + index * pitch; }
};

// Copies a stretch of each row, so that each group of rows is interleaved and the next group follows it. The last row
// fills out its group.
template <int64_t kWidth>
void interleave(const Block& block, int64_t start, int64_t depth, std::vector<double>& groups) {
  groups.resize(round_up(block.rows, kWidth) * depth);
  double* to = groups.data();
  for (int64_t first = 0; first < block.rows; first += kWidth) {
    std::array<const Number*, kWidth> rows{};
    for (int64_t i = 0; i < kWidth; ++i) rows[i] = block.row(std::min(first + i, block.rows - 1)) + start;
    for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll kTileColumns
      for (const Number* row : rows) *to++ = row[k].real;
    }
  }
}

// Left to choose its own vectors, the compiler shuffles them, at half the speed.
template <int64_t kWidth>
[[gnu::always_inline]] inline Tile product_in_vectors(const double* left, const double* right, int64_t depth) {
  using Vector [[gnu::vector_size(kWidth * sizeof(double))]] = double;
  Vector sums[kTileRows][kTileColumns / kWidth]{};  // A template argument would lose the vector's size.
  for (int64_t k = 0; k < depth; ++k, left += kTileRows, right += kTileColumns) {
#pragma GCC unroll kTileColumns
    for (int64_t j = 0; j < kTileColumns / kWidth; ++j) {
      Vector columns;
      std::memcpy(&columns, right + j * kWidth, sizeof columns);
#pragma GCC unroll kTileRows
      for (int64_t i = 0; i < kTileRows; ++i) sums[i][j] += left[i] * columns;
    }
  }
  Tile tile;
  std::memcpy(&tile, sums, sizeof tile);  // With bit_cast, GCC keeps the sums in memory.
  return tile;
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] Tile avx512_product(const double* left, const double* right, int64_t depth) {
  return product_in_vectors<8>(left, right, depth);
}

[[gnu::target("avx2")]] Tile avx2_product(const double* left, const double* right, int64_t depth) {
  return product_in_vectors<4>(left, right, depth);
}
#endif

// Each width gives the same bits.
Tile tile_product(const double* left, const double* right, int64_t depth) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return avx512_product(left, right, depth);
  if (__builtin_cpu_supports("avx2")) return avx2_product(left, right, depth);
#endif
  return product_in_vectors<2>(left, right, depth);
}

class BlockMultiplier {
 public:
  // result[i][j] = dot(a[i], b[j]), over whole rows of `a` and `b`.
  void operator()(const Block& a, const Block& b, const Block& result) {
    if (std::min(a.rows, b.rows) < kTileRows) {
      for (int64_t i = 0; i < a.rows; ++i) {
        for (int64_t j = 0; j < b.rows; ++j) result.row(i)[j].real = dot(a.row(i), b.row(j), a.pitch);
      }
      return;
    }
    for (int64_t start = 0; start < a.pitch; start += kBlockSide) {
      const int64_t depth = std::min(kBlockSide, a.pitch - start);
      interleave<kTileRows>(a, start, depth, left_);
      interleave<kTileColumns>(b, start, depth, right_);
      for (int64_t i = 0; i < a.rows; i += kTileRows) {
        for (int64_t j = 0; j < b.rows; j += kTileColumns) {
          add(tile_product(&left_[i * depth], &right_[j * depth], depth),
              {result.row(i) + j, std::min(kTileRows, a.rows - i), result.pitch}, std::min(kTileColumns, b.rows - j));
        }
      }
    }
  }

 private:
  static void add(const Tile& sums, const Block& to, int64_t columns) {
    for (int64_t i = 0; i < to.rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) to.row(i)[j].real += sums[i][j];
    }
  }

  std::vector<double> left_;
  std::vector<double> right_;
};

// Unsigned arithmetic wraps, as a device's integers do.
void multiply_integers(const Block& a, const Block& b, const Block& result, DType dtype) {
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j < b.rows; ++j) {
      const Number* left = a.row(i);
      const Number* right = b.row(j);
      uint64_t sum = 0;
      for (int64_t k = 0; k < a.pitch; ++k)
        sum += static_cast<uint64_t>(left[k].integer) * static_cast<uint64_t>(right[k].integer);
      result.row(i)[j].integer = dtype == DType::I32 ? static_cast<int32_t>(sum) : static_cast<int64_t>(sum);
    }
  }
}

}  // namespace

GRADC_WIDE_VECTORS double dot(const Number* a, const Number* b, int64_t count) {
  std::array<double, kLanes> sums{};  // Independent, so that the additions overlap.
  int64_t k = 0;
  for (; k + kLanes <= count; k += kLanes) {
#pragma GCC unroll kLanes
    for (int64_t lane = 0; lane < kLanes; ++lane) sums[lane] += a[k + lane].real * b[k + lane].real;
  }
  double total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for (; k < count; ++k) total += a[k].real * b[k].real;
  return total;
}

GRADC_WIDE_VECTORS void add_scaled(Number* __restrict to, double factor, const Number* __restrict from, int64_t count) {
  int64_t k = 0;
  for (; k + kLanes <= count; k += kLanes) {
#pragma GCC unroll kLanes
    for (int64_t lane = 0; lane < kLanes; ++lane) to[k + lane].real += factor * from[k + lane].real;
  }
  for (; k < count; ++k) to[k].real += factor * from[k].real;
}

void contract(const prim::Contract& how, const Array& a, const Array& b, const Array& result) {
  if (result.size() == 0) return;
  const std::span<const int64_t> shape = a.shape();
  const int64_t batches = element_count(shape.first(how.batch_axes));
  const int64_t depth = element_count(shape.last(how.depth_axes));
  const int64_t rows = element_count(shape.first(shape.size() - how.depth_axes)) / batches;
  const int64_t columns = result.size() / batches / rows;
  const int64_t down = ceil_div(rows, kBlockSide);
  const int64_t across = ceil_div(columns, kBlockSide);
  const int64_t cost = std::min(rows, kBlockSide) * std::min(columns, kBlockSide) * depth / kProductsPerScalarFunction;
  for_ranges(batches * down * across, cost + 1, [&](int64_t first, int64_t end) {
    BlockMultiplier multiply;
    for (int64_t block = first; block < end; ++block) {
      const int64_t batch = block / across / down;
      const int64_t i = block / across % down * kBlockSide;
      const int64_t j = block % across * kBlockSide;
      const int64_t height = std::min(kBlockSide, rows - i);
      const Block left{&a[(batch * rows + i) * depth], height, depth};
      const Block right{&b[(batch * columns + j) * depth], std::min(kBlockSide, columns - j), depth};
      const Block sums{&result[(batch * rows + i) * columns + j], height, columns};
      is_float(result.dtype()) ? multiply(left, right, sums) : multiply_integers(left, right, sums, result.dtype());
    }
  });
}

}  // namespace gradc::reference
