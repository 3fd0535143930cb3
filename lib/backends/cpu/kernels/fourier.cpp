// Fourier transforms. A thread takes as many lines as a vector has lanes, and transforms them in its cache. Lines that
// are too long or too few for that are folded into matrices, and transformed down the columns and then along the rows.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/fourier.h"
#include "support/roots_of_unity.h"

namespace gradc::cpu {
namespace {

// The tables for transforms of one length.
template <class T>
class StagePlan {
 public:
  explicit StagePlan(int64_t length) : places_(length) {
    std::vector<int64_t> radices;
    for (const int64_t prime : prime_factors(length)) {
      if (prime == 2 && !radices.empty() && radices.back() == 2) {
        radices.back() = 4;
      } else {
        radices.push_back(prime);
      }
    }
    std::ranges::reverse(radices);
    int64_t block = length;
    for (const int64_t radix : radices) {
      const int64_t span = block / radix;
      std::vector<std::complex<T>>& table = tables_.emplace_back();
      for (int64_t k = 0; k < radix; ++k) table.emplace_back(root_of_unity(-k, radix));
      for (int64_t j = 0; j < span; ++j) {
        for (int64_t k = 1; k < radix; ++k) table.emplace_back(root_of_unity(-j * k, block));
      }
      stages_.push_back({radix, span, reinterpret_cast<const std::byte*>(table.data())});
      for (int64_t k = 0; k < length; ++k) places_[k] += static_cast<int32_t>(k / (length / block) % radix * span);
      block = span;
    }
  }

  int64_t length() const { return std::ssize(places_); }
  FourierGroup group(bool is_inverse, double scale) const {
    return {stages_, places_, is_inverse, scale, {}, {}, {}, nullptr};
  }

 private:
  std::vector<std::vector<std::complex<T>>> tables_;
  std::vector<FourierStage> stages_;
  std::vector<int32_t> places_;
};

// Contiguous [outer, length, inner, parts], of which a line takes every `fold`th position.
struct FoldedSignal {
  void* data;
  int64_t length;
  int64_t inner;
  int64_t parts;
  int64_t fold;

  FourierLines lines() const { return {static_cast<std::byte*>(data), parts, fold * inner * parts}; }
  void place(FourierLines& lines, int64_t lane, int64_t outer, int64_t first, int64_t column) const {
    lines.starts[lane] = ((outer * length + first) * inner + column) * parts;
    lines.lengths[lane] = std::max<int64_t>(ceil_div(length - first, fold), 0);
  }
};

// The rows of the matrix that each line is folded into: near the root of its length, or 1.
int64_t folded_rows(const FourierKernel& kernel, int64_t lanes) {
  constexpr int64_t kLargestRoom = 1 << 18;  // In bytes, so that it stays in a second-level cache.
  const int64_t length = kernel.how.length;
  const bool fills_lanes = 2 * kernel.samples[0] * kernel.samples[2] > lanes || length < 4 * lanes * lanes;
  if (fills_lanes && 2 * length * lanes * size_of(kernel.dtype) <= kLargestRoom) return 1;
  auto rows = static_cast<int64_t>(std::sqrt(static_cast<double>(length)));
  while (length % rows != 0) --rows;
  return rows;
}

template <class T>
class FourierTransform final : public Runner {
 public:
  FourierTransform(const FourierKernel& kernel, const Binding& binding)
      : kernel_(kernel),
        machine_(binding.machine),
        input_(binding.address<T>(kernel.input)),
        output_(binding.address<T>(kernel.output)),
        lanes_(machine_.routines.lanes(kernel.dtype)),
        down_(folded_rows(kernel, lanes_)),
        along_(kernel.how.length / down_.length()) {
    machine_.pool.reserve_scratch(std::max(4 * down_.length(), 2 * along_.length()) * lanes_ * int64_t{sizeof(T)});
    if (down_.length() == 1) return;
    machine_.reserve_shared_scratch(kernel.samples[0] * kernel.samples[2] * kernel.how.length * 2 * int64_t{sizeof(T)});
    // Each twiddle factor is the product of two roots from short tables, which is far quicker than a sine.
    std::vector<std::complex<double>> coarse;
    std::vector<std::complex<double>> fine;
    for (int64_t k = 0; k < down_.length(); ++k) coarse.push_back(root_of_unity(-k, down_.length()));
    for (int64_t j = 0; j < along_.length(); ++j) fine.push_back(root_of_unity(-j, kernel.how.length));
    twiddles_.reserve(kernel.how.length);
    for (int64_t j = 0; j < along_.length(); ++j) {
      for (int64_t k = 0; k < down_.length(); ++k)
        twiddles_.emplace_back(coarse[j * k / along_.length()] * fine[j * k % along_.length()]);
    }
  }

  void run() override {
    const int64_t inner = kernel_.samples[2];
    const int64_t rows = down_.length();
    FoldedSignal source{input_, kernel_.samples[1], inner, kernel_.samples[3], 1};
    if (rows > 1) {
      // The transform of column j becomes row j of the transpose.
      source.fold = along_.length();
      const FoldedSignal between{machine_.shared_scratch->data(), rows, inner, 2, 1};
      const FoldedSignal twiddles{twiddles_.data(), rows, 1, 2, 1};
      FourierGroup group = down_.group(kernel_.how.is_inverse, 1);
      group.output = between.lines();
      group.factors = twiddles.lines();
      transform_lines(source, group, [&](FourierGroup& lines, int64_t lane, int64_t outer, int64_t j, int64_t column) {
        between.place(lines.output, lane, outer * along_.length() + j, 0, column);
        twiddles.place(lines.factors, lane, j, 0, 0);
      });
      source = {between.data, kernel_.how.length, inner, 2, rows};
    }
    const FoldedSignal target{output_, kernel_.results[1], inner, kernel_.results[3], rows};
    FourierGroup group = along_.group(kernel_.how.is_inverse, kernel_.how.scale);
    group.output = target.lines();
    transform_lines(source, group, [&](FourierGroup& lines, int64_t lane, int64_t outer, int64_t k, int64_t column) {
      target.place(lines.output, lane, outer, k, column);
    });
  }

  std::string describe() const override {
    return fmt::format("transforms of {}x{} points, {} at a time\n", down_.length(), along_.length(), lanes_);
  }

 private:
  // Lanes past the last line repeat it, which keeps them on the paths for whole vectors.
  template <class PlaceResults>
  void transform_lines(const FoldedSignal& source, const FourierGroup& pattern, const PlaceResults& place) const {
    const int64_t lines = kernel_.samples[0] * source.fold * source.inner;
    const int64_t groups = ceil_div(lines, lanes_);
    const double cycles = 32 * static_cast<double>(groups * std::ssize(pattern.places));
    machine_.pool.run(groups, machine_.pool.tasks_for(cycles), [&](int64_t first, int64_t end, std::byte* scratch) {
      FourierGroup group = pattern;
      group.input = source.lines();
      group.room = scratch;
      for (int64_t index = first; index < end; ++index) {
        for (int64_t lane = 0; lane < lanes_; ++lane) {
          const int64_t line = std::min(index * lanes_ + lane, lines - 1);
          const int64_t outer = line / source.inner / source.fold;
          const int64_t position = line / source.inner % source.fold;
          source.place(group.input, lane, outer, position, line % source.inner);
          place(group, lane, outer, position, line % source.inner);
        }
        machine_.routines.transform(kernel_.dtype, group);
      }
    });
  }

  FourierKernel kernel_;
  Machine& machine_;
  Address<T> input_;
  Address<T> output_;
  int64_t lanes_;
  StagePlan<T> down_;
  StagePlan<T> along_;
  std::vector<std::complex<T>> twiddles_;  // [columns, rows]
};

}  // namespace

std::unique_ptr<Runner> prepare(const FourierKernel& kernel, const Binding& binding) {
  if (kernel.dtype == DType::F64) return std::make_unique<FourierTransform<double>>(kernel, binding);
  return std::make_unique<FourierTransform<float>>(kernel, binding);
}

}  // namespace gradc::cpu
