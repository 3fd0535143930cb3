// A graph may have its batch size written into a reshape as a number, as exporters write it. A reshape keeps the order
// of elements, so the shapes around it say which axis of its result holds the batch, and that axis can be set free:
//
//   [32, 16, 7, 7] -> [32, 784]    becomes    [-1, 784]
//
// Where more than one axis could hold it, the reshape is left as it is, and refuses other sizes.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "model/model.h"

namespace gradc::train {

// The shapes of distinct values in a batch of `rows`, with the model as it then is.
using ShapesAt = std::function<std::vector<Shape>(const std::vector<std::string>& names, int64_t rows)>;

// Frees the `needed` reshapes of a model that takes batches of `written` but not of `other`, and returns their names.
// Batches of `written` keep every shape.
std::vector<std::string> free_literal_batch(Model& model, const std::set<std::string>& needed,
                                            const std::string& dimension, int64_t written, int64_t other,
                                            const ShapesAt& shapes_at);

}  // namespace gradc::train
