// Builds one dispatch: definitions, then a skeleton whose `#pragma gradc NAME` lines are replaced by generated code.
// It notes what the code needs as it is written: buffers, f64, the scalar functions, 64-bit indices.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/vulkan/codegen/lowering.h"
#include "support/error.h"

namespace gradc::vulkan {

// Appends a formatted line.
template <class... Args>
void add_line(std::string& code, fmt::format_string<Args...> format, Args&&... args) {
  code += fmt::format(format, std::forward<Args>(args)...);
  code += '\n';
}

// The least power of two that is at least `n`.
int64_t power_of_two_above(int64_t n);

class ShaderWriter {
 public:
  ShaderWriter(Lowering& lowering, int threads) : lowering_(lowering), threads_(threads) {}

  const Capabilities& device() const { return lowering_.device; }

  void define(std::string_view name, std::string_view text);
  void define(std::string_view name, int64_t value) { define(name, std::to_string(value)); }
  // As an Index, which will be wide enough for it.
  void define_size(std::string_view name, int64_t value);
  void fill(std::string_view slot, std::string code) { slots_.emplace_back(slot, std::move(code)); }

  // Expressions.
  std::string buffer(BufferId id);
  std::string index(int64_t value);
  std::string constant(DType type, Scalar value);
  // Of a compute type, or a vector of `lanes` of them.
  std::string type(DType dtype, int lanes = 1);
  // The functions of memory.glsl.
  std::string loader(DType dtype, int lanes = 1);
  std::string storer(DType dtype, int lanes = 1);

  void reach(int64_t magnitude);  // Index must hold this.
  void use_math() { uses_math_ = true; }
  void use_status() { uses_status_ = true; }
  void use_subgroups() { uses_subgroups_ = device().subgroup_size > 1; }
  void use_matrices(DType operands);

  // Adds the dispatch to the lowering.
  void dispatch(std::string_view skeleton, int64_t groups, double operations);

 private:
  std::string filled(std::string_view skeleton) const;

  Lowering& lowering_;
  int threads_;
  std::string definitions_;
  std::vector<std::pair<std::string_view, std::string>> slots_;
  std::vector<BufferId> arguments_;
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
