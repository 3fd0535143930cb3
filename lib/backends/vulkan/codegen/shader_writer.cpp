#include "backends/vulkan/codegen/shader_writer.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/vulkan/codegen/shader_library.h"

namespace gradc::vulkan {
namespace {

// Indents generated code by its braces.
std::string indented(std::string_view code, int depth) {
  std::string text;
  while (!code.empty()) {
    const std::string_view line = code.substr(0, code.find('\n'));
    code.remove_prefix(std::min(line.size() + 1, code.size()));
    if (line.starts_with('}')) --depth;
    if (!line.starts_with('#')) text.append(static_cast<size_t>(2 * depth), ' ');
    text.append(line) += '\n';
    if (line.ends_with('{')) ++depth;
  }
  return text;
}

}  // namespace

int64_t power_of_two_above(int64_t n) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n))); }

bool has_quads(DType dtype) {
  using enum DType;
  return dtype == F32 || dtype == F16 || dtype == BF16 || dtype == I32 || dtype == U8 || dtype == Bool;
}

void ShaderWriter::define(std::string_view name, std::string_view text) {
  add_line(definitions_, "#define {} {}", name, text);
}

void ShaderWriter::define_size(std::string_view name, int64_t value) {
  define(name, fmt::format("Index({})", index(value)));
}

void ShaderWriter::reach(int64_t magnitude) {
  // The margin is for positions that round up to whole workgroups.
  if (std::abs(magnitude) > INT32_MAX - (1 << 24)) wide_indices_ = true;
}

std::string ShaderWriter::buffer(BufferId id) {
  const auto place = std::find(arguments_.begin(), arguments_.end(), id) - arguments_.begin();
  if (place == std::ssize(arguments_)) arguments_.push_back(id);
  return fmt::format("BUFFER({})", place);
}

std::string ShaderWriter::index(int64_t value) {
  reach(value);
  return fmt::format("{}{}", value, std::abs(value) > INT32_MAX ? "l" : "");
}

std::string ShaderWriter::constant(DType dtype, Scalar value) {
  const auto single = static_cast<float>(value.real);
  const bool is_zero = std::bit_cast<uint64_t>(value.real) == 0;
  switch (dtype) {
    case DType::F64:
      uses_f64_ = true;
      return fmt::format("uint64BitsToDouble({:#x}ul /* {} */)", std::bit_cast<uint64_t>(value.real), value.real);
    case DType::F32:
      if (std::isnormal(single) || is_zero) return fmt::format("{:#.9g}", single);
      return fmt::format("uintBitsToFloat({:#x}u)", std::bit_cast<uint32_t>(single));
    case DType::I64: return value.integer == INT64_MIN ? "int64_t(1ul << 63)" : fmt::format("{}l", value.integer);
    case DType::Bool: return value.real != 0 ? "true" : "false";
    default: {
      const auto word = static_cast<int32_t>(value.integer);
      return word == INT32_MIN ? "int(1u << 31)" : std::to_string(word);
    }
  }
}

std::string ShaderWriter::type(DType dtype, int lanes) {
  switch (compute_type(dtype)) {
    case DType::F64: uses_f64_ = true; return lanes == 1 ? "double" : "dvec4";
    case DType::F32: return lanes == 1 ? "float" : "vec4";
    case DType::I64: return lanes == 1 ? "int64_t" : "i64vec4";
    case DType::I32: return lanes == 1 ? "int" : "ivec4";
    default: return lanes == 1 ? "bool" : "bvec4";
  }
}

std::string ShaderWriter::loader(DType dtype, int lanes) {
  uses_f64_ |= dtype == DType::F64;
  return fmt::format("load{}_{}", lanes == 1 ? "" : "4", name_of(dtype));
}

std::string ShaderWriter::storer(DType dtype, int lanes) {
  uses_f64_ |= dtype == DType::F64;
  return fmt::format("store{}_{}", lanes == 1 ? "" : "4", name_of(dtype));
}

void ShaderWriter::use_matrices(DType operands) {
  uses_subgroups_ = uses_matrices_ = true;
  define("Narrow", operands == DType::BF16 ? "bfloat16_t" : "float16_t");
  define("USES_BF16", operands == DType::BF16);
  define("CONVERTS_MATRICES", device().converts_matrices);
}

std::string ShaderWriter::filled(std::string_view skeleton) const {
  constexpr std::string_view kSlot = "#pragma gradc ";
  std::string text = expand_includes(shader_file(skeleton));
  for (size_t at = 0; (at = text.find(kSlot, at)) != std::string::npos;) {
    const size_t end = text.find('\n', at);
    const std::string_view name = std::string_view(text).substr(at + kSlot.size(), end - at - kSlot.size());
    const auto slot = std::find_if(slots_.begin(), slots_.end(), [&](const auto& each) { return each.first == name; });
    ensure(slot != slots_.end(), "each slot of a skeleton is filled");
    const std::string_view before = std::string_view(text).substr(0, at);
    const auto depth = std::count(before.begin(), before.end(), '{') - std::count(before.begin(), before.end(), '}');
    text.replace(at, end + 1 - at, indented(slot->second, static_cast<int>(depth)));
  }
  return text;
}

void ShaderWriter::dispatch(std::string_view skeleton, int64_t groups, double operations) {
  if (uses_f64_ && !device().has_f64) fail_system("this device has no f64; use f32, or --device cpu");
  if (uses_status_) define("STATUS", buffer(kStatusBuffer));
  reach(groups);
  define("Index", wide_indices_ ? "int64_t" : "int");
  define("THREADS", threads_);
  define("SUBGROUP_SIZE", uses_subgroups_ ? device().subgroup_size : 1);
  define("ARGUMENTS", std::ssize(arguments_));
  define("ARGUMENTS_IN_TABLE", needs_table(arguments_.size(), device().push_constant_bytes));
  define("USES_F64", uses_f64_);
  define("PRESERVES_F32", device().preserves_special_values);
  define("IS_SOFTWARE", device().is_software);

  // A definition may hold a 64-bit literal.
  std::string source = "#version 460\n#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require\n";
  source += definitions_ + "#include \"common.glsl\"\n#include \"memory.glsl\"\n";
  if (uses_math_) source += "#include \"math.glsl\"\n";
  if (uses_status_) source += "#include \"status.glsl\"\n";
  source += '\n' + filled(skeleton);
  lowering_.dispatches.push_back(
      {{std::move(source), uses_subgroups_, uses_matrices_}, arguments_, groups, operations, lowering_.phase});
}

}  // namespace gradc::vulkan
