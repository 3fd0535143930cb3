// Inputs whose shape follows the value that they are given, as an ONNX model's may.
#pragma once

#include <optional>
#include <vector>

#include "model/realize.h"

namespace gradc {

bool has_any_shape(const TensorDecl& declared);

// The shape that `declared` takes on for values of shape `given`, or nothing where its own will do. An axis that does
// not follow the declaration has a dimension of its own, named INPUT.AXIS.
std::optional<std::vector<Extent>> shape_taken_from(const Shape& given, const TensorDecl& declared,
                                                    const DimBinder& binder);

}  // namespace gradc
