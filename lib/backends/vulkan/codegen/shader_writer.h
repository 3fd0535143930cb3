// Builds one dispatch: definitions, then a skeleton whose `#pragma gradc NAME` lines are replaced by generated code.
// It notes what the code needs as it is written: buffers, f64, the scalar functions, 64-bit indices.
#pragma once

#include <bit>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/vulkan/codegen/lowering.h"
#include "backends/vulkan/codegen/shader_parameters.h"
#include "support/error.h"

namespace gradc::vulkan {

// Appends a formatted line.
template <class... Args>
void add_line(std::string& code, fmt::format_string<Args...> format, Args&&... args) {
  code += fmt::format(format, std::forward<Args>(args)...);
  code += '\n';
}

// The least power of two that is at least `n`.
inline int64_t power_of_two_above(int64_t n) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n))); }

class ShaderWriter {
 public:
  ShaderWriter(Lowering& lowering, int threads) : lowering_(lowering), threads_(threads) {}

  const Capabilities& device() const { return lowering_.device; }

  // Expressions.
  std::string buffer(BufferId id);
  std::optional<std::string> buffer(std::optional<BufferId> id) {
    return id ? std::optional(buffer(*id)) : std::nullopt;
  }
  // A constant that the shader is given as it runs, while push constants last. `reserved` of them are for buffers.
  std::string literal(DType type, Scalar value, size_t reserved);
  std::string index(int64_t value);
  std::string constant(DType type, Scalar value);
  // Of a compute type, or a vector of `lanes` of them.
  std::string type(DType dtype, int lanes = 1);
  // The functions of memory.glsl.
  std::string loader(DType dtype, int lanes = 1);
  std::string loader(const Access& access, int lanes = 1);  // Or of blocks.glsl.
  std::string storer(DType dtype, int lanes = 1);

  void reach(int64_t magnitude);  // Index must hold this.
  void use_math() { uses_math_ = true; }
  void use_status() { uses_status_ = true; }
  void use_subgroups() { uses_subgroups_ = device().subgroup_size > 1; }
  void use_matrices(DType operands);
  FormatParameters use_format(BlockFormat format, bool reads_wide);

  // The file filled in, as a part of the shader.
  template <class Parameters>
  std::string fragment(const Parameters& parameters, std::string_view file) {
    bind_fields(parameters);
    return filled(file);
  }

  // Adds the dispatch to the lowering. For matrix units, the skeleton's file starts with "matrix_".
  template <class Parameters>
  void dispatch(const Parameters& parameters, int64_t groups, double operations) {
    bind_fields(parameters);
    finish(Parameters::kFile, groups, operations);
  }

 private:
  template <class Parameters>
  void bind_fields(const Parameters& parameters, const std::string& prefix = "") {
    std::string_view names = Parameters::kNames;
    std::apply([&](const auto&... field) { (bind(prefix + take_name(names), field), ...); }, parameters.fields());
  }
  static std::string take_name(std::string_view& names);
  void bind(const std::string& name, const Integer& field) { define(name, std::to_string(field.value)); }
  void bind(const std::string& name, const Size& field) { define(name, fmt::format("Index({})", index(field.value))); }
  void bind(const std::string& name, const Expression& field) { define(name, field.value); }
  void bind(const std::string& name, const IfGiven& field);
  void bind(std::string name, const TypeName& field);
  void bind(const std::string& name, const Code& field) { slots_[name] = field.value; }
  void bind(const std::string& name, const OperandParameters& fields) { bind_fields(fields, name + "_"); }
  template <class Parameters>
  requires requires { Parameters::kNames; }
  void bind(const std::string& /*name*/, const Parameters& fields) { bind_fields(fields); }
  void define(std::string name, std::string_view text);

  void finish(std::string_view skeleton, int64_t groups, double operations);
  std::string filled(std::string_view skeleton) const;

  Lowering& lowering_;
  int threads_;
  std::string definitions_;
  std::string globals_;
  std::map<std::string, std::string, std::less<>> slots_;
  std::vector<Argument> arguments_;
  std::set<BlockFormat> loaded_formats_;
  size_t literals_ = 0;
  bool uses_blocks_ = false;
  bool wide_indices_ = false;
  bool uses_f64_ = false;
  bool uses_math_ = false;
  bool uses_status_ = false;
  bool uses_subgroups_ = false;
  bool uses_matrices_ = false;
};

// Whether memory.glsl moves four elements of `dtype` at once.
bool has_quads(DType dtype);

}  // namespace gradc::vulkan
