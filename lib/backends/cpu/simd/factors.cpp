// `prod` of f32. Mantissas are multiplied and exponents are added, so that no partial product leaves the range.
#include <algorithm>
#include <array>

#include "backends/cpu/memory.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/factors.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/exponents-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSideBySide = 2;  // Vectors, so that their latencies overlap. More would not fit in registers.
constexpr int64_t kWidth = kSideBySide * kLanes;

struct ScaledFloats {
  Floats mantissa;
  Ints exponent;

  HWY_INLINE void multiply_by(Floats factor) {
    const Floats power = Exponents<float>::of(factor);
    mantissa = mantissa * Exponents<float>::scale(factor, hn::Neg(power));
    exponent = exponent + hn::ConvertTo(kInts, power);
  }

  // Brings the mantissa below 2.
  HWY_INLINE void normalise() {
    const Floats large = mantissa;
    mantissa = splat(1);
    multiply_by(large);
  }

  HWY_INLINE void store(ScaledFloat* target) const {
    float mantissas[kLanes];
    int32_t exponents[kLanes];
    hn::StoreU(mantissa, kFloats, mantissas);
    hn::StoreU(exponent, kInts, exponents);
    for (int64_t lane = 0; lane < kLanes; ++lane) target[lane] = {mantissas[lane], exponents[lane]};
  }
};

using Strip = std::array<ScaledFloats, kSideBySide>;

HWY_INLINE ScaledFloats ones() { return {splat(1), hn::Zero(kInts)}; }

// Down kWidth columns. The bits of a normal number split it with a third of the work, and the same result.
HWY_INLINE Strip multiply_strip(const Operand& factors, int64_t rows) {
  constexpr int kFractionBits = Exponents<float>::kFractionBits;
  constexpr auto kBias = static_cast<int32_t>(Exponents<float>::kBias);
  const Ints field = bits_of(splat(kInfinity));
  const Ints step = hn::Set(kInts, 1 << kFractionBits);
  Ints least = field;  // Of each exponent and a step. That wraps for an infinity or a NaN.
  Strip strip = {ones(), ones()};
  for (int64_t row = 0; row < rows; ++row) {
#pragma GCC unroll 2
    for (int i = 0; i < kSideBySide; ++i) {
      const Ints bits = bits_of(hn::LoadU(kFloats, as<float>(factors.row(row)) + i * kLanes));
      const Ints biased = hn::And(bits, field);
      least = hn::Min(least, biased + step);
      strip[i].mantissa = strip[i].mantissa * hn::Or(from_bits(hn::AndNot(field, bits)), splat(1));
      strip[i].exponent = strip[i].exponent + hn::ShiftRight<kFractionBits>(biased);
    }
  }
#pragma GCC unroll 2
  for (ScaledFloats& each : strip) each.exponent = each.exponent - hn::Set(kInts, kBias * static_cast<int32_t>(rows));
  if (HWY_LIKELY(hn::AllTrue(kInts, step < least))) return strip;

  Strip careful = {ones(), ones()};
  for (int64_t row = 0; row < rows; ++row) {
#pragma GCC unroll 2
    for (int i = 0; i < kSideBySide; ++i)
      careful[i].multiply_by(hn::LoadU(kFloats, as<float>(factors.row(row)) + i * kLanes));
  }
  return careful;
}

GRADC_READS_MARGINS void multiply_row(LoopArguments loop) {
  constexpr int64_t kMostRows = FactorRoutines::kMostFactors / kSideBySide;
  ScaledFloats total = ones();
  int64_t done = 0;
  while (const int64_t rows = std::min((loop.count - done) / kWidth, kMostRows)) {
    const Strip strip = multiply_strip({const_cast<std::byte*>(loop.a) + 4 * done, 4 * kWidth}, rows);
    if (done > 0) total.normalise();
    total.multiply_by(strip[0].mantissa * strip[1].mantissa);
    total.exponent = total.exponent + strip[0].exponent + strip[1].exponent;
    done += rows * kWidth;
  }
  for (; done < loop.count; done += kLanes) {
    const Floats factors = hn::LoadU(kFloats, as<float>(loop.a) + done);
    total.multiply_by(hn::IfThenElse(hn::FirstN(kFloats, loop.count - done), factors, splat(1)));
  }
  ScaledFloat lanes[kLanes];
  total.store(lanes);
  ScaledFloat result{1, 0};
  for (const ScaledFloat& lane : lanes) result = {result.mantissa * lane.mantissa, result.exponent + lane.exponent};
  *as<ScaledFloat>(loop.result) = result;
}

GRADC_READS_MARGINS void multiply_columns(const Operand& factors, int64_t rows, int64_t columns, ScaledFloat* results) {
  for (int64_t column = 0; column < columns; column += kWidth) {
    const Strip strip = multiply_strip({factors.data + 4 * column, factors.pitch}, rows);
#pragma GCC unroll 2
    for (int i = 0; i < kSideBySide; ++i) strip[i].store(results + column + i * kLanes);
  }
}

}  // namespace

FactorRoutines factor_routines() { return {multiply_row, multiply_columns}; }

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
