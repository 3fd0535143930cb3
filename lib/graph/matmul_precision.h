// How far products may round their operands.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "graph/graph.h"

namespace gradc {

enum class MatmulPrecision : uint8_t {
  F32,   // Not at all.
  F16,   // Operands of f32 are rounded to f16.
  Int8,  // The partner of quantised weights may be quantised too.
};

constexpr std::array<std::string_view, 3> kMatmulPrecisions = {"f32", "f16", "int8"};
inline std::string_view name_of(MatmulPrecision precision) { return kMatmulPrecisions[static_cast<size_t>(precision)]; }

// A partner is quantised in groups of this many neighbours along the depth. Each element is rounded to the nearest
// multiple of its group's step, which is the largest magnitude in it over kQuantisedSteps.
constexpr int64_t kQuantisedGroup = 32;
constexpr int kQuantisedSteps = 127;

// For a contraction over whole groups, of which just one operand is quantised weights: the place of the other among its
// arguments.
std::optional<size_t> partner_of_quantised(const Graph& graph, const Node& node);

}  // namespace gradc
