// An Affine over a group of axes, seen as a function of one flat index into that group.
#pragma once

#include <span>
#include <vector>

#include "backends/cpu/simd/routines.h"
#include "device/kernel.h"

namespace gradc::cpu {

using Axes = std::vector<size_t>;  // The slowest first.

Axes axes_in(AxisRange range);
Axes joined(Axes first, const Axes& second);
int64_t size_along(const Shape& space, const Axes& axes);

// Writes the offsets 0, step, 2 * step, ... to `room`.
inline std::span<int64_t> evenly_spaced(int64_t count, int64_t step, std::byte* room) {
  const std::span offsets(reinterpret_cast<int64_t*>(room), static_cast<size_t>(count));
  for (int64_t i = 0; i < count; ++i) offsets[i] = i * step;
  return offsets;
}

class Walk {
 public:
  Walk() = default;
  // Walks that must break into the same runs may not merge their axes.
  Walk(const Shape& space, const Axes& axes, const Affine& affine, bool merges_axes = true);

  // A run is a stretch of the fastest axis.
  int64_t stride() const { return fastest_.stride; }
  int64_t run_length() const { return fastest_.size; }
  int64_t size() const;
  // All but the slowest axis, after which the offsets repeat with a shift.
  int64_t period() const { return is_one_run() ? 1 : size() / slower_.back().size; }
  int64_t stride_between_runs() const { return is_one_run() ? 0 : slower_.front().stride; }
  bool moves() const;
  bool is_one_run() const { return slower_.empty(); }
  bool is_one_run(int64_t first, int64_t count) const {
    return is_one_run() || first % run_length() + count <= run_length();
  }

  // Offsets leave out the affine's own.
  int64_t at(int64_t index) const {
    return is_one_run() ? index * stride() : start_of_run(index / run_length()) + index % run_length() * stride();
  }
  std::span<int64_t> offsets(int64_t first, int64_t count, int64_t* room) const;
  // The runs of indices from origin + first to origin + end, as far as `room` lasts. Columns count from `origin`.
  std::span<Run> runs(int64_t origin, int64_t first, int64_t end, std::span<Run> room) const;

  bool operator==(const Walk&) const = default;

 private:
  struct Axis {
    int64_t size = 1;
    int64_t stride = 0;
    bool operator==(const Axis&) const = default;
  };

  int64_t start_of_run(int64_t run) const;
  template <class Visit>
  void for_each_run(int64_t first, int64_t count, Visit visit) const;

  Axis fastest_;
  std::vector<Axis> slower_;  // The faster first.
};

}  // namespace gradc::cpu
