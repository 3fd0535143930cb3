#include "tensor/tensor.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "support/error.h"
#include "support/text.h"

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
  return {dtype_, std::move(shape), data_};
}

Tensor Tensor::rows(int64_t first, int64_t count) const {
  ensure(!shape_.empty() && first >= 0 && count >= 0 && first + count <= shape_[0], "the rows exist");
  Shape shape = shape_;
  shape[0] = count;
  const int64_t skipped = first * contiguous_strides(shape_)[0] * size_of(dtype_);
  return {dtype_, std::move(shape), std::shared_ptr<std::byte>(data_, data_.get() + skipped)};
}

Tensor Tensor::converted(DType dtype) const {
  if (dtype == dtype_) return *this;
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
  return dtype_ == other.dtype_ && shape_ == other.shape_ &&
         (data_ == other.data_ || size_ == 0 || std::memcmp(data_.get(), other.data_.get(), bytes().size()) == 0);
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
