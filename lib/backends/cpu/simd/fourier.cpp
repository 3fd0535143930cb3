// Fourier transforms by decimation in frequency. Each lane has a line of its own, so no butterfly shuffles its vectors.
#include "backends/cpu/simd/fourier.h"

#include <algorithm>

#include "backends/cpu/memory.h"
#include "backends/cpu/simd/targets.h"
#include "graph/primitive.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/fourier.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {
namespace {

template <class T>
class Transform {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr Tag kTag{};
  static constexpr int64_t kWidth = HWY_LANES(T);
  static constexpr int64_t kNumber = 2 * kWidth;  // In the room, a vector of real parts and one of imaginary parts.

  struct Complex {
    Vector real, imaginary;

    // An implicit constructor would not be compiled for the target, and NEON's vectors need that.
    HWY_INLINE Complex() {}
    HWY_INLINE Complex(Vector real_part, Vector imaginary_part) : real(real_part), imaginary(imaginary_part) {}

    static HWY_INLINE Complex load(const T* at) { return {hn::Load(kTag, at), hn::Load(kTag, at + kWidth)}; }
    static HWY_INLINE Complex repeat(const T* at) { return {hn::Set(kTag, at[0]), hn::Set(kTag, at[1])}; }
    HWY_INLINE void store(T* at) const {
      hn::Store(real, kTag, at);
      hn::Store(imaginary, kTag, at + kWidth);
    }
    HWY_INLINE Complex operator+(const Complex& b) const { return {real + b.real, imaginary + b.imaginary}; }
    HWY_INLINE Complex operator-(const Complex& b) const { return {real - b.real, imaginary - b.imaginary}; }
    HWY_INLINE Complex plus_i_times(const Complex& b) const { return {real - b.imaginary, imaginary + b.real}; }
    HWY_INLINE Complex minus_i_times(const Complex& b) const { return {real + b.imaginary, imaginary - b.real}; }
    HWY_INLINE Complex plus_scaled(const Complex& b, Vector by) const {
      return {hn::MulAdd(b.real, by, real), hn::MulAdd(b.imaginary, by, imaginary)};
    }
    HWY_INLINE Complex operator*(const Complex& b) const {
      return {hn::NegMulAdd(imaginary, b.imaginary, real * b.real), hn::MulAdd(imaginary, b.real, real * b.imaginary)};
    }
  };

 public:
  // The inverse is the same transform, with the two parts of each number exchanged before it and after it.
  static void run(const FourierGroup& group) {
    T* room = as<T>(group.room);
    const int64_t length = std::ssize(group.places);
    const int64_t real = group.is_inverse ? kWidth : 0;
    load(group.input, length, room, real);
    run_stages(group.stages, room, length);
    if (group.factors.data != nullptr) {
      T* factors = room + length * kNumber;
      load(group.factors, length, factors, 0);
      for (int64_t k = 0; k < length; ++k) {
        T* result = room + group.places[k] * kNumber;
        (Complex::load(result) * Complex::load(factors + k * kNumber)).store(result);
      }
    }
    store(group.output, room, group.places.data(), real, static_cast<T>(group.scale));
  }

 private:
  // How many of the lines' first numbers can move as vectors, and whether those lie across the lines or along them.
  struct Layout {
    explicit Layout(const FourierLines& lines) {
      int64_t shortest = lines.lengths[0];
      for (int64_t lane = 1; lane < kWidth; ++lane) {
        shortest = std::min(shortest, lines.lengths[lane]);
        is_across = is_across && lines.starts[lane] == lines.starts[0] + lane * lines.parts;
      }
      if (is_across) {
        whole = shortest;
      } else if (lines.stride == lines.parts) {
        whole = shortest - shortest % kBlockLanes<T>;
      }
    }

    bool is_across = true;
    int64_t whole = 0;
  };

  // `real` is where the real parts go in a number.
  static void load(const FourierLines& lines, int64_t length, T* room, int64_t real) {
    const T* data = as<T>(lines.data);
    const Layout layout(lines);
    const auto put = [&](int64_t j, Vector first, Vector second) HWY_ATTR {
      hn::Store(first, kTag, room + j * kNumber + real);
      hn::Store(second, kTag, room + j * kNumber + (kWidth - real));
    };
    const Vector zero = hn::Zero(kTag);
    Vector v[kBlockLanes<T> + 1];
    for (int64_t j = 0; j < layout.whole;) {
      if (layout.is_across) {
        const T* source = data + lines.starts[0] + j * lines.stride;
        if (lines.parts == 2) hn::LoadInterleaved2(kTag, source, v[0], v[1]);
        lines.parts == 2 ? put(j++, v[0], v[1]) : put(j++, hn::LoadU(kTag, source), zero);
      } else if (lines.parts == 2) {
        load_transposed(data + 2 * j, lines.starts.data(), v);
#pragma GCC unroll 2
        for (int i = 0; i < kBlockLanes<T>; i += 2) put(j++, v[i], v[i + 1]);
      } else {
        load_transposed(data + j, lines.starts.data(), v);
#pragma GCC unroll 4
        for (int i = 0; i < kBlockLanes<T>; ++i) put(j++, v[i], zero);
      }
    }
    for (int64_t j = layout.whole; j < length; ++j) put(j, zero, zero);
    for (int64_t lane = 0; lane < kWidth; ++lane) {
      for (int64_t j = layout.whole; j < lines.lengths[lane]; ++j) {
        const T* source = data + lines.starts[lane] + j * lines.stride;
        room[j * kNumber + real + lane] = source[0];
        if (lines.parts == 2) room[j * kNumber + (kWidth - real) + lane] = source[1];
      }
    }
  }

  static void store(const FourierLines& lines, const T* room, const int32_t* places, int64_t real, T scale) {
    T* data = as<T>(lines.data);
    const Layout layout(lines);
    const auto part_at = [&](int64_t k, int64_t part) {
      return room + places[k] * kNumber + (part == 0 ? real : kWidth - real);
    };
    const auto get = [&](int64_t k, int64_t part)
                         HWY_ATTR { return hn::Load(kTag, part_at(k, part)) * hn::Set(kTag, scale); };
    Vector v[kBlockLanes<T>];
    for (int64_t k = 0; k < layout.whole;) {
      if (layout.is_across) {
        T* target = data + lines.starts[0] + k * lines.stride;
        lines.parts == 2 ? hn::StoreInterleaved2(get(k, 0), get(k, 1), kTag, target)
                         : hn::StoreU(get(k, 0), kTag, target);
        ++k;
      } else if (lines.parts == 2) {
#pragma GCC unroll 4
        for (int i = 0; i < kBlockLanes<T>; ++i) v[i] = get(k + i / 2, i % 2);
        store_transposed(v, data + 2 * k, lines.starts.data());
        k += kBlockLanes<T> / 2;
      } else {
#pragma GCC unroll 4
        for (int i = 0; i < kBlockLanes<T>; ++i) v[i] = get(k + i, 0);
        store_transposed(v, data + k, lines.starts.data());
        k += kBlockLanes<T>;
      }
    }
    for (int64_t lane = 0; lane < kWidth; ++lane) {
      for (int64_t k = layout.whole; k < lines.lengths[lane]; ++k) {
        for (int64_t part = 0; part < lines.parts; ++part)
          data[lines.starts[lane] + k * lines.stride + part] = part_at(k, part)[lane] * scale;
      }
    }
  }

  // Depth first, until a block fits the first-level cache.
  static void run_stages(std::span<const FourierStage> stages, T* room, int64_t length) {
    constexpr int64_t kCachedNumbers = (16 << 10) / (kNumber * sizeof(T));
    for (; !stages.empty(); stages = stages.subspan(1)) {
      const FourierStage& stage = stages.front();
      switch (stage.radix) {
        case 2: run_stage<2>(stage, room, length); break;
        case 3: run_stage<3>(stage, room, length); break;
        case 4: run_stage<4>(stage, room, length); break;
        case 5: run_stage<5>(stage, room, length); break;
        default: run_stage<0>(stage, room, length);
      }
      if (length <= kCachedNumbers) continue;
      for (int64_t first = 0; first < length; first += stage.span)
        run_stages(stages.subspan(1), room + first * kNumber, stage.span);
      return;
    }
  }

  // A radix of 0 stands for the stage's own.
  template <int64_t kRadix>
  static HWY_NOINLINE void run_stage(FourierStage stage, T* room, int64_t length) {
    const int64_t radix = kRadix != 0 ? kRadix : stage.radix;
    const int64_t step = stage.span * kNumber;
    const T* roots = as<T>(stage.table);
    for (T* block = room; block < room + length * kNumber; block += radix * step) {
      butterfly<kRadix, false>(radix, block, step, roots, nullptr);
      for (int64_t j = 1; j < stage.span; ++j)
        butterfly<kRadix, true>(radix, block + j * kNumber, step, roots, roots + 2 * (radix + j * (radix - 1)));
    }
  }

  template <int64_t kRadix, bool kTwiddles>
  static HWY_INLINE void butterfly(int64_t radix, T* x, int64_t step, const T* roots, const T* twiddles) {
    const auto put = [&](int64_t k, const Complex& y) HWY_ATTR {
      (kTwiddles ? y * Complex::repeat(twiddles + 2 * (k - 1)) : y).store(x + k * step);
    };
    const Complex a = Complex::load(x);
    if constexpr (kRadix == 2) {
      const Complex b = Complex::load(x + step);
      (a + b).store(x);
      put(1, a - b);
    } else if constexpr (kRadix == 4) {
      const Complex b = Complex::load(x + step);
      const Complex c = Complex::load(x + 2 * step);
      const Complex d = Complex::load(x + 3 * step);
      ((a + c) + (b + d)).store(x);
      put(2, (a + c) - (b + d));
      put(1, (a - c).minus_i_times(b - d));
      put(3, (a - c).plus_i_times(b - d));
    } else {
      // Samples j and radix - j meet conjugate roots, and so do results k and radix - k.
      constexpr int64_t kMostPairs = (kRadix != 0 ? kRadix : prim::Fourier::kLargestFactor) / 2;
      Complex sums[kMostPairs];
      Complex differences[kMostPairs];
      Complex total = a;
#pragma GCC unroll 2
      for (int64_t j = 1; j <= radix / 2; ++j) {
        const Complex low = Complex::load(x + j * step);
        const Complex high = Complex::load(x + (radix - j) * step);
        sums[j - 1] = low + high;
        differences[j - 1] = low - high;
        total = total + sums[j - 1];
      }
      total.store(x);
#pragma GCC unroll 2
      for (int64_t k = 1; k <= radix / 2; ++k) {
        Complex even = a;
        Complex odd = {hn::Zero(kTag), hn::Zero(kTag)};
        int64_t turns = 0;
#pragma GCC unroll 2
        for (int64_t j = 0; j < radix / 2; ++j) {
          turns += turns + k < radix ? k : k - radix;
          const Complex root = Complex::repeat(roots + 2 * turns);
          even = even.plus_scaled(sums[j], root.real);
          odd = odd.plus_scaled(differences[j], root.imaginary);
        }
        put(k, even.plus_i_times(odd));
        put(radix - k, even.minus_i_times(odd));
      }
    }
  }
};

}  // namespace

void transform(DType dtype, const FourierGroup& group) {
  dtype == DType::F64 ? Transform<double>::run(group) : Transform<float>::run(group);
}

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
