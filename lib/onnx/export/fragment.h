// The primitives of one node, cut out of a probe's graph.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "onnx/export/probe.h"

namespace gradc::onnx::exporting {

constexpr std::string_view kOnlyStoredBlocks = "ONNX cannot decode blocks, so they must be a param or a constant";

// A program that computes `results` from the nearest named values that `is_written`, each of which is a slot of that
// name. A slot with a format holds the floats that its value's bytes decode to. It is ready for write_primitives.
Program cut_out(const Frame& frame, const std::vector<Value>& results,
                const std::function<bool(const std::string&)>& is_written);

}  // namespace gradc::onnx::exporting
