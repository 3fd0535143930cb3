#include "tensor/tensor.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "support/error.h"
#include "support/text.h"
#include "support/threads.h"

namespace gradc {
namespace {

template <class From>
bool convert_to_f32(const Tensor& source, Tensor& target) {
  const auto* from = reinterpret_cast<const From*>(source.bytes().data());
  std::copy_n(from, source.size(), reinterpret_cast<float*>(target.mutable_bytes().data()));
  return true;
}

// Data sets take these conversions on every batch, so they skip the trip through Scalar.
bool convert_directly(const Tensor& source, Tensor& target) {
  if (target.dtype() != DType::F32) return false;
  switch (source.dtype()) {
    case DType::F64: return convert_to_f32<double>(source, target);
    case DType::I32: return convert_to_f32<int32_t>(source, target);
    case DType::I16: return convert_to_f32<int16_t>(source, target);
    case DType::U8: return convert_to_f32<uint8_t>(source, target);
    default: return false;
  }
}

}  // namespace

struct Tensor::Blocks {
  Blocks(BlockFormat of, Tensor stored) : format(of), bytes(std::move(stored)) {}

  BlockFormat format;
  Tensor bytes;
  std::once_flag is_decoded;
  std::optional<Tensor> elements;
};

Tensor::Tensor(DType dtype, Shape shape) : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)) {
  // calloc leaves the pages of a large tensor untouched until they are written.
  void* memory = std::calloc(static_cast<size_t>(std::max<int64_t>(byte_size(), 1)), 1);
  if (memory == nullptr) {
    fail_system("out of host memory for {} ({})", format_type(dtype_, shape_), format_bytes(byte_size()));
  }
  data_.reset(static_cast<std::byte*>(memory), std::free);
}

Tensor::Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> data)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)), data_(std::move(data)) {}

Tensor Tensor::filled(DType dtype, Shape shape, Scalar value) {
  Tensor result(dtype, std::move(shape));
  if (result.size() == 0) return result;
  result.set(0, value);
  const std::span<std::byte> bytes = result.mutable_bytes();
  for (auto done = static_cast<size_t>(size_of(dtype)); done < bytes.size(); done *= 2) {
    std::memcpy(bytes.data() + done, bytes.data(), std::min(done, bytes.size() - done));
  }
  return result;
}

Tensor Tensor::of_reals(DType dtype, Shape shape, const std::vector<double>& values) {
  Tensor result(dtype, std::move(shape));
  ensure(result.size() == std::ssize(values), "the values fill the shape");
  for (int64_t i = 0; i < result.size(); ++i) result.set(i, Scalar::of_real(values[i]));
  return result;
}

Tensor Tensor::of_integers(DType dtype, Shape shape, const std::vector<int64_t>& values) {
  Tensor result(dtype, std::move(shape));
  ensure(result.size() == std::ssize(values), "the values fill the shape");
  for (int64_t i = 0; i < result.size(); ++i) result.set(i, Scalar::of_integer(values[i]));
  return result;
}

Tensor Tensor::of_blocks(BlockFormat format, const Tensor& bytes, DType dtype) {
  ensure(bytes.dtype() == DType::U8 && compute_type(dtype) == DType::F32, "blocks are bytes that hold floats");
  Tensor result(dtype, shape_of_elements(format, bytes.shape()), nullptr);
  result.blocks_ = std::make_shared<Blocks>(format, bytes);
  return result;
}

std::optional<BlockFormat> Tensor::format() const { return blocks_ ? std::optional(blocks_->format) : std::nullopt; }
Tensor Tensor::stored() const { return blocks_ ? blocks_->bytes : *this; }

Tensor Tensor::decoded() const {
  if (!blocks_) return *this;
  const BlockTraits& block = traits_of(blocks_->format);
  const std::span<const std::byte> source = blocks_->bytes.bytes();
  if (block.plain == dtype_ && reinterpret_cast<uintptr_t>(source.data()) % block.bytes == 0)
    return {dtype_, shape_, blocks_->bytes.data_};
  Tensor floats(DType::F32, shape_);
  auto* target = reinterpret_cast<float*>(floats.mutable_bytes().data());
  for_ranges(size_ / block.elements, block.elements, [&](int64_t first, int64_t end) {
    decode_blocks(block.format, source.subspan(first * block.bytes, (end - first) * block.bytes),
                  target + first * block.elements);
  });
  return floats.converted(dtype_);
}

const std::byte* Tensor::decode_once() const {
  std::call_once(blocks_->is_decoded, [&] { blocks_->elements = decoded(); });
  return blocks_->elements->data_.get();
}

std::vector<double> Tensor::reals() const {
  std::vector<double> values(size_);
  for (int64_t i = 0; i < size_; ++i) values[i] = at(i).real;
  return values;
}

std::vector<int64_t> Tensor::integers() const {
  std::vector<int64_t> values(size_);
  for (int64_t i = 0; i < size_; ++i) values[i] = at(i).integer;
  return values;
}

Tensor Tensor::reshaped(Shape shape) const {
  ensure(element_count(shape) == size_, "a reshape keeps the element count");
  if (blocks_) {
    const BlockFormat of = blocks_->format;
    if (shape.empty() || shape.back() % traits_of(of).elements != 0) return decoded().reshaped(std::move(shape));
    return of_blocks(of, stored().reshaped(shape_of_bytes(of, std::move(shape))), dtype_);
  }
  return {dtype_, std::move(shape), data_};
}

Tensor Tensor::rows(int64_t first, int64_t count) const {
  ensure(!shape_.empty() && first >= 0 && count >= 0 && first + count <= shape_[0], "the rows exist");
  if (blocks_ && shape_.size() == 1) return decoded().rows(first, count);
  if (blocks_) return of_blocks(blocks_->format, stored().rows(first, count), dtype_);
  Shape shape = shape_;
  shape[0] = count;
  const int64_t skipped = first * contiguous_strides(shape_)[0] * size_of(dtype_);
  return {dtype_, std::move(shape), std::shared_ptr<std::byte>(data_, data_.get() + skipped)};
}

Tensor Tensor::converted(DType dtype) const {
  if (dtype == dtype_) return *this;
  if (blocks_ && compute_type(dtype) == DType::F32) return of_blocks(blocks_->format, stored(), dtype);
  if (blocks_) return decoded().converted(dtype);
  Tensor result(dtype, shape_);
  if (convert_directly(*this, result)) return result;
  for (int64_t i = 0; i < size_; ++i) {
    const Scalar value = at(i);
    // As a Scalar, the float 2^63 looks like the largest i64.
    if (!fits_exactly(value, dtype) || (is_float(dtype_) && !is_float(dtype) && value.real == 0x1p63)) {
      fail("element {} is {}, which {} cannot hold: it is {}", i, format_scalar(dtype_, value), name_of(dtype),
           value.real == std::trunc(value.real) ? "out of range" : "not an integer");
    }
    result.set(i, value);
  }
  return result;
}

bool Tensor::same_bits(const Tensor& other) const {
  if (dtype_ != other.dtype_ || shape_ != other.shape_) return false;
  if (blocks_ && format() == other.format()) return stored().same_bits(other.stored());
  return size_ == 0 || data() == other.data() || std::memcmp(data(), other.data(), bytes().size()) == 0;
}

std::string format_type(DType dtype, const Shape& shape) { return std::string(name_of(dtype)) + format_shape(shape); }

std::string format_scalar(DType dtype, Scalar value) {
  if (dtype == DType::Bool) return value.integer != 0 ? "true" : "false";
  if (is_integer(dtype)) return fmt::format("{}", value.integer);
  if (std::isnan(value.real)) return "nan";
  return dtype == DType::F64 ? fmt::format("{}", value.real) : fmt::format("{}", static_cast<float>(value.real));
}

bool fits_exactly(Scalar value, DType dtype) {
  return is_float(dtype) || (static_cast<double>(value.integer) == value.real &&
                             value.integer >= lowest_integer(dtype) && value.integer <= highest_integer(dtype));
}

}  // namespace gradc
