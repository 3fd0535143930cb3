// Tensors as the bytes of one message, between processes of the same build.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensor/tensor.h"

namespace gradc::mpi {

std::string pack(const std::vector<Tensor>& tensors);
std::vector<Tensor> unpack(std::string_view packed);

Tensor as_tensor(std::string_view text);  // Of u8.
std::string_view text_of(const Tensor& bytes);

}  // namespace gradc::mpi
