#include "reference/array.h"

#include <algorithm>
#include <thread>

namespace gradc::reference {

Array::Array(DType dtype, Shape shape) : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)) {
  const auto memory = std::make_shared<Tensor>(DType::F64, shape_);
  numbers_ = {memory, reinterpret_cast<Number*>(memory->mutable_bytes().data())};
}

Array::Array(const Tensor& tensor) : Array(tensor.dtype(), tensor.shape()) {
  for (int64_t i = 0; i < size_; ++i) (*this)[i] = number_of(tensor.at(i), dtype_);
}

Array Array::relabelled(DType dtype, Shape shape) const {
  Array result = *this;
  result.dtype_ = dtype;
  result.shape_ = std::move(shape);
  return result;
}

Tensor Array::rounded() const {
  Tensor tensor(dtype_, shape_);
  for (int64_t i = 0; i < size_; ++i) {
    tensor.set(i, is_float(dtype_) ? Scalar::of_real((*this)[i].real) : Scalar::of_integer((*this)[i].integer));
  }
  return tensor;
}

Number number_of(Scalar value, DType dtype) {
  return is_float(dtype) ? Number{.real = value.real} : Number{.integer = value.integer};
}

void for_ranges(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& work) {
  constexpr double kWorkPerThread = 1 << 20;
  static const double cores = std::max(std::thread::hardware_concurrency(), 1U);
  const double worth = static_cast<double>(count) * static_cast<double>(cost) / kWorkPerThread;
  const auto threads = static_cast<int64_t>(std::clamp(worth, 1.0, cores));
  std::vector<std::jthread> others;
  for (int64_t i = 1; i < threads; ++i) others.emplace_back(work, count * i / threads, count * (i + 1) / threads);
  work(0, count / threads);
}

}  // namespace gradc::reference
