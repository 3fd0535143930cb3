#include "backends/vulkan/codegen/shader_writer.h"

#include <algorithm>
#include <cctype>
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

char capital(char letter) { return static_cast<char>(std::toupper(letter)); }

}  // namespace

bool has_quads(DType dtype) {
  using enum DType;
  return dtype == F32 || dtype == F16 || dtype == BF16 || dtype == I32 || dtype == I8 || dtype == U8 || dtype == Bool;
}

std::string ShaderWriter::take_name(std::string_view& names) {
  const std::string_view name = names.substr(0, names.find(", "));
  names.remove_prefix(std::min(name.size() + 2, names.size()));
  return std::string(name);
}

void ShaderWriter::bind(const std::string& name, const IfGiven& field) {
  if (field.value) define(name, *field.value);
}

void ShaderWriter::bind(std::string name, const TypeName& field) {
  name[0] = capital(name[0]);
  add_line(definitions_, "#define {} {}", name, field.value);
}

void ShaderWriter::define(std::string name, std::string_view text) {
  std::ranges::transform(name, name.begin(), capital);
  add_line(definitions_, "#define {} {}", name, text);
}

void ShaderWriter::reach(int64_t magnitude) {
  // The margin is for positions that round up to whole workgroups.
  if (std::abs(magnitude) > INT32_MAX - (1 << 24)) wide_indices_ = true;
}

std::string ShaderWriter::buffer(BufferId id) {
  const auto place = std::ranges::find(arguments_, id, &Argument::buffer) - arguments_.begin();
  if (place == std::ssize(arguments_)) arguments_.push_back({id});
  const std::optional<SliceUpdate>& update = lowering_.update;
  if (!update || id != lowering_.updated) return fmt::format("BUFFER({})", place);
  globals_ =
      fmt::format("uint64_t slice_offset = uint64_t(load_i64({}, 0) * {}l);\n", buffer(update->start), update->stride);
  return fmt::format("(BUFFER({}) + slice_offset)", place);
}

std::string ShaderWriter::literal(DType dtype, Scalar value, size_t reserved) {
  const Interface needed{.arguments = reserved + literals_ + 1};
  if (dtype == DType::Bool || std::cmp_greater(needed.push_constant_bytes(), device().push_constant_bytes)) {
    return is_float(dtype) ? fmt::format("opaque({})", constant(dtype, value)) : constant(dtype, value);
  }
  ++literals_;
  const std::string word = fmt::format("BUFFER({})", arguments_.size());
  uint64_t& bits = arguments_.emplace_back().literal;
  if (dtype == DType::F32) {
    bits = std::bit_cast<uint32_t>(static_cast<float>(value.real));
    return fmt::format("uintBitsToFloat(uint({}))", word);
  }
  bits = dtype == DType::F64 ? std::bit_cast<uint64_t>(value.real) : value.integer;
  const std::string name = type(dtype);
  return fmt::format("{}({})", dtype == DType::F64 ? "uint64BitsToDouble" : name, word);
}

std::string ShaderWriter::index(int64_t value) {
  reach(value);
  return fmt::format("{}{}", value, std::abs(value) > INT32_MAX ? "l" : "");
}

std::string ShaderWriter::constant(DType dtype, Scalar value) {
  const auto bits = std::bit_cast<uint64_t>(value.real);
  if (dtype == DType::F64) {
    uses_f64_ = true;
    return fmt::format("uint64BitsToDouble({:#x}ul /* {} */)", bits, value.real);
  }
  if (dtype == DType::F32) {
    const auto single = static_cast<float>(value.real);
    if (std::isnormal(single) || bits == 0) return fmt::format("{:#.9g}", single);
    return fmt::format("uintBitsToFloat({:#x}u)", std::bit_cast<uint32_t>(single));
  }
  if (dtype == DType::Bool) return value.real != 0 ? "true" : "false";
  if (dtype == DType::I64) return value.integer == INT64_MIN ? "int64_t(1ul << 63)" : fmt::format("{}l", value.integer);
  ensure(dtype == DType::I32, "a constant has a compute type");
  const auto word = static_cast<int32_t>(value.integer);
  return word == INT32_MIN ? "int(1u << 31)" : std::to_string(word);
}

std::string ShaderWriter::type(DType dtype, int lanes) {
  using enum DType;
  switch (dtype) {
    case F64: uses_f64_ = true; return lanes == 1 ? "double" : "dvec4";
    case F32:
    case F16:
    case BF16: return lanes == 1 ? "float" : "vec4";
    case I64:
    case U32: return lanes == 1 ? "int64_t" : "i64vec4";
    case I32:
    case I16:
    case I8:
    case U16:
    case U8: return lanes == 1 ? "int" : "ivec4";
    case Bool: break;
  }
  return lanes == 1 ? "bool" : "bvec4";
}

std::string ShaderWriter::loader(DType dtype, int lanes) {
  uses_f64_ |= dtype == DType::F64;
  return fmt::format("load{}_{}", lanes == 1 ? "" : "4", name_of(dtype));
}

std::string ShaderWriter::loader(const Access& access, int lanes) {
  if (!access.format) return loader(access.dtype, lanes);
  if (const std::optional<DType> plain = traits_of(*access.format).plain) return loader(*plain, lanes);
  uses_blocks_ = true;
  loaded_formats_.insert(*access.format);
  return fmt::format("load{}_{}", lanes == 1 ? "" : "4", name_of(*access.format));
}

FormatParameters ShaderWriter::use_format(BlockFormat format, bool reads_wide) {
  uses_blocks_ = true;
  const auto named = [&](std::string_view what) { return fmt::format("{}_{}", what, name_of(format)); };
  return {named("LAYOUT"), named("fetch"), named("decode"),
          reads_wide ? std::optional<std::string>("1") : std::nullopt};
}

std::string ShaderWriter::storer(DType dtype, int lanes) {
  uses_f64_ |= dtype == DType::F64;
  return fmt::format("store{}_{}", lanes == 1 ? "" : "4", name_of(dtype));
}

void ShaderWriter::use_matrices(DType operands) {
  uses_subgroups_ = uses_matrices_ = true;
  const bool is_bf16 = operands == DType::BF16;
  bind_fields(MatrixParameters{.narrow = is_bf16 ? "bfloat16_t" : "float16_t",
                               .matrix_rows = device().matrix.rows,
                               .matrix_columns = device().matrix.columns,
                               .matrix_depth = device().matrix.depth,
                               .uses_bf16 = is_bf16,
                               .converts_matrices = device().converts_matrices});
}

std::string ShaderWriter::filled(std::string_view skeleton) const {
  constexpr std::string_view kSlot = "#pragma gradc ";
  std::string text = expand_includes(shader_file(skeleton));
  for (size_t at = 0; (at = text.find(kSlot, at)) != std::string::npos;) {
    const size_t end = text.find('\n', at);
    const auto slot = slots_.find(std::string_view(text).substr(at + kSlot.size(), end - at - kSlot.size()));
    ensure(slot != slots_.end(), "each slot of a skeleton is filled");
    const std::string_view before = std::string_view(text).substr(0, at);
    const auto depth = std::ranges::count(before, '{') - std::ranges::count(before, '}');
    text.replace(at, end + 1 - at, indented(slot->second, static_cast<int>(depth)));
  }
  return text;
}

void ShaderWriter::finish(std::string_view skeleton, int64_t groups, double operations) {
  if (uses_f64_ && !device().has_f64)
    fail_system("this device has no f64; use f32{}", hint(", or {} cpu", Option::Device));
  reach(groups);
  const std::optional<std::string> status = buffer(uses_status_ ? std::optional(lowering_.status) : std::nullopt);
  Interface interface = {threads_, arguments_.size()};
  interface.uses_table = lowering_.context.addresses_move ||
                         interface.push_constant_bytes() > static_cast<size_t>(device().push_constant_bytes);
  bind_fields(CommonParameters{.status = status,
                               .index = wide_indices_ ? "int64_t" : "int",
                               .threads = threads_,
                               .subgroup_size = uses_subgroups_ ? device().subgroup_size : 1,
                               .arguments = std::ssize(arguments_),
                               .arguments_in_table = interface.uses_table,
                               .uses_f64 = uses_f64_,
                               .preserves_f32 = device().preserves_special_values,
                               .rounds_to_f16 = device().rounds_to_f16,
                               .fuses_fma = device().fuses_fma,
                               .is_software = device().is_software});

  // A definition may hold a 64-bit literal.
  std::string source = "#version 460\n#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require\n";
  source += definitions_ + "#include \"common.glsl\"\n#include \"memory.glsl\"\n";
  source += globals_;
  if (uses_blocks_) source += "#include \"blocks.glsl\"\n";
  for (const BlockFormat format : loaded_formats_) add_line(source, "DEFINE_LOADS({})", name_of(format));
  if (uses_math_) source += "#include \"math.glsl\"\n";
  if (uses_status_) source += "#include \"status.glsl\"\n";
  const std::string file = fmt::format("{}{}", uses_matrices_ ? "matrix_" : "", skeleton);
  source += '\n' + filled(file);
  lowering_.dispatches.push_back({{std::move(source), interface, uses_subgroups_, uses_matrices_, file},
                                  arguments_,
                                  groups,
                                  operations,
                                  lowering_.phase});
}

}  // namespace gradc::vulkan
