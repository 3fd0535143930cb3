// Has GCC interleave the work on independent vectors, whose latencies the core could not overlap unaided. Include this
// first. The last two options repeat the build's own, which GCC 11 would otherwise forget.
#pragma once

#if !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#pragma GCC optimize("schedule-insns", "sched-pressure", "fp-contract=off", "no-strict-aliasing")
#endif
