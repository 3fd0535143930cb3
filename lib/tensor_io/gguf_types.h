// The types of a GGUF file's tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tensor/tensor.h"

namespace gradc {

struct GgufType {
  uint32_t number;
  std::string_view name;
  std::optional<DType> dtype{};  // None for a type that is not supported.
  std::optional<BlockFormat> format{};
};

// Null for a number that ggml does not define.
const GgufType* find_gguf_type(uint32_t number);

[[noreturn]] void refuse_gguf_type(uint32_t number);

}  // namespace gradc
