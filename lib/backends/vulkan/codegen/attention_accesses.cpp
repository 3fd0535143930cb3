#include "backends/vulkan/codegen/attention_accesses.h"

#include <cmath>

namespace gradc::vulkan {

Indexer AttentionAccesses::indexer_of(int64_t rows, int64_t width, std::string depth, int64_t group) const {
  const std::string heads = fmt::format("Index({})", shader_.index(kernel_.heads));
  return {shader_,
          {kernel_.batch, rows, kernel_.heads / group, width},
          {{fmt::format("quotient(head, {})", heads), {0, 1}},
           {"row", {1, 2}},
           {fmt::format("quotient(modulo(head, {}), Index({}))", heads, group), {2, 3}},
           {std::move(depth), {3, 4}}}};
}

std::string AttentionAccesses::write_load(std::string_view role, const Access* access, int64_t rows,
                                          int64_t width) const {
  std::string code;
  if (access == nullptr) return code;
  const int lanes = as_bits_ ? 8 : 4;
  const int64_t group = access == &kernel_.k || access == &kernel_.v ? kernel_.group : 1;
  const Indexer whole = indexer_of(rows, width, "depth", group);
  const Indexer single = indexer_of(rows, width, "(depth + i)", group);
  const std::string buffer = shader_.buffer(access->buffer);
  add_line(code, "Run load_{}(Index row, Index depth) {{\nRun run = Run(0);", role);
  if (is_vector(*access, whole.space(), whole.lane_group(), lanes)) {
    add_line(code, "if (depth < {}) run = {}({}, {});", width,
             as_bits_ ? "load8_bits16" : shader_.loader(access->dtype, 4), buffer, whole.index(access->element));
  } else if (as_bits_) {
    add_line(code, "UNROLLED(i, 8) if (depth + i < {}) run[i / 2] |= load_bits16({}, {}) << i % 2 * 16;", width, buffer,
             single.index(access->element));
  } else {
    add_line(code, "UNROLLED(i, 4) if (depth + i < {}) run[i] = {};", width, single.load(*access));
  }
  return code + "return run;\n}\n";
}

std::string AttentionAccesses::write_store(std::string_view role, const Access* access, int64_t rows,
                                           int64_t width) const {
  std::string code;
  if (access == nullptr) return code;
  const Indexer whole = indexer_of(rows, width, "depth");
  add_line(code, "void store{}(Index row, Index depth, vec4 quad) {{", role);
  if (is_narrow(access->dtype))
    add_line(code, "UNROLLED(i, 4) quad[i] = storable_{}(quad[i]);", name_of(access->dtype));
  if (is_vector(*access, whole.space(), whole.lane_group(), 4)) {
    add_line(code, "if (depth < {}) {}\n}}", width, whole.store(*access, "quad", 4));
  } else {
    add_line(code, "UNROLLED(i, 4) if (depth + i < {}) {}\n}}", width,
             indexer_of(rows, width, "(depth + i)").store(*access, "quad[i]"));
  }
  return code;
}

std::string AttentionAccesses::write_length() const {
  if (!kernel_.length) return "";
  const Indexer heads(shader_, {kernel_.batch, kernel_.heads}, {{"head", {0, 2}}});
  return fmt::format("Index length_of() {{ return Index({}); }}\n", heads.load(*kernel_.length));
}

std::string write_scale(const AttentionKernel& kernel, ShaderWriter& shader) {
  return fmt::format("{}({})", std::isnormal(static_cast<float>(kernel.scale)) ? "" : "opaque",
                     shader.constant(DType::F32, Scalar::of_real(kernel.scale)));
}

}  // namespace gradc::vulkan
