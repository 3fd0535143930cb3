// The compiler's driver: from a program of primitives to a plan for one target.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "device/plan.h"
#include "device/target.h"
#include "graph/matmul_precision.h"

namespace gradc::compiler {

constexpr double kMebibyte = 1 << 20;

struct CompileOptions {
  bool fuse = true;
  bool reuse = true;  // Whether a dead value's memory is handed on.
  MatmulPrecision matmul_precision = MatmulPrecision::F32;
  bool poison = false;              // Whether values get guard bytes, and dead memory NaN.
  std::optional<int64_t> memory{};  // The most bytes that the arena may take, guards aside.
  bool operator==(const CompileOptions&) const = default;
};

// Runs a program that reads no slot, and returns its outputs.
using Evaluator = std::function<std::vector<Tensor>(Program)>;

// With an empty evaluator, constants are not folded.
Plan compile(Program program, const Target& target, const CompileOptions& options, const Evaluator& evaluator);

}  // namespace gradc::compiler
