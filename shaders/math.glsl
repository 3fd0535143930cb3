// The scalar functions of graph/function.h that GLSL lacks, leaves undefined somewhere, or computes coarsely.

#define integer int
#include "integer.glsl"
#define integer int64_t
#include "integer.glsl"

uint mix_bits(uint x) {
  x = (x ^ (x >> 16)) * 0x7feb352du;
  x = (x ^ (x >> 15)) * 0x846ca68bu;
  return x ^ (x >> 16);
}
int hash(int a, int b) { return int(mix_bits(uint(a) ^ mix_bits(uint(b) + 0x9e3779b9u))); }

// 64 zeros, then the binary fraction of 2 / pi.
const uint kTwoOverPi[39] = {
    0x00000000u, 0x00000000u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u,
    0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u, 0x06492eeau, 0x09d1921cu, 0xfe1deb1cu, 0xb129a73eu,
    0xe88235f5u, 0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u, 0x3991d639u, 0x835339f4u, 0x9c845f8bu, 0xbdf9283bu,
    0x1ff897ffu, 0xde05980fu, 0xef2f118bu, 0x5a0a6d1fu, 0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du,
    0x7527bac7u, 0xebe5f17bu, 0x3d0739f7u, 0x8a5292eau, 0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u};

// significand * 2^exponent in quarter turns, exactly (Payne and Hanek): the whole number modulo 4, and 128 bits of
// fraction. Only 192 bits of 2 / pi matter, since earlier ones add whole turns.
int quarter_turns(uint64_t significand, int exponent, out uint64_t high, out uint64_t low) {
  const int first = exponent + 62;
  // Seven words from the one that holds bit `first`. Indexing by a variable takes lavapipe seconds to compile.
  uint words[39] = kTwoOverPi;
  UNROLLED(stage, 6) {
    const int shift = 32 >> stage;
    UNROLLED(i, 38) {
      if (i < shift + 6 && i + shift < 39) words[i] = mix(words[i], words[i + shift], (first & (shift << 5)) != 0);
    }
  }
  uint64_t limbs[6];
  uint64_t carry = 0;
  uint64_t previous = 0;
  UNROLLED(i, 6) {
    const uint64_t window = (packUint2x32(uvec2(words[6 - i], words[5 - i])) << (first & 31)) >> 32;
    const uint64_t product = window * (significand & 0xfffffffful) + (carry & 0xfffffffful);
    const uint64_t sum = previous * (significand >> 32) + (product & 0xfffffffful);
    limbs[i] = sum & 0xfffffffful;
    carry = (product >> 32) + (sum >> 32) + (carry >> 32);
    previous = window;
  }
  high = (limbs[5] << 34) | (limbs[4] << 2) | (limbs[3] >> 30);
  low = (limbs[3] << 34) | (limbs[2] << 2) | (limbs[1] >> 30);
  return int(limbs[5] >> 30);
}

#include "math_f32.glsl"
#if USES_F64
#include "math_f64.glsl"
#endif
