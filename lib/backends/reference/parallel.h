// How the reference uses a large machine. No result depends on the threads or the instruction set.
#pragma once

#include <cstdint>
#include <functional>

// Compiles a function for AVX2 too, to be chosen as the program loads. That is too early for a sanitizer's run time.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__) && \
    !defined(__SANITIZE_ADDRESS__)
#define GRADC_WIDE_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define GRADC_WIDE_VECTORS
#endif

namespace gradc::reference {

// Calls `work(first, end)` on ranges that cover [0, count), on several threads if count * cost is worth them. A cost of
// 1 is that of a scalar function.
void for_ranges(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& work);

}  // namespace gradc::reference
