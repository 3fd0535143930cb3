// The operands of attention, a head at a time.
#pragma once

#include <algorithm>

#include "backends/cpu/machine.h"

namespace gradc::cpu {

// Rows of contiguous elements.
struct Matrix {
  std::byte* data;
  int64_t pitch;  // In elements.
  DType dtype = DType::F32;

  Matrix from_row(int64_t row) const { return {data + row * pitch * size_of(dtype), pitch, dtype}; }
  float* floats(int64_t row = 0) const { return as<float>(data) + row * pitch; }
};

// A tensor over [batch, position, head, depth].
class Heads {
 public:
  Heads(const Access& access, const Binding& binding) : access_(access), buffer_(binding.address(access.buffer)) {}

  Matrix at(int64_t batch, int64_t head) const {
    const Affine& element = access_.element;
    const int64_t first = element.offset + batch * element.strides[0] + head * element.strides[2];
    return {buffer_ + first * size_of(access_.dtype), element.strides[1], access_.dtype};
  }

 private:
  Access access_;
  Address<> buffer_;
};

// The keys that the queries of one head see.
struct Sight {
  int64_t length;
  int64_t diagonal;  // Query i sees key j only if j - i <= diagonal,
  int64_t window;    // and, unless this is 0, only if j - i > diagonal - window.

  int64_t end_for(int64_t query) const { return std::min(length, query + diagonal + 1); }
  int64_t first_for(int64_t query) const {
    return window == 0 ? 0 : std::clamp<int64_t>(query + diagonal + 1 - window, 0, length);
  }
};

class Sights {
 public:
  Sights(const AttentionKernel& kernel, const Binding& binding)
      : kernel_(kernel),
        lengths_(kernel.length ? binding.address<int32_t>(kernel.length->buffer) : Address<int32_t>()) {}

  Sight at(int64_t batch, int64_t head) const {
    if (!kernel_.length) return {kernel_.keys, kernel_.causal ? 0 : kernel_.keys, 0};
    const Affine& element = kernel_.length->element;
    const int64_t length = std::clamp<int64_t>(
        lengths_[element.offset + batch * element.strides[0] + head * element.strides[1]], 0, kernel_.keys);
    return {length, kernel_.causal ? std::max<int64_t>(length - kernel_.queries, 0) : length, kernel_.window};
  }

  // The most keys that the queries of any head see between them.
  int64_t widest() const {
    int64_t keys = kernel_.length ? 0 : kernel_.keys;
    for (int64_t head = 0; kernel_.length && head < kernel_.batch * kernel_.heads; ++head) {
      const Sight sight = at(head / kernel_.heads, head % kernel_.heads);
      keys = std::max(keys, sight.length - sight.first_for(0));
    }
    return keys;
  }

 private:
  const AttentionKernel& kernel_;
  Address<int32_t> lengths_;
};

}  // namespace gradc::cpu
