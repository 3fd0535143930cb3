#include "backends/vulkan/codegen/shader_library.h"

#include "support/error.h"

namespace gradc::vulkan {
namespace {

constexpr ShaderFile kFiles[] = {
#include "shader_files.inc"
};

}  // namespace

std::span<const ShaderFile> shader_files() { return kFiles; }

std::string_view shader_file(std::string_view name) {
  for (const ShaderFile& file : kFiles) {
    if (file.name == name) return file.text;
  }
  fail_system("internal error: there is no shader file {}", name);
}

std::string expand_includes(std::string_view source) {
  constexpr std::string_view kDirective = "#include \"";
  std::string expanded;
  for (size_t at = 0; (at = source.find(kDirective)) != std::string_view::npos;) {
    const size_t name = at + kDirective.size();
    const size_t end = source.find('"', name);
    expanded += source.substr(0, at);
    expanded += expand_includes(shader_file(source.substr(name, end - name)));
    source.remove_prefix(end + 1);
  }
  return expanded += source;
}

}  // namespace gradc::vulkan
