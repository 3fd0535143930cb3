#include "tensor_io/gguf_types.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr auto kGgufTypes = std::to_array<GgufType>({
    {0, "F32", DType::F32},
    {1, "F16", DType::F16, BlockFormat::F16},
    {30, "BF16", DType::BF16, BlockFormat::BF16},
    {8, "Q8_0", DType::F32, BlockFormat::Q8_0},
    {2, "Q4_0", DType::F32, BlockFormat::Q4_0},
    {3, "Q4_1", DType::F32, BlockFormat::Q4_1},
    {6, "Q5_0", DType::F32, BlockFormat::Q5_0},
    {7, "Q5_1", DType::F32, BlockFormat::Q5_1},
    {10, "Q2_K", DType::F32, BlockFormat::Q2_K},
    {11, "Q3_K", DType::F32, BlockFormat::Q3_K},
    {12, "Q4_K", DType::F32, BlockFormat::Q4_K},
    {13, "Q5_K", DType::F32, BlockFormat::Q5_K},
    {14, "Q6_K", DType::F32, BlockFormat::Q6_K},
    {20, "IQ4_NL", DType::F32, BlockFormat::IQ4_NL},
    {23, "IQ4_XS", DType::F32, BlockFormat::IQ4_XS},
    {39, "MXFP4", DType::F32, BlockFormat::MXFP4},
    {28, "F64", DType::F64},
    {24, "I8", DType::I8},
    {25, "I16", DType::I16},
    {26, "I32", DType::I32},
    {27, "I64", DType::I64},
    {4, "Q4_2"},
    {5, "Q4_3"},
    {9, "Q8_1"},
    {15, "Q8_K"},
    {16, "IQ2_XXS"},
    {17, "IQ2_XS"},
    {18, "IQ3_XXS"},
    {19, "IQ1_S"},
    {21, "IQ3_S"},
    {22, "IQ2_S"},
    {29, "IQ1_M"},
    {31, "Q4_0_4_4"},
    {32, "Q4_0_4_8"},
    {33, "Q4_0_8_8"},
    {34, "TQ1_0"},
    {35, "TQ2_0"},
    {36, "IQ4_NL_4_4"},
    {37, "IQ4_NL_4_8"},
    {38, "IQ4_NL_8_8"},
    {40, "NVFP4"},
    {41, "Q1_0"},
    {42, "Q2_0"},
    {43, "F8_E4M3"},
});

}  // namespace

const GgufType* find_gguf_type(uint32_t number) {
  const auto* found = std::ranges::find(kGgufTypes, number, &GgufType::number);
  return found == kGgufTypes.end() ? nullptr : found;
}

void refuse_gguf_type(uint32_t number) {
  std::vector<std::string> supported;
  for (const GgufType& type : kGgufTypes) {
    if (type.dtype) supported.emplace_back(type.name);
  }
  const GgufType* type = find_gguf_type(number);
  fail("its type {} is not supported; the types are {}",
       type != nullptr ? std::string(type->name) : fmt::format("number {}", number), join(supported, ", "));
}

}  // namespace gradc
