#include "mpi/packing.h"

#include <algorithm>
#include <span>

#include "support/error.h"

namespace gradc::mpi {

std::string pack(const std::vector<Tensor>& tensors) {
  std::string packed;
  for (const Tensor& tensor : tensors) {
    std::vector<int64_t> header = {static_cast<int64_t>(tensor.dtype()), std::ssize(tensor.shape())};
    header.insert(header.end(), tensor.shape().begin(), tensor.shape().end());
    packed += text_of(Tensor::of_integers(DType::I64, {std::ssize(header)}, header));
    packed += text_of(tensor);
  }
  return packed;
}

std::vector<Tensor> unpack(std::string_view packed) {
  const auto take = [&](DType dtype, Shape shape) {
    Tensor tensor(dtype, std::move(shape));
    ensure(tensor.byte_size() <= std::ssize(packed), "a message is whole");
    std::ranges::copy(std::as_bytes(std::span(packed)).first(tensor.byte_size()), tensor.mutable_bytes().begin());
    packed.remove_prefix(tensor.byte_size());
    return tensor;
  };
  std::vector<Tensor> tensors;
  while (!packed.empty()) {
    const std::vector<int64_t> header = take(DType::I64, {2}).integers();
    tensors.push_back(take(static_cast<DType>(header[0]), take(DType::I64, {header[1]}).integers()));
  }
  return tensors;
}

Tensor as_tensor(std::string_view text) {
  Tensor bytes(DType::U8, {std::ssize(text)});
  std::ranges::copy(std::as_bytes(std::span(text)), bytes.mutable_bytes().begin());
  return bytes;
}

std::string_view text_of(const Tensor& bytes) {
  return {reinterpret_cast<const char*>(bytes.bytes().data()), bytes.bytes().size()};
}

}  // namespace gradc::mpi
