// Hashes that give the same bits on every machine and in every release.
#pragma once

#include <cstdint>
#include <string_view>

namespace gradc {

// A short name for some bytes. It is no defence against forgery.
constexpr uint64_t fingerprint(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a.
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return hash;
}

// Word number `index` of the SplitMix64 sequence for `seed`.
constexpr uint64_t splitmix64(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

}  // namespace gradc
