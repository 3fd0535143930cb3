#include "backends/reference/array.h"

#include <sys/mman.h>

#include <algorithm>
#include <list>
#include <mutex>

#include "support/threads.h"

namespace gradc::reference {
namespace {

constexpr int64_t kHugePage = int64_t{1} << 21;

void ask_for_huge_pages(std::span<std::byte> bytes) {
  void* start = bytes.data();
  size_t size = bytes.size();
  // Only a hint, so it may fail.
  if (std::align(kHugePage, kHugePage, start, size) != nullptr)
    madvise(start, size / kHugePage * kHugePage, MADV_HUGEPAGE);
}

// Blocks that no array holds. They last only as long as some large array does.
class Spares {
 public:
  static std::shared_ptr<Spares> shared() {
    static std::mutex mutex;
    static std::weak_ptr<Spares> current;
    const std::scoped_lock lock(mutex);
    std::shared_ptr<Spares> spares = current.lock();
    if (!spares) current = spares = std::make_shared<Spares>();
    return spares;
  }

  // One node of a list, which can go back without an allocation.
  std::list<Tensor> take(const Shape& shape, bool must_be_zeros) {
    std::unique_lock lock(mutex_);
    const int64_t count = element_count(shape);
    std::list<Tensor> taken;
    if (const auto spare = std::ranges::find(blocks_, count, &Tensor::size); spare != blocks_.end()) {
      taken.splice(taken.end(), blocks_, spare);
      lock.unlock();
      if (!must_be_zeros) return taken;
      auto* numbers = reinterpret_cast<double*>(taken.front().mutable_bytes().data());
      for_ranges(count, 1, [&](int64_t first, int64_t end) { std::fill(numbers + first, numbers + end, 0.0); });
      return taken;
    }
    // The oldest make room, so that spares do not raise the peak.
    for (int64_t freed = 0; freed < count && !blocks_.empty(); blocks_.pop_back()) freed += blocks_.back().size();
    ask_for_huge_pages(taken.emplace_back(DType::F64, shape).mutable_bytes());
    return taken;
  }

  void give_back(std::list<Tensor>& block) {
    const std::scoped_lock lock(mutex_);
    blocks_.splice(blocks_.begin(), block);
  }

 private:
  std::mutex mutex_;
  std::list<Tensor> blocks_;
};

struct Loan {
  Loan(const Shape& shape, bool must_be_zeros) : block(lender->take(shape, must_be_zeros)) {}
  ~Loan() { lender->give_back(block); }

  std::shared_ptr<Spares> lender = Spares::shared();
  std::list<Tensor> block;
};

std::shared_ptr<std::byte> allocate_numbers(const Shape& shape, bool must_be_zeros) {
  if (element_count(shape) * size_of(DType::F64) < kHugePage) {
    const auto block = std::make_shared<Tensor>(DType::F64, shape);
    return {block, block->mutable_bytes().data()};
  }
  const auto loan = std::make_shared<Loan>(shape, must_be_zeros);
  return {loan, loan->block.front().mutable_bytes().data()};
}

// A table, since Intel's processors are slow to compute with the subnormal f32 that f16_to_float makes of a small f16.
void widen_f16(const uint16_t* from, Number* to, int64_t count) {
  static const std::vector<float> values = [] {
    std::vector<float> table(UINT16_MAX + 1);
    for (size_t bits = 0; bits < table.size(); ++bits) table[bits] = f16_to_float(static_cast<uint16_t>(bits));
    return table;
  }();
  std::transform(from, from + count, to, [table = values.data()](uint16_t bits) { return Number{table[bits]}; });
}

void widen_f32(const float* from, Number* to, int64_t count) {
  std::transform(from, from + count, to, [](float value) { return Number{value}; });
}

}  // namespace

Array::Array(DType dtype, Shape shape, bool must_be_zeros)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)) {
  const std::shared_ptr<std::byte> memory = allocate_numbers(shape_, must_be_zeros);
  numbers_ = {memory, reinterpret_cast<Number*>(memory.get())};
}

Array::Array(DType dtype, Shape shape) : Array(dtype, std::move(shape), true) {}

Array Array::unfilled(DType dtype, Shape shape) { return {dtype, std::move(shape), false}; }

Array::Array(const Tensor& tensor) : Array(tensor.dtype(), tensor.shape(), false) {
  for_ranges(size_, 2, [&, floats = is_float(dtype_)](int64_t first, int64_t end) {
    const std::byte* bytes = tensor.bytes().data();
    Number* to = numbers_.get() + first;
    if (dtype_ == DType::F16) return widen_f16(reinterpret_cast<const uint16_t*>(bytes) + first, to, end - first);
    if (dtype_ == DType::F32) return widen_f32(reinterpret_cast<const float*>(bytes) + first, to, end - first);
    for (int64_t i = first; i < end; ++i)
      (*this)[i] = floats ? Number{.real = tensor.real_at(i)} : Number{.integer = tensor.at(i).integer};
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
