// A short name for some bytes, which is the same on every machine and in every release. It is no defence against
// forgery.
#pragma once

#include <cstdint>
#include <string_view>

namespace gradc {

constexpr uint64_t fingerprint(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a.
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return hash;
}

}  // namespace gradc
