// The instruction sets to compile for: AVX-512, AVX2, SSE4, NEON, and plain C++ for any other processor. Include this
// before Highway.
#pragma once

// Each version of Highway brings new targets, and would make one of them the baseline in place of plain C++.
#define HWY_DISABLED_TARGETS ~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_SCALAR)
#define HWY_BROKEN_EMU128 1     // In its emulated vectors, a float divided by zero is zero.
#define HWY_DISABLE_PCLMUL_AES  // Unused, and some processors with SSE4 lack them.

// For a routine that loads whole vectors, and so may touch, but never use, bytes that another thread is writing.
#define GRADC_READS_MARGINS __attribute__((no_sanitize("thread")))
