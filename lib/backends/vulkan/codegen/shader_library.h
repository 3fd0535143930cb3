// The files of shaders/, embedded when gradc is built.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace gradc::vulkan {

struct ShaderFile {
  std::string_view name;
  std::string_view text;
};

std::span<const ShaderFile> shader_files();
std::string_view shader_file(std::string_view name);

// `source` with each #include line replaced by that file.
std::string expand_includes(std::string_view source);

}  // namespace gradc::vulkan
