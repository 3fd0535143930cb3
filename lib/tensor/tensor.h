// A contiguous row-major tensor in host memory. Copies share their bytes, so a tensor is filled once, by its maker.
//
// One of floats may be stored in blocks. It decodes them the first time that its elements are asked for, so only code
// that gains from the blocks needs to know of them.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensor/block_format.h"
#include "tensor/dtype.h"
#include "tensor/shape.h"

namespace gradc {

class Tensor {
 public:
  Tensor() : Tensor(DType::F32, {0}) {}
  Tensor(DType dtype, Shape shape);  // Zeros.
  // Over bytes that `data` keeps alive, such as a part of a mapped file. They must be aligned for the dtype.
  Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> data);

  static Tensor filled(DType dtype, Shape shape, Scalar value);
  static Tensor of_reals(DType dtype, Shape shape, const std::vector<double>& values);
  static Tensor of_integers(DType dtype, Shape shape, const std::vector<int64_t>& values);
  // `bytes` is u8, with whole blocks along its last axis. The dtype is F32, F16 or BF16.
  static Tensor of_blocks(BlockFormat format, const Tensor& bytes, DType dtype = DType::F32);

  std::optional<BlockFormat> format() const;
  Tensor stored() const;   // The bytes of its blocks, or with no format the tensor itself.
  Tensor decoded() const;  // With no format. This tensor does not keep the elements.

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return size_; }
  int64_t byte_size() const { return size_ * size_of(dtype_); }
  std::span<const std::byte> bytes() const { return {data(), static_cast<size_t>(byte_size())}; }
  std::span<std::byte> mutable_bytes() { return {data_.get(), static_cast<size_t>(byte_size())}; }

  Scalar at(int64_t index) const { return load_scalar(dtype_, data() + index * size_of(dtype_)); }
  // The same as at(index).real, but several times as fast for the commonest dtypes.
  double real_at(int64_t index) const {
    if (dtype_ == DType::F32) return reinterpret_cast<const float*>(data())[index];
    return dtype_ == DType::F16 ? f16_to_float(reinterpret_cast<const uint16_t*>(data())[index]) : at(index).real;
  }
  void set(int64_t index, Scalar value) { store_scalar(dtype_, value, data_.get() + index * size_of(dtype_)); }
  std::vector<double> reals() const;
  std::vector<int64_t> integers() const;

  // These three keep a format where they can.
  Tensor reshaped(Shape shape) const;               // Shares the bytes.
  Tensor rows(int64_t first, int64_t count) const;  // A range of the first axis, sharing the bytes.
  // Floats round. A fraction or an overflow in an integer or a bool fails and names the element.
  Tensor converted(DType dtype) const;
  bool same_bits(const Tensor& other) const;

 private:
  struct Blocks;
  const std::byte* data() const { return blocks_ ? decode_once() : data_.get(); }
  const std::byte* decode_once() const;

  DType dtype_;
  Shape shape_;
  int64_t size_;
  std::shared_ptr<std::byte> data_;
  std::shared_ptr<Blocks> blocks_{};
};

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

std::string format_type(DType dtype, const Shape& shape);  // "f32[2, 3]"
// The shortest text that reads back as the same value of `dtype`: "0.1", "-inf", "true".
std::string format_scalar(DType dtype, Scalar value);
// Whether `value` is a whole number within the range of an integer or bool `dtype`. Always true for a float.
bool fits_exactly(Scalar value, DType dtype);

}  // namespace gradc
