// The functions that compiled chains call.
#include "backends/cpu/simd/interleave.h"
// After the options.
#include "backends/cpu/dispatch.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/lane_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/chain_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {
namespace {

// Side by side, so that their latencies overlap.
template <Function kFunction, bool kIsFloat, int... kVector>
HWY_INLINE void apply_to_vectors(LoopArguments loop, int64_t first) {
  const float* a = as<float>(loop.a) + first;
  const float* b = arity(kFunction) == 1 ? a : as<float>(loop.b) + first;
  const Floats results[] = {compute<kFunction, kIsFloat>(hn::Load(kFloats, a + kVector * kLanes),
                                                         hn::Load(kFloats, b + kVector * kLanes))...};
  (hn::Store(results[kVector], kFloats, as<float>(loop.result) + first + kVector * kLanes), ...);
}

template <Function kFunction, bool kIsFloat>
void apply_to_lanes(LoopArguments loop) {
  if (loop.count == kChunk) return apply_to_vectors<kFunction, kIsFloat, 0, 1, 2, 3, 4, 5, 6, 7>(loop, 0);
  int64_t done = 0;
  if (loop.count >= 4 * kLanes) {
    apply_to_vectors<kFunction, kIsFloat, 0, 1, 2, 3>(loop, 0);
    done = 4 * kLanes;
  }
  for (; done < loop.count; done += kLanes) apply_to_vectors<kFunction, kIsFloat, 0>(loop, done);
}

template <Function kFunction, bool kIsFloat>
Loop choose_loop() {
  using enum Function;
  constexpr bool kIsCalled = (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2) &&
                             (is_costly(kFunction) || kFunction == Sign || kFunction == Exponent || kFunction == Ldexp);
  if constexpr (kIsCalled && !std::is_void_v<decltype(compute<kFunction, kIsFloat>(splat(0), splat(0)))>)
    return apply_to_lanes<kFunction, kIsFloat>;
  return nullptr;
}

}  // namespace

Loop loop_on_lanes(Function function, DType type) {
  return for_function<Loop>(function, [type]<Function kFunction>() {
    return type == DType::F32 ? choose_loop<kFunction, true>() : choose_loop<kFunction, false>();
  });
}

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
