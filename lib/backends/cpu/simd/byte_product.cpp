// Exact products of unsigned and signed bytes. Highway has no such operation, so these use each instruction set's own.
#include <cstring>

#include "backends/cpu/simd/byte_routines.h"
#include "backends/cpu/simd/targets.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

// Unrolled, so that arrays of vectors stay in registers.
#define GRADC_EACH(index, count) _Pragma("GCC unroll 8") for (int index = 0; index < (count); ++index)

namespace gradc::cpu {
namespace {

template <class Form>
ByteProductRoutines routines_of(std::string_view name, double products_per_cycle,
                                decltype(ByteProductRoutines::widen) widen = nullptr) {
  return {name,
          Form::kWidth,
          products_per_cycle,
          widen,
          {Form::template multiply<1>, Form::template multiply<2>, Form::template multiply<3>,
           Form::template multiply<4>, Form::template multiply<5>, Form::template multiply<6>}};
}

template <class Step = int32_t>
Step step_of(const ByteProduct& product, int row, int64_t step) {
  Step bytes = 0;
  std::memcpy(&bytes, product.a + row * product.a_pitch + step * static_cast<int64_t>(sizeof(Step)), sizeof(Step));
  return bytes;
}

inline void prefetch(const ByteProduct& product, int64_t step) {
  __builtin_prefetch(product.upcoming + step * product.upcoming_stride, 0, 2);
}

// In a form that compilers vectorise. Each byte of a step has a sum of its own, and its products fit 16 bits.
struct Portable {
  static constexpr int kWidth = 8;
  static constexpr int kBytes = kWidth * kStepBytes;

  template <int kRows>
  static void multiply(const ByteProduct& product) {
    for (int row = 0; row < kRows; ++row) {
      std::array<uint32_t, kBytes> sums{};
      for (int64_t step = 0; step < product.steps; ++step) {
        std::array<int32_t, kWidth> repeated{};
        repeated.fill(step_of(product, row, step));
        const auto* a = reinterpret_cast<const uint8_t*>(repeated.data());
        const int8_t* b = product.b->weights + step * kBytes;
        for (int i = 0; i < kBytes; ++i) sums[i] += static_cast<uint32_t>(static_cast<int16_t>(a[i] * b[i]));
      }
      for (int column = 0; column < kWidth; ++column) {
        const uint32_t* parts = &sums[column * kStepBytes];
        product.c[row * product.c_pitch + column] = static_cast<int32_t>(parts[0] + parts[1] + parts[2] + parts[3]);
      }
    }
  }
};

#if defined(__x86_64__)

// Keeps a compiler from reordering the additions to a sum, which would take more registers than there are.
#define GRADC_PIN(sum) asm("" : "+v"(sum))

struct Avx2 {
  static constexpr int kWidth = 2 * Spill::kColumns;

  [[gnu::target("avx2")]] static __m256i load(const int8_t* weights) {
    return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(weights));
  }

  [[gnu::target("avx2")]] static __m256i pairs(const ByteProduct& product, int row, int64_t step, __m256i b) {
    return _mm256_maddubs_epi16(_mm256_set1_epi32(step_of(product, row, step)), b);
  }

  [[gnu::target("avx2")]] static void add(__m256i& sums, __m256i halves) {
    sums = _mm256_add_epi32(sums, _mm256_madd_epi16(halves, _mm256_set1_epi16(1)));
    GRADC_PIN(sums);
  }

  template <int kRows>
  [[gnu::target("avx2")]] static void multiply_bytes(const ByteProduct& product) {
    __m256i sums[kRows][2];
    GRADC_EACH(row, kRows) GRADC_EACH(half, 2) sums[row][half] = _mm256_setzero_si256();
    const int8_t* weights = product.b->weights;
    int64_t step = 0;
    for (const int64_t end = product.b->safe_terms == 4 ? product.steps - 1 : 0; step < end;
         step += 2, weights += 128) {
      prefetch(product, step);
      GRADC_EACH(row, kRows) GRADC_EACH(half, 2) {
        add(sums[row][half], _mm256_add_epi16(pairs(product, row, step, load(weights + 32 * half)),
                                              pairs(product, row, step + 1, load(weights + 64 + 32 * half))));
      }
    }
    for (; step < product.steps; ++step, weights += 64) {
      prefetch(product, step);
      GRADC_EACH(row, kRows)
      GRADC_EACH(half, 2) add(sums[row][half], pairs(product, row, step, load(weights + 32 * half)));
    }
    GRADC_EACH(half, 2) {
      for (const Spill& spill : product.b->spills[half]) {
        GRADC_EACH(row, kRows) add(sums[row][half], pairs(product, row, spill.step, load(spill.weights.data())));
      }
    }
    int32_t* c = product.c;
    const int64_t pitch = product.c_pitch;
    GRADC_EACH(row, kRows) GRADC_EACH(half, 2) {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(c + row * pitch) + half, sums[row][half]);
    }
  }

  [[gnu::target("avx2")]] GRADC_READS_MARGINS static void widen(const uint8_t* bytes, int64_t count, uint16_t* wide) {
    for (int64_t i = 0; i < count; i += 16) {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(wide + i),
                          _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes + i))));
    }
  }

  // For any weights, in 16 bits. Each column has two sums until the end.
  template <int kRows>
  [[gnu::target("avx2")]] static void multiply_widened(const ByteProduct& product, int64_t half) {
    __m256i sums[kRows][2];
    GRADC_EACH(row, kRows) GRADC_EACH(part, 2) sums[row][part] = _mm256_setzero_si256();
    const auto* weights = reinterpret_cast<const __m128i*>(product.b->weights) + 2 * half;
    for (int64_t step = 0; step < product.steps; ++step, weights += 4) {
      prefetch(product, step);
      const __m256i b[2] = {_mm256_cvtepi8_epi16(_mm_loadu_si128(weights)),
                            _mm256_cvtepi8_epi16(_mm_loadu_si128(weights + 1))};
      GRADC_EACH(row, kRows) {
        const __m256i a = _mm256_set1_epi64x(step_of<int64_t>(product, row, step));
        GRADC_EACH(part, 2) {
          sums[row][part] = _mm256_add_epi32(sums[row][part], _mm256_madd_epi16(a, b[part]));
          GRADC_PIN(sums[row][part]);
        }
      }
    }
    GRADC_EACH(row, kRows) {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(product.c + row * product.c_pitch) + half,
                          _mm256_permute4x64_epi64(_mm256_hadd_epi32(sums[row][0], sums[row][1]), 0xd8));
    }
  }

  template <int kRows>
  static void multiply(const ByteProduct& product) {
    if (product.b->safe_terms > 1) return multiply_bytes<kRows>(product);
    for (int64_t half = 0; half < 2; ++half) multiply_widened<kRows>(product, half);
  }
};

struct AvxVnni {
  static constexpr int kWidth = 16;

  template <int kRows>
  [[gnu::target("avx2,avxvnni")]] static void multiply(const ByteProduct& product) {
    __m256i sums[kRows][2];
    GRADC_EACH(row, kRows) GRADC_EACH(part, 2) sums[row][part] = _mm256_setzero_si256();
    const auto* weights = reinterpret_cast<const __m256i*>(product.b->weights);
    for (int64_t step = 0; step < product.steps; ++step, weights += 2) {
      prefetch(product, step);
      const __m256i b[2] = {_mm256_loadu_si256(weights), _mm256_loadu_si256(weights + 1)};
      GRADC_EACH(row, kRows) {
        const __m256i a = _mm256_set1_epi32(step_of(product, row, step));
        GRADC_EACH(part, 2) {
          sums[row][part] = _mm256_dpbusd_avx_epi32(sums[row][part], a, b[part]);
          GRADC_PIN(sums[row][part]);
        }
      }
    }
    GRADC_EACH(row, kRows) GRADC_EACH(part, 2) {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(product.c + row * product.c_pitch) + part, sums[row][part]);
    }
  }
};

struct Avx512Vnni {
  static constexpr int kWidth = 64;

  template <int kRows>
  [[gnu::target("avx512f,avx512vnni")]] static void multiply(const ByteProduct& product) {
    __m512i sums[kRows][4];
    GRADC_EACH(row, kRows) GRADC_EACH(part, 4) sums[row][part] = _mm512_setzero_si512();
    const int8_t* weights = product.b->weights;
    for (int64_t step = 0; step < product.steps; ++step, weights += 256) {
      prefetch(product, step);
      __m512i b[4];
      GRADC_EACH(part, 4) b[part] = _mm512_loadu_si512(weights + 64 * part);
      GRADC_EACH(row, kRows) {
        const __m512i a = _mm512_set1_epi32(step_of(product, row, step));
        GRADC_EACH(part, 4) {
          sums[row][part] = _mm512_dpbusd_epi32(sums[row][part], a, b[part]);
          GRADC_PIN(sums[row][part]);
        }
      }
    }
    GRADC_EACH(row, kRows) GRADC_EACH(part, 4) {
      _mm512_storeu_si512(product.c + row * product.c_pitch + 16 * part, sums[row][part]);
    }
  }
};

// Clang's __builtin_cpu_supports does not know it before version 18.
bool has_avx_vnni() {
  std::array<unsigned, 4> registers{};
  auto& [eax, ebx, ecx, edx] = registers;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVXVNNI) != 0;
}

#endif

}  // namespace

ByteProductRoutines choose_byte_products([[maybe_unused]] std::string_view limit) {
#if defined(__x86_64__)
  if (limit != "sse4" && limit != "portable" && __builtin_cpu_supports("avx2")) {
    if (limit.empty() && __builtin_cpu_supports("avx512vnni")) return routines_of<Avx512Vnni>("AVX-512 VNNI", 100);
    if (limit != "avx2" && has_avx_vnni()) return routines_of<AvxVnni>("AVX-VNNI", 60);
    return routines_of<Avx2>("AVX2", 28, Avx2::widen);
  }
#endif
  return routines_of<Portable>("portable", 4);
}

}  // namespace gradc::cpu
