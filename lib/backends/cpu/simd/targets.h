// The instruction sets to compile for: AVX-512, AVX2, NEON, and plain C++ for any other processor. Include this before
// Highway.
#pragma once

#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)

// For a routine that loads whole vectors, and so may touch, but never use, bytes that another thread is writing.
#define GRADC_READS_MARGINS __attribute__((no_sanitize("thread")))
