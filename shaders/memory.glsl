// Loads and stores of each dtype, by element index: one element, or an aligned quad of four.

layout(buffer_reference, buffer_reference_align = 1) buffer Bytes1 { uint8_t bits; };
layout(buffer_reference, buffer_reference_align = 2) buffer Bytes2 { uint16_t bits; };
layout(buffer_reference, buffer_reference_align = 4) buffer Bytes4 { uint bits; };
layout(buffer_reference, buffer_reference_align = 8) buffer Bytes8 { uvec2 bits; };
layout(buffer_reference, buffer_reference_align = 16) buffer Bytes16 { uvec4 bits; };

// Drivers may scale an array index in 32 bits, so addresses are computed here.
#define AT(Bytes, size) Bytes(base + uint64_t(int64_t(i) * size)).bits

// The address of an element, as a base for others at constant distances. The mask changes no address. It keeps a driver
// from adding each distance to `base` instead, which takes two more registers and an instruction for every access.
uint64_t anchor(uint64_t base, Index i, int size) { return (base + uint64_t(int64_t(i) * size)) & ~uint64_t(size - 1); }

// The same number, but one that a driver knows nothing about. `precise` or not, lavapipe takes x * 0, x / 0 and 0 / x to
// be 0, and drops a conversion that the next one undoes. So conversions and written-out constants pass through here.
uint unknown_zero() { return uint(first_group >> 48); }
float opaque(float x) { return uintBitsToFloat(floatBitsToUint(x) ^ unknown_zero()); }

#if ROUNDS_TO_F16
uint pack_f16(vec2 x) { return packFloat2x16(f16vec2(x)); }
// NVIDIA's driver drops a conversion to f16 and straight back.
float narrow_f16(float x) { return unpackHalf2x16(pack_f16(vec2(x, 0)) ^ unknown_zero()).x; }
float storable_f16(float x) { return x; }
#else
// The rounding of packHalf2x16 is the driver's choice, so it is only given values that it can hold exactly.
float narrow_f16(float x) {
  const uint bits = floatBitsToUint(x);
  const float shifter = uintBitsToFloat(clamp(bits & 0x7f800000u, 113u << 23, 143u << 23) + (13u << 23));
  precise float rounded = (abs(x) + shifter) - shifter;
  return uintBitsToFloat(floatBitsToUint(rounded > 65504.0 ? INFINITY : rounded) | (bits & 0x80000000u));
}
float storable_f16(float x) { return narrow_f16(x); }
uint pack_f16(vec2 x) { return packHalf2x16(x); }
#endif
float narrow_bf16(float x) {
  const uint bits = floatBitsToUint(x);
  return mix(uintBitsToFloat((bits + 0x7fffu + ((bits >> 16) & 1u)) & 0xffff0000u), NAN, isnan(x));
}
float storable_bf16(float x) { return narrow_bf16(x); }
int narrow_i16(int x) { return (x << 16) >> 16; }
int narrow_i8(int x) { return (x << 24) >> 24; }
int narrow_u16(int x) { return x & 0xffff; }
int narrow_u8(int x) { return x & 0xff; }
int64_t narrow_u32(int64_t x) { return x & 0xffffffffl; }
// By halves: lavapipe compares int64_t(x) with a constant wrongly.
int64_t to_i64(int x) { return int64_t(packUint2x32(uvec2(x, x >> 31))); }
int64_t to_i64(int64_t x) { return x; }

uint pack_bf16(vec2 x) { return (floatBitsToUint(x.x) >> 16) | (floatBitsToUint(x.y) & 0xffff0000u); }
vec2 unpack_bf16(uint bits) { return uintBitsToFloat(uvec2(bits << 16, bits & 0xffff0000u)); }
float widen_f16(uint bits) { return unpackHalf2x16(bits).x; }
float widen_bf16(uint bits) { return unpack_bf16(bits).x; }
vec4 widen_f16(uvec2 bits) { return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y)); }
vec4 widen_bf16(uvec2 bits) { return vec4(unpack_bf16(bits.x), unpack_bf16(bits.y)); }

uint load_bits16(uint64_t base, Index i) { return uint(AT(Bytes2, 2)); }
float load_f32(uint64_t base, Index i) { return uintBitsToFloat(AT(Bytes4, 4)); }
float load_f16(uint64_t base, Index i) { return widen_f16(load_bits16(base, i)); }
float load_bf16(uint64_t base, Index i) { return widen_bf16(load_bits16(base, i)); }
int64_t load_i64(uint64_t base, Index i) { return int64_t(packUint2x32(AT(Bytes8, 8))); }
int64_t load_u32(uint64_t base, Index i) { return int64_t(packUint2x32(uvec2(AT(Bytes4, 4), 0))); }
int load_i32(uint64_t base, Index i) { return int(AT(Bytes4, 4)); }
int load_u16(uint64_t base, Index i) { return int(load_bits16(base, i)); }
int load_i16(uint64_t base, Index i) { return narrow_i16(load_u16(base, i)); }
int load_u8(uint64_t base, Index i) { return int(uint(AT(Bytes1, 1))); }
int load_i8(uint64_t base, Index i) { return narrow_i8(load_u8(base, i)); }
bool load_bool(uint64_t base, Index i) { return load_u8(base, i) != 0; }

// A narrow float must have been made storable already.
void store_f32(uint64_t base, Index i, float x) { AT(Bytes4, 4) = floatBitsToUint(x); }
void store_f16(uint64_t base, Index i, float x) { AT(Bytes2, 2) = uint16_t(pack_f16(vec2(x, 0))); }
void store_bf16(uint64_t base, Index i, float x) { AT(Bytes2, 2) = uint16_t(pack_bf16(vec2(x, 0))); }
void store_i64(uint64_t base, Index i, int64_t x) { AT(Bytes8, 8) = unpackUint2x32(uint64_t(x)); }
void store_u32(uint64_t base, Index i, int64_t x) { AT(Bytes4, 4) = uint(x); }
void store_i32(uint64_t base, Index i, int x) { AT(Bytes4, 4) = uint(x); }
void store_u16(uint64_t base, Index i, int x) { AT(Bytes2, 2) = uint16_t(uint(x)); }
void store_i16(uint64_t base, Index i, int x) { store_u16(base, i, x); }
void store_u8(uint64_t base, Index i, int x) { AT(Bytes1, 1) = uint8_t(uint(x)); }
void store_i8(uint64_t base, Index i, int x) { store_u8(base, i, x); }
void store_bool(uint64_t base, Index i, bool x) { store_u8(base, i, int(x)); }

vec4 load4_f32(uint64_t base, Index i) { return uintBitsToFloat(AT(Bytes16, 4)); }
ivec4 load4_i32(uint64_t base, Index i) { return ivec4(AT(Bytes16, 4)); }
uvec2 load4_bits16(uint64_t base, Index i) { return AT(Bytes8, 2); }
vec4 load4_f16(uint64_t base, Index i) { return widen_f16(load4_bits16(base, i)); }
vec4 load4_bf16(uint64_t base, Index i) { return widen_bf16(load4_bits16(base, i)); }
ivec4 load4_u8(uint64_t base, Index i) { return ivec4((uvec4(AT(Bytes4, 1)) >> uvec4(0, 8, 16, 24)) & 0xffu); }
ivec4 load4_i8(uint64_t base, Index i) { return (load4_u8(base, i) << 24) >> 24; }
bvec4 load4_bool(uint64_t base, Index i) { return bvec4(load4_u8(base, i)); }
// Eight 16-bit elements as they are, for the matrix units.
uvec4 load8_bits16(uint64_t base, Index i) { return AT(Bytes16, 2); }

void store8_bits16(uint64_t base, Index i, uvec4 x) { AT(Bytes16, 2) = x; }
void store4_f32(uint64_t base, Index i, vec4 x) { AT(Bytes16, 4) = floatBitsToUint(x); }
void store4_i32(uint64_t base, Index i, ivec4 x) { AT(Bytes16, 4) = uvec4(x); }
void store4_f16(uint64_t base, Index i, vec4 x) { AT(Bytes8, 2) = uvec2(pack_f16(x.xy), pack_f16(x.zw)); }
void store4_bf16(uint64_t base, Index i, vec4 x) { AT(Bytes8, 2) = uvec2(pack_bf16(x.xy), pack_bf16(x.zw)); }
void store4_u8(uint64_t base, Index i, ivec4 x) {
  const uvec4 bytes = (uvec4(x) & 0xffu) << uvec4(0, 8, 16, 24);
  AT(Bytes4, 1) = bytes.x | bytes.y | bytes.z | bytes.w;
}
void store4_i8(uint64_t base, Index i, ivec4 x) { store4_u8(base, i, x); }
void store4_bool(uint64_t base, Index i, bvec4 x) { store4_u8(base, i, ivec4(x)); }

#if USES_F64
double opaque(double x) { return uint64BitsToDouble(doubleBitsToUint64(x) ^ unknown_zero()); }
double load_f64(uint64_t base, Index i) { return int64BitsToDouble(load_i64(base, i)); }
void store_f64(uint64_t base, Index i, double x) { store_i64(base, i, doubleBitsToInt64(x)); }
#endif
