// Matching the shape that values came in to a declared one, whose named dimensions it binds.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/realize.h"

namespace gradc {

enum class Fit : uint8_t {
  Exact,  // Axis for axis, as for nested lists.
  Flat,   // Only the count is known. It can decide one dimension.
  Merge,  // As for a file: axes of size 1 may come and go, and adjacent axes may merge, but not to fit a dimension.
  Rows,   // As Merge, for an input, whose first dimension counts the file's rows.
};

inline Fit fit_of_list(const Shape& nesting) { return nesting.size() > 1 ? Fit::Exact : Fit::Flat; }

// The declared shape with its dimensions' values, which `owner` then fixes in the binder. Where several fit, it takes
// the one that matches axis for axis or else changes the fewest dimensions, and fails on a tie.
Shape fit_shape(const Shape& given, Fit fit, const std::vector<Extent>& declared, DimBinder& binder,
                const std::string& owner);

// Inputs whose shape follows the value that they are given, as an ONNX model's may.
bool has_any_shape(const TensorDecl& declared);

// The shape that `declared` takes on for values of shape `given`, or nothing where its own will do. An axis that does
// not follow the declaration has a dimension of its own, named INPUT.AXIS.
std::optional<std::vector<Extent>> shape_taken_from(const Shape& given, const TensorDecl& declared,
                                                    const DimBinder& binder);

}  // namespace gradc
