// Solves a few rows at a time. They first subtract all the rows that are solved, as a matrix product would, and then
// each other, still in registers.
#include "backends/cpu/simd/substitution.h"

#include <algorithm>

#include "backends/cpu/memory.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/substitution.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {
namespace {

template <class T>
class Solver {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr Tag kTag{};
  static constexpr int64_t kWidth = HWY_LANES(T);
  static constexpr int kBlockRows = 6;

 public:
  explicit Solver(const TriangularSystem& system)
      : system_(system),
        direction_(system.triangle.upper ? -1 : 1),
        first_(system.triangle.upper ? system.rows - 1 : 0),
        a_(as<T>(system.a)),
        b_(as<T>(system.b)),
        x_(as<T>(system.x)),
        room_(as<T>(system.room)) {}

  void run() const {
    if (system_.columns == 1) return solve_vector();
    system_.columns <= kWidth ? solve_panel<1>() : solve_panel<TriangularSystem::kPanelVectors>();
  }

 private:
  int64_t row_at(int64_t step) const { return first_ + direction_ * step; }

  // With one column, the vectors lie along the rows of `a`.
  void solve_vector() const {
    for (int64_t step = 0; step < system_.rows; ++step) {
      const int64_t row = row_at(step);
      const T* factors = a_ + row * system_.rows;
      T rest = b_[row * system_.pitch];
      // A vector that was only just written a value at a time would be slow to load, so the latest are left out.
      const int64_t settled = std::max<int64_t>(step - kWidth, 0) / (2 * kWidth) * (2 * kWidth);
      if (settled > 0) {
        const int64_t start = system_.triangle.upper ? system_.rows - settled : 0;
        Vector even = hn::Zero(kTag);
        Vector odd = even;
        for (int64_t k = start; k < start + settled; k += 2 * kWidth) {
          even = hn::MulAdd(hn::LoadU(kTag, factors + k), hn::LoadU(kTag, room_ + k), even);
          odd = hn::MulAdd(hn::LoadU(kTag, factors + k + kWidth), hn::LoadU(kTag, room_ + k + kWidth), odd);
        }
        rest -= hn::GetLane(hn::SumOfLanes(kTag, even + odd));
      }
      for (int64_t earlier = settled; earlier < step; ++earlier)
        rest -= factors[row_at(earlier)] * room_[row_at(earlier)];
      x_[row * system_.pitch] = room_[row] = system_.triangle.has_unit_diagonal ? rest : rest / factors[row];
    }
  }

  template <int kVectors>
  void solve_panel() const {
    int64_t step = 0;
    for (; step < system_.rows % kBlockRows; ++step) solve_rows<1, kVectors>(step);
    for (; step < system_.rows; step += kBlockRows) solve_rows<kBlockRows, kVectors>(step);
  }

  template <int kRows, int kVectors>
  GRADC_READS_MARGINS HWY_NOINLINE void solve_rows(int64_t step) const {
    constexpr int64_t kPanel = kVectors * kWidth;
    const int64_t direction = direction_;
    const int64_t pitch = direction * system_.rows;
    const T* factors = a_ + row_at(step) * system_.rows + first_;
    Vector rest[kRows][kVectors];
    for_each<kRows, kVectors>([&](int i, int v) HWY_ATTR {
      const auto is_inside = hn::FirstN(kTag, system_.columns - v * kWidth);
      rest[i][v] = hn::IfThenElseZero(is_inside, hn::LoadU(kTag, b_ + row_at(step + i) * system_.pitch + v * kWidth));
    });
    T* solved = room_;
    for (int64_t earlier = 0; earlier < step; ++earlier, factors += direction, solved += kPanel) {
      for_each<kRows, kVectors>([&](int i, int v) HWY_ATTR {
        rest[i][v] = hn::NegMulAdd(hn::Set(kTag, factors[i * pitch]), hn::Load(kTag, solved + v * kWidth), rest[i][v]);
      });
    }
    for_each<kRows, kVectors>([&](int i, int v) HWY_ATTR {
      const auto factor = [&](int k) HWY_ATTR { return hn::Set(kTag, factors[i * pitch + k * direction]); };
#pragma GCC unroll 8
      for (int k = 0; k < i; ++k) rest[i][v] = hn::NegMulAdd(factor(k), rest[k][v], rest[i][v]);
      if (!system_.triangle.has_unit_diagonal) rest[i][v] = rest[i][v] / factor(i);
      hn::Store(rest[i][v], kTag, solved + i * kPanel + v * kWidth);
    });
    for (int i = 0; i < kRows; ++i) {
      T* target = x_ + row_at(step + i) * system_.pitch;
      int64_t column = 0;
      for (; column + kWidth <= system_.columns; column += kWidth)
        hn::StoreU(hn::Load(kTag, solved + i * kPanel + column), kTag, target + column);
      for (; column < system_.columns; ++column) target[column] = solved[i * kPanel + column];
    }
  }

  // With constant indices, without which GCC would not keep the block in registers.
  template <int kRows, int kVectors, int kIndex = 0, class Visit>
  static HWY_INLINE HWY_FLATTEN void for_each(const Visit& visit) {
    visit(kIndex / kVectors, kIndex % kVectors);
    if constexpr (kIndex + 1 < kRows * kVectors) for_each<kRows, kVectors, kIndex + 1>(visit);
  }

  TriangularSystem system_;
  int64_t direction_;
  int64_t first_;  // The row that is solved first.
  const T* a_;
  const T* b_;
  T* x_;
  T* room_;
};

}  // namespace

void substitute(DType dtype, const TriangularSystem& system) {
  dtype == DType::F64 ? Solver<double>(system).run() : Solver<float>(system).run();
}

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
