// The functions through which attention's shaders reach the rows of the current `head`. See shaders/attention.glsl.
#pragma once

#include <string>
#include <string_view>

#include "backends/vulkan/codegen/indexer.h"

namespace gradc::vulkan {

class AttentionAccesses {
 public:
  // `as_bits` loads eight elements for the matrix units, and not a quad of floats.
  AttentionAccesses(const AttentionKernel& kernel, ShaderWriter& shader, bool as_bits)
      : kernel_(kernel), shader_(shader), as_bits_(as_bits) {}

  // Each gives nothing for what the kernel lacks. Past the end of a row, elements load as 0.
  std::string write_load(std::string_view role, const Access* access, int64_t rows, int64_t width) const;
  std::string write_store(std::string_view role, const Access* access, int64_t rows, int64_t width) const;
  std::string write_length() const;

 private:
  Indexer indexer_of(int64_t rows, int64_t width, std::string depth, int64_t group = 1) const;

  const AttentionKernel& kernel_;
  ShaderWriter& shader_;
  bool as_bits_;
};

std::string write_scale(const AttentionKernel& kernel, ShaderWriter& shader);

}  // namespace gradc::vulkan
