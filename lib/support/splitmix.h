// SplitMix64: the same random bits on every machine, which the standard distributions do not promise.
#pragma once

#include <cstdint>

namespace gradc {

// Word number `index` of the sequence for `seed`.
constexpr uint64_t splitmix64(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

}  // namespace gradc
