// A tensor as the reference holds it: every float an f64, and every integer or bool an i64.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "tensor/shape.h"
#include "tensor/tensor.h"

// Compiles a function for AVX2 too, to be chosen as the program loads. That is too early for a sanitizer's run time.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__) && \
    !defined(__SANITIZE_ADDRESS__)
#define GRADC_WIDE_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define GRADC_WIDE_VECTORS
#endif

namespace gradc::reference {

union Number {
  double real;
  int64_t integer;
};

// Copies share their numbers.
class Array {
 public:
  Array() = default;
  Array(DType dtype, Shape shape);  // Zeros.
  explicit Array(const Tensor& tensor);
  static Array unfilled(DType dtype, Shape shape);  // For a caller that sets every element.

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return size_; }
  Number& operator[](int64_t index) const { return numbers_.get()[index]; }

  Array relabelled(DType dtype, Shape shape) const;
  Tensor rounded() const;

  std::vector<Array> further_results;

 private:
  Array(DType dtype, Shape shape, bool must_be_zeros);

  DType dtype_ = DType::F64;
  Shape shape_;
  int64_t size_ = 0;
  std::shared_ptr<Number> numbers_;
};

Number number_of(Scalar value, DType dtype);

}  // namespace gradc::reference
