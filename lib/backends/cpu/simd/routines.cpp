#include "backends/cpu/simd/routines.h"

#include "backends/cpu/simd/targets.h"
// After the choice of targets.
#include <hwy/detect_targets.h>

#define GRADC_DECLARE_ROUTINES(TARGET)                          \
  namespace TARGET {                                            \
  ChainRoutines chain_routines();                               \
  ProductRoutines product_routines();                           \
  SparseRoutines sparse_routines();                             \
  WinogradRoutines winograd_routines();                         \
  SoftmaxRoutines softmax_routines();                           \
  Loop loop_on_doubles(Function function);                      \
  BlockRoutines block_routines(BlockFormat format);             \
  QuantisedRoutines quantised_routines(BlockFormat format);     \
  Loop float_power_loop();                                      \
  Loop loop_on_longs(Function function);                        \
  Loop loop_converting_longs(DType from, DType to);             \
  void sum_windows(const WindowRow& row);                       \
  void transform(DType dtype, const FourierGroup& group);       \
  void substitute(DType dtype, const TriangularSystem& system); \
  CopyRoutines copy_routines();                                 \
  ByteLoops byte_loops();                                       \
  FactorRoutines factor_routines();                             \
  static Routines routines(std::string_view name) {             \
    return {name,                                               \
            chain_routines(),                                   \
            product_routines(),                                 \
            sparse_routines(),                                  \
            winograd_routines(),                                \
            softmax_routines(),                                 \
            copy_routines(),                                    \
            byte_loops(),                                       \
            factor_routines(),                                  \
            loop_on_doubles,                                    \
            block_routines,                                     \
            quantised_routines,                                 \
            sum_windows,                                        \
            transform,                                          \
            substitute,                                         \
            loop_on_longs,                                      \
            loop_converting_longs,                              \
            float_power_loop()};                                \
  }                                                             \
  }

namespace gradc::cpu {

#if HWY_TARGETS & HWY_AVX3
GRADC_DECLARE_ROUTINES(N_AVX3)
#endif
#if HWY_TARGETS & HWY_AVX2
GRADC_DECLARE_ROUTINES(N_AVX2)
#endif
#if HWY_TARGETS & HWY_SSE4
GRADC_DECLARE_ROUTINES(N_SSE4)
#endif
#if HWY_TARGETS & HWY_NEON
GRADC_DECLARE_ROUTINES(N_NEON)
#elif HWY_TARGETS & HWY_SCALAR
GRADC_DECLARE_ROUTINES(N_SCALAR)
#endif

#if HWY_TARGETS & HWY_NEON
namespace baseline = N_NEON;
#elif HWY_STATIC_TARGET == HWY_SCALAR
namespace baseline = N_SCALAR;
#elif HWY_STATIC_TARGET == HWY_SSE4
namespace baseline = N_SSE4;
#elif HWY_STATIC_TARGET == HWY_AVX2
namespace baseline = N_AVX2;
#elif HWY_STATIC_TARGET == HWY_AVX3
namespace baseline = N_AVX3;
#endif

Routines choose_routines([[maybe_unused]] std::string_view limit) {
  // A build for one processor (-march=native) has nothing weaker than that processor's instruction set.
#if HWY_TARGETS & HWY_AVX3
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  if (HWY_STATIC_TARGET == HWY_AVX3 || (has_avx512 && limit.empty())) return N_AVX3::routines("AVX-512");
#endif
#if HWY_TARGETS & HWY_AVX2
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  if (HWY_STATIC_TARGET == HWY_AVX2 || (has_avx2 && limit != "sse4" && limit != "portable"))
    return N_AVX2::routines("AVX2");
#endif
#if HWY_TARGETS & HWY_SSE4
  if (HWY_STATIC_TARGET == HWY_SSE4 || (__builtin_cpu_supports("sse4.2") && limit != "portable"))
    return N_SSE4::routines("SSE4");
#endif
  return baseline::routines((HWY_TARGETS & HWY_NEON) != 0 ? "NEON" : "portable");
}

}  // namespace gradc::cpu
