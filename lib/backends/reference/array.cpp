#include "backends/reference/array.h"

#include "backends/reference/memory.h"
#include "backends/reference/parallel.h"

namespace gradc::reference {

Array::Array(DType dtype, Shape shape) : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)) {
  const std::shared_ptr<std::byte> memory = allocate_numbers(shape_);
  numbers_ = {memory, reinterpret_cast<Number*>(memory.get())};
}

Array::Array(const Tensor& tensor) : Array(tensor.dtype(), tensor.shape()) {
  for_ranges(size_, 2, [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) (*this)[i] = number_of(tensor.at(i), dtype_);
  });
}

Array Array::relabelled(DType dtype, Shape shape) const {
  Array result = *this;
  result.dtype_ = dtype;
  result.shape_ = std::move(shape);
  return result;
}

Tensor Array::rounded() const {
  Tensor tensor(dtype_, shape_);
  for_ranges(size_, 2, [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) {
      tensor.set(i, is_float(dtype_) ? Scalar::of_real((*this)[i].real) : Scalar::of_integer((*this)[i].integer));
    }
  });
  return tensor;
}

Number number_of(Scalar value, DType dtype) {
  return is_float(dtype) ? Number{.real = value.real} : Number{.integer = value.integer};
}

}  // namespace gradc::reference
