// Weights in blocks. tensor/block_format.cpp defines the formats, and these give the same values.
//
// A thread reads a piece: two sides, each a run of 16 elements, which most formats keep in the same bytes. A format F has
//
//   fetch_F(block, piece)           the loads alone, so that they can be issued long before their use
//   decode_F(fetched, side, quad)   four elements
//   LAYOUT_F                        a block's elements and bytes, and how many runs apart the sides of a piece lie
//
// Decoding a whole side repeats much, which a driver's compiler shares as long as it has no branches. No byte is read
// outside the aligned 16 that hold a part of the block. READS_WIDE takes fewer loads, and more arithmetic to align them.

// Up to 16 bytes, as they were loaded: `shift` bits into the words.
struct Field {
  uvec4 words, more;
  uint shift;
};
const Field kNoField = Field(uvec4(0), uvec4(0), 0u);

Field field_at(uint64_t address, int bytes, int alignment) {
  Field field = kNoField;
  if (bytes == 1) {
    field.words.x = uint(Bytes1(address).bits);
  } else if (bytes == 2) {
    field.words.x = uint(Bytes2(address).bits);
  } else if (alignment == 16) {
    field.words = Bytes16(address).bits;
  } else if (alignment == 8) {
    field.words.xy = Bytes8(address).bits;
    if (bytes > 8) field.words.zw = Bytes8(address + 8).bits;
#ifdef READS_WIDE
  } else if (bytes > 8) {
    field.words = Bytes16(address & ~15ul).bits;
    field.more = Bytes16((address + bytes - 1) & ~15ul).bits;
    field.shift = (uint(address) & (16u - alignment)) * 8u;
#endif
  } else {
    const uint slip = uint(address) & (4u - alignment);
    UNROLLED(i, 4) if (4 * i < bytes) field.words[i] = Bytes4(address - slip + 4 * i).bits;
    if (alignment < 4 && bytes % 4 == 0) {
      const uint last = Bytes4((address + bytes - 1) & ~3ul).bits;
      if (bytes == 16) field.more.x = last;
      if (bytes < 16) field.words[bytes / 4 % 4] = last;
    }
    field.shift = slip * 8u;
  }
  return field;
}

uint word_of(Field field, int i) {
  uvec4 low = field.words, high = field.more;
#ifdef READS_WIDE
  const bvec4 by_two = bvec4(field.shift & 64u), by_one = bvec4(field.shift & 32u);
  low = mix(low, uvec4(low.zw, high.xy), by_two), high = mix(high, high.zwzw, by_two);
  low = mix(low, uvec4(low.yzw, high.x), by_one), high = mix(high, high.yyyy, by_one);
#endif
  return uint(packUint2x32(uvec2(low[i], uvec4(low.yzw, high.x)[i])) >> (field.shift & 31u));
}

struct Piece {
  Field a, b, c, d;
  int number;  // In its block.
};

// The same bits of each byte.
uint bits_of(uint bytes, int shift, int width) { return bytes >> shift & 0x01010101u * ((1u << width) - 1u); }
uint byte_of(uint bytes, int i) { return bytes >> 8 * i & 0xffu; }
// Four bits, each as the lowest of a byte.
uint spread(uint bits) { return (bits & 15u) * 0x00204081u & 0x01010101u; }
uint looked_up(uvec4 table, uint nibbles) {
  uint bytes = 0;
  UNROLLED(i, 4) {
    const uvec2 eight = mix(table.xy, table.zw, bvec2((nibbles >> 8 * i & 8u) != 0));
    bytes |= (uint(packUint2x32(eight) >> (nibbles >> 8 * i & 7u) * 8) & 0xffu) << 8 * i;
  }
  return bytes;
}
// Each is 128 above its value.
const uvec4 kNonLinearSteps = uvec4(0x3f2d1801u, 0x766a5d4fu, 0xa6998d81u, 0xf1d9c5b5u);
const uvec4 kDoubledE2M1 = uvec4(0x83828180u, 0x8c888684u, 0x7d7e7f80u, 0x74787a7cu);

// A field of each byte, less a whole `zero`. Bits in `flip` are inverted first. A conversion takes longer than putting the
// field into a float whose unit it counts, which is one instruction if that float is not a constant.
vec4 steps_of(uint bytes, int shift, int width, float zero, uint flip) {
  const uvec2 shifts = uvec2(shift, shift + 8);
  const uvec2 floats = (uvec2(150) - shifts) << 23;
  const uvec2 masks = uvec2((1u << width) - 1u) << shifts;
  const uvec4 bits = uvec2(bytes, bytes >> 16).xxyy & masks.xyxy ^ ((floats | uvec2(flip) << shifts) + unknown_zero()).xyxy;
  precise vec4 steps = uintBitsToFloat(bits) - (uintBitsToFloat(floats).xyxy + zero);
  return steps;
}
vec4 steps_of(uint bytes, float zero) { return steps_of(bytes, 0, 8, zero, 0u); }
float steps_of_one(uint number, float zero) {
  precise float steps = uintBitsToFloat(number | 0x4b000000u) - (8388608.0 + zero);
  return steps;
}

// Four elements, as steps * scale + offset. A side has one scale and one offset.
struct Steps {
  vec4 steps;
  float scale, offset;
  bool has_offset;
};
Steps scaled(vec4 steps, float scale) { return Steps(steps, scale, 0.0, false); }
Steps scaled(vec4 steps, float scale, float offset) { return Steps(steps, scale, offset, true); }
vec4 values_of(Steps four) {
  precise vec4 values = four.steps * four.scale;
  return four.has_offset ? fma(four.steps, vec4(four.scale), vec4(four.offset)) : values;
}
vec2 halves_of(Field field, int i) { return unpackHalf2x16(word_of(field, i)); }

// Most blocks of 32 are a head, in `b`, and then their nibbles or bytes.
Piece fetch_small(uint64_t block, int head, int body, int alignment) {
  return Piece(field_at(block + head, 16, alignment), field_at(block, head, alignment),
               body > 16 ? field_at(block + head + 16, 16, alignment) : kNoField, kNoField, 0);
}
uint nibbles_of(Piece p, int side, int quad) { return bits_of(word_of(p.a, quad), 4 * side, 4); }
vec4 nibble_steps(Piece p, int side, int quad, float zero) { return steps_of(word_of(p.a, quad), 4 * side, 4, zero, 0u); }
uint bytes_of(Piece p, int side, int quad) { return mix(word_of(p.a, quad), word_of(p.c, quad), side != 0); }
uint with_fifth_bits(Piece p, uint high, int side, int quad) {
  return nibbles_of(p, side, quad) | spread(high >> 16 * side + 4 * quad) << 4;
}

// Narrow floats count as blocks of 32.
Piece fetch_bits16(uint64_t block) {
  return Piece(field_at(block, 16, 16), field_at(block + 16, 16, 16), field_at(block + 32, 16, 16),
               field_at(block + 48, 16, 16), 0);
}
uvec2 bits16_of(Piece p, int side, int quad) {
  const uvec4 eight = side == 0 ? (quad < 2 ? p.a.words : p.b.words) : (quad < 2 ? p.c.words : p.d.words);
  return quad % 2 == 0 ? eight.xy : eight.zw;
}

#define LAYOUT_f16 ivec3(32, 64, 1)
Piece fetch_f16(uint64_t block, int piece) { return fetch_bits16(block); }
Steps decode_f16(Piece p, int side, int quad) { return scaled(widen_f16(bits16_of(p, side, quad)), 1.0); }

#define LAYOUT_bf16 ivec3(32, 64, 1)
Piece fetch_bf16(uint64_t block, int piece) { return fetch_bits16(block); }
Steps decode_bf16(Piece p, int side, int quad) { return scaled(widen_bf16(bits16_of(p, side, quad)), 1.0); }

#define LAYOUT_q8_0 ivec3(32, 34, 1)
Piece fetch_q8_0(uint64_t block, int piece) { return fetch_small(block, 2, 32, 2); }
Steps decode_q8_0(Piece p, int side, int quad) {
  return scaled(steps_of(bytes_of(p, side, quad), 0, 8, 128.0, 0x80u), halves_of(p.b, 0).x);
}

#define LAYOUT_q4_0 ivec3(32, 18, 1)
Piece fetch_q4_0(uint64_t block, int piece) { return fetch_small(block, 2, 16, 2); }
Steps decode_q4_0(Piece p, int side, int quad) {
  return scaled(nibble_steps(p, side, quad, 8.0), halves_of(p.b, 0).x);
}

#define LAYOUT_q4_1 ivec3(32, 20, 1)
Piece fetch_q4_1(uint64_t block, int piece) { return fetch_small(block, 4, 16, 4); }
Steps decode_q4_1(Piece p, int side, int quad) {
  return scaled(nibble_steps(p, side, quad, 0.0), halves_of(p.b, 0).x, halves_of(p.b, 0).y);
}

#define LAYOUT_q5_0 ivec3(32, 22, 1)
Piece fetch_q5_0(uint64_t block, int piece) { return fetch_small(block, 6, 16, 2); }
Steps decode_q5_0(Piece p, int side, int quad) {
  const uint high = word_of(p.b, 0) >> 16 | word_of(p.b, 1) << 16;
  return scaled(steps_of(with_fifth_bits(p, high, side, quad), 16.0), halves_of(p.b, 0).x);
}

#define LAYOUT_q5_1 ivec3(32, 24, 1)
Piece fetch_q5_1(uint64_t block, int piece) { return fetch_small(block, 8, 16, 8); }
Steps decode_q5_1(Piece p, int side, int quad) {
  const vec2 scales = halves_of(p.b, 0);
  return scaled(steps_of(with_fifth_bits(p, word_of(p.b, 1), side, quad), 0.0), scales.x, scales.y);
}

uint crumbs_of(Piece p, int side, int quad) { return bits_of(word_of(p.a, quad), 2 * (p.number & 2) + 2 * side, 2); }
int start_of_crumbs(int piece) { return 32 * (piece >> 2) + 16 * (piece & 1); }

#define LAYOUT_q2_k ivec3(256, 84, 2)
Piece fetch_q2_k(uint64_t block, int piece) {
  return Piece(field_at(block + 16 + start_of_crumbs(piece), 16, 4), field_at(block + 80, 4, 4),
               field_at(block + 4 * (piece >> 1), 4, 4), kNoField, piece);
}
Steps decode_q2_k(Piece p, int side, int quad) {
  const uint both = byte_of(word_of(p.c, 0), (p.number & 1) + 2 * side);
  const vec2 scales = halves_of(p.b, 0) * vec2(steps_of_one(both & 15u, 0.0), steps_of_one(both >> 4, 0.0));
  return scaled(steps_of(crumbs_of(p, side, quad), 0.0), scales.x, -scales.y);
}

#define LAYOUT_q3_k ivec3(256, 110, 2)
Piece fetch_q3_k(uint64_t block, int piece) {
  return Piece(field_at(block + 32 + start_of_crumbs(piece), 16, 2), field_at(block + 96, 14, 2),
               field_at(block + 16 * (piece & 1), 16, 2), kNoField, piece);
}
Steps decode_q3_k(Piece p, int side, int quad) {
  const int four = p.number >> 1;  // Of runs.
  const uint low = mix(word_of(p.b, 0), word_of(p.b, 1), (four & 1) != 0);
  const uint scales = bits_of(low, 4 * (four >> 1), 4) | bits_of(word_of(p.b, 2), 2 * four, 2) << 4;
  const float scale = halves_of(p.b, 3).x * steps_of_one(byte_of(scales, (p.number & 1) + 2 * side), 32.0);
  return scaled(steps_of(crumbs_of(p, side, quad) | bits_of(word_of(p.c, quad), 2 * four + side, 1) << 2, 4.0), scale);
}

Steps with_scale_and_minimum(Piece p, int side, vec4 steps) {
  const uvec4 head = p.b.words;
  const uvec2 packed = mix(uvec2(head.w, head.w >> 4) & 0x0f0f0f0fu | head.yz >> 2 & 0x30303030u,
                           head.yz & 0x3f3f3f3fu, bvec2(p.number < 4));
  const int group = (p.number & 2) + side;
  const vec2 scales = unpackHalf2x16(head.x) *
                      vec2(steps_of_one(byte_of(packed.x, group), 0.0), steps_of_one(byte_of(packed.y, group), 0.0));
  return scaled(steps, scales.x, -scales.y);
}

#define LAYOUT_q4_k ivec3(256, 144, 2)
Piece fetch_q4_k(uint64_t block, int piece) {
  return Piece(field_at(block + 16 + 16 * piece, 16, 16), field_at(block, 16, 16), kNoField, kNoField, piece);
}
Steps decode_q4_k(Piece p, int side, int quad) {
  return with_scale_and_minimum(p, side, nibble_steps(p, side, quad, 0.0));
}

#define LAYOUT_q5_k ivec3(256, 176, 2)
Piece fetch_q5_k(uint64_t block, int piece) {
  return Piece(field_at(block + 48 + 16 * piece, 16, 16), field_at(block, 16, 16),
               field_at(block + 16 + 16 * (piece & 1), 16, 16), kNoField, piece);
}
Steps decode_q5_k(Piece p, int side, int quad) {
  const uint high = bits_of(word_of(p.c, quad), (p.number & 6) + side, 1);
  return with_scale_and_minimum(p, side, steps_of(nibbles_of(p, side, quad) | high << 4, 0.0));
}

#define LAYOUT_q6_k ivec3(256, 210, 4)
Piece fetch_q6_k(uint64_t block, int piece) {
  return Piece(field_at(block + 16 * piece, 16, 2), field_at(block + 208, 2, 2),
               field_at(block + 128 + start_of_crumbs(piece), 16, 2),
               field_at(block + 192 + 8 * (piece >> 2) + (piece & 2), 6, 2), piece);
}
Steps decode_q6_k(Piece p, int side, int quad) {
  const float scale = steps_of_one(byte_of(word_of(p.d, side), p.number & 1) ^ 0x80u, 128.0) * halves_of(p.b, 0).x;
  const uint low = word_of(p.a, quad) >> 4 * side, high = word_of(p.c, quad) >> (p.number & 2) << 4 - 4 * side;
  return scaled(steps_of(low & 0x0f0f0f0fu | high & 0xf0f0f0f0u, 0, 6, 32.0, 0u), scale);
}

#define LAYOUT_iq4_nl ivec3(32, 18, 1)
Piece fetch_iq4_nl(uint64_t block, int piece) { return fetch_small(block, 2, 16, 2); }
Steps decode_iq4_nl(Piece p, int side, int quad) {
  return scaled(steps_of(looked_up(kNonLinearSteps, nibbles_of(p, side, quad)), 128.0), halves_of(p.b, 0).x);
}

#define LAYOUT_iq4_xs ivec3(256, 136, 1)
Piece fetch_iq4_xs(uint64_t block, int piece) {
  return Piece(field_at(block + 8 + 16 * piece, 16, 8), field_at(block, 8, 8), kNoField, kNoField, piece);
}
Steps decode_iq4_xs(Piece p, int side, int quad) {
  const uint six_bits = word_of(p.b, 1) >> 4 * p.number & 15u | (word_of(p.b, 0) >> 16 + 2 * p.number & 3u) << 4;
  return scaled(steps_of(looked_up(kNonLinearSteps, nibbles_of(p, side, quad)), 128.0),
                halves_of(p.b, 0).x * steps_of_one(six_bits, 32.0));
}

#define LAYOUT_mxfp4 ivec3(32, 17, 1)
Piece fetch_mxfp4(uint64_t block, int piece) { return fetch_small(block, 1, 16, 1); }
Steps decode_mxfp4(Piece p, int side, int quad) {
  const uint exponent = word_of(p.b, 0);
  // In two steps, since the scale alone may be subnormal.
  const vec4 steps = steps_of(looked_up(kDoubledE2M1, nibbles_of(p, side, quad)), 128.0);
  return scaled(steps * (0.25 * float(1u << min(exponent, 2u))),
                uintBitsToFloat(max(exponent, 2u) - 1u << 23));
}

#define LAYOUT_q4_s ivec3(32, 20, 1)
Piece fetch_q4_s(uint64_t block, int piece) { return fetch_small(block, 4, 16, 4); }
Steps decode_q4_s(Piece p, int side, int quad) {
  return scaled(nibble_steps(p, side, quad, 8.0), uintBitsToFloat(word_of(p.b, 0)));
}

Steps from_zero(Piece p, vec4 whole) {
  precise vec4 steps = whole - halves_of(p.b, 1).x;
  return scaled(steps, uintBitsToFloat(word_of(p.b, 0)));
}

#define LAYOUT_q4_z ivec3(32, 22, 1)
Piece fetch_q4_z(uint64_t block, int piece) { return fetch_small(block, 6, 16, 2); }
Steps decode_q4_z(Piece p, int side, int quad) { return from_zero(p, nibble_steps(p, side, quad, 0.0)); }

#define LAYOUT_q8_z ivec3(32, 38, 1)
Piece fetch_q8_z(uint64_t block, int piece) { return fetch_small(block, 6, 32, 2); }
Steps decode_q8_z(Piece p, int side, int quad) { return from_zero(p, steps_of(bytes_of(p, side, quad), 0.0)); }

// Between the runs of a row, and its pieces and their sides.
int run_at(ivec3 format, int piece, int side) { return piece + (quotient(piece, format.z) + side) * format.z; }
int piece_of(ivec3 format, int run) { return quotient(run, 2 * format.z) * format.z + modulo(run, format.z); }
int side_of(ivec3 format, int run) { return quotient(run, format.z) & 1; }

uint64_t block_at(ivec3 format, uint64_t base, Index element) {
  return base + uint64_t(int64_t(quotient(element, Index(format.x))) * format.y);
}

// A piece of the row that starts at an address.
#define FETCH_PIECE(fetch, format, row, piece) \
  fetch(row + uint(quotient(piece, format.x / 32) * format.y), modulo(piece, format.x / 32))

// The loads of memory.glsl, for a format.
#define DEFINE_LOADS(F)                                                                                      \
  vec4 load4_##F(uint64_t base, Index i) {                                                                   \
    const int run = int(modulo(i, Index(LAYOUT_##F.x))) >> 4;                                                \
    const Piece p = fetch_##F(block_at(LAYOUT_##F, base, i), piece_of(LAYOUT_##F, run));                     \
    return values_of(decode_##F(p, side_of(LAYOUT_##F, run), int(i) >> 2 & 3));                              \
  }                                                                                                          \
  float load_##F(uint64_t base, Index i) { return load4_##F(base, i)[int(i) & 3]; }
