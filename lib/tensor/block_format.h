// The ways in which weights are packed: a row is cut into blocks, and each block is a few scales and many small
// integers. A format is not a dtype. It says how a tensor of floats is stored, and each element has one exact f32
// value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "tensor/dtype.h"
#include "tensor/shape.h"

namespace gradc {

// GGUF's, under its names. The last three hold ONNX's MatMulNBits, whose scales are f32.
enum class BlockFormat : uint8_t {
  F16,
  BF16,
  Q8_0,
  Q4_0,
  Q4_1,
  Q5_0,
  Q5_1,
  Q2_K,
  Q3_K,
  Q4_K,
  Q5_K,
  Q6_K,
  IQ4_NL,
  IQ4_XS,
  MXFP4,
  Q4_S,  // An f32 scale, and 32 nibbles as Q4_0 orders them. An element is (nibble - 8) * scale.
  Q4_Z,  // An f32 scale, an f16 zero, and the same nibbles. An element is (nibble - zero) * scale.
  Q8_Z,  // An f32 scale, an f16 zero, and 32 unsigned bytes.
};

struct BlockTraits {
  BlockFormat format;
  std::string_view name;  // "q4_k"
  int64_t elements;
  int64_t bytes;
  void (*decode)(const uint8_t* block, float* elements);
  // Where a block is one narrow float, its dtype. Such weights are not quantised, and can be trained.
  std::optional<DType> plain{};
};

constexpr int64_t kLargestBlock = 256;  // In elements.

std::span<const BlockTraits> all_block_formats();
inline const BlockTraits& traits_of(BlockFormat format) { return all_block_formats()[static_cast<size_t>(format)]; }
inline std::string_view name_of(BlockFormat format) { return traits_of(format).name; }

// Between a shape of elements and that of their bytes. Each fails unless the last axis holds whole blocks.
Shape shape_of_bytes(BlockFormat format, Shape elements);
Shape shape_of_elements(BlockFormat format, Shape bytes);

// In plain loops. This is the definition that every back end is held to.
void decode_blocks(BlockFormat format, std::span<const std::byte> blocks, float* elements);

}  // namespace gradc
