#include "backends/vulkan/spirv.h"

#include <dlfcn.h>
#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>

#include <memory>
#include <spirv_cross/spirv_cross.hpp>
#include <utility>

#include "backends/vulkan/codegen/shader_library.h"
#include "support/error.h"

#ifdef __SANITIZE_THREAD__
// glslang is not instrumented, so the guards of its preprocessor's static strings go unseen.
extern "C" const char* __tsan_default_suppressions() { return "race:DoPreprocessing\n"; }
#endif

namespace gradc::vulkan {
namespace {

// clang-format off
#define GRADC_GLSLANG_FUNCTIONS(X) \
  X(default_resource) X(initialize_process) X(shader_create) X(shader_delete) X(shader_preprocess) X(shader_parse) \
  X(shader_get_info_log) X(program_create) X(program_delete) X(program_add_shader) X(program_link) \
  X(program_get_info_log) X(program_SPIRV_generate) X(program_SPIRV_get_size) X(program_SPIRV_get)
// clang-format on

struct Glslang {
#define GRADC_DECLARE(name) decltype(&glslang_##name) name = nullptr;
  GRADC_GLSLANG_FUNCTIONS(GRADC_DECLARE)
};

#ifdef GRADC_GLSLANG_FOLDER
// A shared glslang takes longer to load than a small graph takes to run, so it waits for the first shader that is not
// in the cache. An installed gradc has its own copy.
void* open_library(std::string_view name) {
  for (const std::string_view folder : {"$ORIGIN/../lib/gradc/", GRADC_GLSLANG_FOLDER "/", ""}) {
    const std::string path = fmt::format("{}lib{}.so.{}", folder, name, GRADC_GLSLANG_MAJOR);
    if (void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
  }
  fail_system("cannot load the shader compiler, which gradc was built to find in {}: {}", GRADC_GLSLANG_FOLDER,
              dlerror());
}

void* find_function(const char* name) {
  static void* const libraries[] = {open_library("glslang"), open_library("glslang-default-resource-limits")};
  for (void* library : libraries) {
    if (void* function = dlsym(library, name)) return function;
  }
  fail_system("the shader compiler in {} has no function {}", GRADC_GLSLANG_FOLDER, name);
}
#define GRADC_BIND(name) bound.name = reinterpret_cast<decltype(bound.name)>(find_function("glslang_" #name));
#else
#define GRADC_BIND(name) bound.name = glslang_##name;
#endif

const Glslang& glslang() {
  static const Glslang functions = [] {
    Glslang bound;
    GRADC_GLSLANG_FUNCTIONS(GRADC_BIND)
    bound.initialize_process();
    return bound;
  }();
  return functions;
}

// Only matrix units get SPIR-V 1.6, whose workgroup size Debian's SPIRV-Cross cannot read.
Module to_spirv(const std::string& source, bool uses_matrices) {
  const Glslang& compiler = glslang();
  glslang_input_t input{};
  input.language = GLSLANG_SOURCE_GLSL;
  input.stage = GLSLANG_STAGE_COMPUTE;
  input.client = GLSLANG_CLIENT_VULKAN;
  input.client_version = uses_matrices ? GLSLANG_TARGET_VULKAN_1_3 : GLSLANG_TARGET_VULKAN_1_2;
  input.target_language = GLSLANG_TARGET_SPV;
  input.target_language_version = uses_matrices ? GLSLANG_TARGET_SPV_1_6 : GLSLANG_TARGET_SPV_1_5;
  input.code = source.c_str();
  input.default_version = 460;
  input.default_profile = GLSLANG_NO_PROFILE;
  input.messages = static_cast<glslang_messages_t>(GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT);
  input.resource = compiler.default_resource();

  const std::unique_ptr<glslang_shader_t, decltype(compiler.shader_delete)> shader(compiler.shader_create(&input),
                                                                                   compiler.shader_delete);
  if (!compiler.shader_preprocess(shader.get(), &input) || !compiler.shader_parse(shader.get(), &input)) {
    fail_system("internal error: a shader does not compile:\n{}", compiler.shader_get_info_log(shader.get()));
  }
  const std::unique_ptr<glslang_program_t, decltype(compiler.program_delete)> program(compiler.program_create(),
                                                                                      compiler.program_delete);
  compiler.program_add_shader(program.get(), shader.get());
  if (!compiler.program_link(program.get(), input.messages)) {
    fail_system("internal error: a shader does not link:\n{}", compiler.program_get_info_log(program.get()));
  }
  compiler.program_SPIRV_generate(program.get(), input.stage);
  Module words(compiler.program_SPIRV_get_size(program.get()));
  compiler.program_SPIRV_get(program.get(), words.data());
  return words;
}

// The host binds nothing and pushes 64-bit words, so any other layout would read addresses from the wrong place.
void check_interface(const Module& module, const Interface& interface) {
  try {
    const spirv_cross::Compiler reflection(module);
    const auto threads = [&](uint32_t axis) {
      return reflection.get_execution_mode_argument(spv::ExecutionModeLocalSize, axis);
    };
    ensure(std::cmp_equal(threads(0), interface.threads) && threads(1) * threads(2) == 1,
           "a shader has the generator's workgroup size");
    const spirv_cross::ShaderResources resources = reflection.get_shader_resources();
    ensure(resources.push_constant_buffers.size() == 1 && resources.storage_buffers.empty() &&
               resources.uniform_buffers.empty(),
           "a shader takes push constants and no descriptors");
    const spirv_cross::SPIRType& block = reflection.get_type(resources.push_constant_buffers[0].base_type_id);
    ensure(block.member_types.size() == 2 && reflection.type_struct_member_offset(block, 1) == sizeof(uint64_t) &&
               reflection.get_type(block.member_types[1]).pointer == interface.uses_table &&
               reflection.get_declared_struct_size(block) == interface.push_constant_bytes(),
           "a shader's push constants have the generator's layout");
  } catch (const spirv_cross::CompilerError& error) {
    fail_system("internal error: a shader cannot be reflected: {}", error.what());
  }
}

}  // namespace

Module compile_shader(const Shader& shader) {
  Module module = to_spirv(expand_includes(shader.source), shader.uses_matrices);
  if (!shader.uses_matrices) check_interface(module, shader.interface);
  return module;
}

void preserve_special_f64(Module& module) {
  constexpr ptrdiff_t kHeaderWords = 5;
  bool uses_f64 = false;  // Capabilities come before execution modes.
  for (auto at = module.begin() + kHeaderWords; at != module.end(); at += *at >> spv::WordCountShift) {
    const uint32_t op = *at & spv::OpCodeMask;
    uses_f64 |= op == spv::OpCapability && at[1] == spv::CapabilityFloat64;
    if (uses_f64 && op == spv::OpExecutionMode && at[2] == spv::ExecutionModeSignedZeroInfNanPreserve) {
      module.insert(at, {at[0], at[1], at[2], 64});
      return;
    }
  }
}

}  // namespace gradc::vulkan
