// Rounding to ONNX's small types. Each result is in the dtype that holds the type.
#pragma once

#include <string_view>
#include <vector>

#include "graph/value.h"
#include "onnx/file/small_types.h"

namespace gradc::onnx {

std::vector<std::string_view> small_type_names();

// What a type cannot hold becomes the nearest that it can if `saturates`, and otherwise infinity or NaN. `mode` is
// "up", "down" or "nearest", and is only for powers of two. Any other type rounds to the nearest, and halves to even.
Value round_to_small_float(Value x, const SmallType& type, bool saturates, std::string_view mode = "up");

// An integer keeps its low bits. A float rounds to the nearest, and halves away from zero, as in ONNX Runtime. Out of
// range it has no defined result, and gives 0 as in ONNX's tests.
Value cast_to_small_integer(Value x, const SmallType& type);

}  // namespace gradc::onnx
