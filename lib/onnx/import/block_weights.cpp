#include "onnx/import/block_weights.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "support/mapped_pages.h"
#include "support/threads.h"
#include "tensor/block_format.h"

namespace gradc::onnx {
namespace {

using BlockCodes = std::array<uint8_t, kRepackedBlock>;

// A signed code is read with its top bit flipped, which adds the middle code to it, and to its zero too.
class CodeReader {
 public:
  CodeReader(const MatrixLayout& layout, const StoredTensor& tensor)
      : layout_(layout), bytes_(tensor.as_stored()), flip_(layout.is_signed ? 1U << (layout.bits - 1) : 0) {}

  // `count` codes along a row.
  void read(int64_t row, int64_t column, int64_t count, uint8_t* codes) const {
    const std::byte* bytes = bytes_.bytes().data();
    const int64_t stride = layout_.column_stride;
    const int64_t first = row * layout_.row_stride + column * stride;
    const int bits = layout_.bits;
    const unsigned flip = flip_;
    for (int64_t i = 0; i < count; ++i) codes[i] = field_at(bytes, first + i * stride, bits) ^ flip;
  }
  void release() const { release_pages(bytes_.bytes()); }

 private:
  MatrixLayout layout_;
  Tensor bytes_;
  unsigned flip_;
};

// The scales or the zeros, row by row.
std::vector<float> for_each_block(const QuantisedMatrix& matrix, const MatrixLayout& layout,
                                  const StoredTensor& tensor) {
  const int64_t blocks = ceil_div(matrix.columns, matrix.block);
  std::vector<float> numbers(matrix.rows * blocks);
  if (layout.bits == 0) {
    const Tensor values = tensor.values().converted(DType::F32);
    const auto* floats = reinterpret_cast<const float*>(values.bytes().data());
    for (int64_t row = 0; row < matrix.rows; ++row) {
      for (int64_t i = 0; i < blocks; ++i)
        numbers[row * blocks + i] = floats[row * layout.row_stride + i * layout.column_stride];
    }
    return numbers;
  }
  const CodeReader reader(layout, tensor);
  std::vector<uint8_t> codes(blocks);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    reader.read(row, 0, blocks, codes.data());
    std::ranges::copy(codes, numbers.begin() + row * blocks);
  }
  return numbers;
}

bool are_all_f16(const std::vector<float>& numbers) {
  return std::ranges::all_of(numbers, [](float number) { return f16_to_float(float_to_f16(number)) == number; });
}

class Repacker {
 public:
  Repacker(const QuantisedMatrix& matrix, const ModelBuilder& builder)
      : matrix_(matrix),
        middle_(1 << (matrix.codes.bits - 1)),
        codes_(matrix.codes, *builder.stored(matrix.codes.tensor)),
        scales_(for_each_block(matrix, matrix.scales, *builder.stored(matrix.scales.tensor))) {
    const StoredTensor* zeros = builder.stored(matrix.zeros.tensor);
    zeros_ = zeros != nullptr ? for_each_block(matrix, matrix.zeros, *zeros)
                              : std::vector(scales_.size(), static_cast<float>(matrix.is_centred ? middle_ : 0));
  }

  // The smallest that is exact.
  std::optional<BlockFormat> format() const {
    using enum BlockFormat;
    const bool is_centred = std::ranges::count(zeros_, static_cast<float>(middle_)) == std::ssize(zeros_);
    if (is_centred && are_all_f16(scales_)) return has_nibbles() ? Q4_0 : Q8_0;
    if (is_centred && has_nibbles()) return Q4_S;
    if (!are_all_f16(zeros_)) return std::nullopt;
    return has_nibbles() ? Q4_Z : Q8_Z;
  }

  Tensor bytes(BlockFormat format) const {
    const int64_t width = traits_of(format).bytes;
    const int64_t blocks = ceil_div(matrix_.columns, kRepackedBlock);
    Tensor packed(DType::U8, {matrix_.rows, blocks * width});
    auto* out = reinterpret_cast<uint8_t*>(packed.mutable_bytes().data());
    // Neighbouring rows go together, since the file may hold the matrix transposed.
    constexpr int64_t kRowsTogether = 32;
    for_ranges(ceil_div(matrix_.rows, kRowsTogether), kRowsTogether * matrix_.columns, [&](int64_t first, int64_t end) {
      for (int64_t top = first * kRowsTogether; top < end * kRowsTogether; top += kRowsTogether) {
        for (int64_t block = 0; block < blocks; ++block) {
          for (int64_t row = top; row < std::min(top + kRowsTogether, matrix_.rows); ++row)
            write_block(format, row, block * kRepackedBlock, out + (row * blocks + block) * width);
        }
      }
    });
    codes_.release();
    return packed;
  }

 private:
  bool has_nibbles() const { return matrix_.codes.bits <= 4; }

  template <class Number>
  static uint8_t* write_number(Number number, uint8_t* out) {
    std::memcpy(out, &number, sizeof number);
    return out + sizeof number;
  }

  void write_block(BlockFormat format, int64_t row, int64_t column, uint8_t* out) const {
    using enum BlockFormat;
    const int64_t at = row * ceil_div(matrix_.columns, matrix_.block) + column / matrix_.block;
    const bool has_zero = format == Q4_Z || format == Q8_Z;
    out = format == Q4_0 || format == Q8_0 ? write_number(float_to_f16(scales_[at]), out)
                                           : write_number(scales_[at], out);
    if (has_zero) out = write_number(float_to_f16(zeros_[at]), out);

    BlockCodes codes;
    codes.fill(middle_);
    codes_.read(row, column, std::min(kRepackedBlock, matrix_.columns - column), codes.data());
    // A format with no zero of its own centres nibbles on 8, and bytes, which are then signed, on 0.
    const int shift = has_zero ? 0 : (has_nibbles() ? 8 : 0) - middle_;
    constexpr size_t kHalf = kRepackedBlock / 2;
    if (has_nibbles()) {
      for (size_t i = 0; i < kHalf; ++i) out[i] = (codes[i] + shift) | (codes[i + kHalf] + shift) << 4;
    } else {
      for (size_t i = 0; i < codes.size(); ++i) out[i] = codes[i] + shift;
    }
  }

  const QuantisedMatrix& matrix_;
  int middle_;
  CodeReader codes_;
  std::vector<float> scales_;
  std::vector<float> zeros_;
};

std::string key_of(const QuantisedMatrix& matrix) {
  Json::Array key = {matrix.rows, matrix.columns, matrix.block, matrix.is_centred, name_of(matrix.dtype)};
  for (const MatrixLayout& part : {matrix.codes, matrix.scales, matrix.zeros})
    key.emplace_back(Json::Array{part.tensor.name, part.bits, part.row_stride, part.column_stride});
  return Json(std::move(key)).dump();
}

std::optional<Argument> repack(const QuantisedMatrix& matrix, ModelBuilder& builder) {
  const Repacker repacker(matrix, builder);
  const std::optional<BlockFormat> format = repacker.format();
  if (!format) return std::nullopt;
  const Tensor values = Tensor::of_blocks(*format, repacker.bytes(*format), matrix.dtype);
  const std::string name = builder.fresh_name(matrix.codes.tensor.name + ".blocks");
  builder.add({name, Role::Param, matrix.dtype, {values.shape().begin(), values.shape().end()}, source::Data{values}},
              false);
  for (const MatrixLayout& part : {matrix.codes, matrix.scales, matrix.zeros}) builder.drop_if_unread(part.tensor);
  return named(name);
}

}  // namespace

std::optional<Argument> add_in_blocks(Translation& t, const QuantisedMatrix& matrix) {
  ModelBuilder& builder = t.builder;
  const auto is_stored = [&](const MatrixLayout& part) { return builder.stored(part.tensor) != nullptr; };
  const bool has_zeros = matrix.zeros.tensor.kind != Argument::Kind::Absent;
  if (!is_stored(matrix.codes) || !is_stored(matrix.scales) || (has_zeros && !is_stored(matrix.zeros)) ||
      matrix.dtype == DType::F64 || builder.info(matrix.scales.tensor).dtype == DType::F64 || matrix.rows == 0 ||
      matrix.columns == 0 || matrix.block % kRepackedBlock != 0) {
    return std::nullopt;
  }
  // Tied weights are repacked once.
  const auto [entry, is_new] = builder.repacked.try_emplace(key_of(matrix));
  if (is_new) entry->second = repack(matrix, builder);
  return entry->second;
}

}  // namespace gradc::onnx
