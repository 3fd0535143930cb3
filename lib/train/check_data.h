// Finds bad data before a run starts, rather than hours into it.
#pragma once

#include "graph/graph.h"
#include "train/dataset.h"

namespace gradc {

// Fails, naming the row, on a value that its input cannot hold, and on a label or an index that is out of range
// for a node that takes the input whole. `program` has the model's primitives, which know the ranges. An index that the
// graph computes is left to the device's own check.
void check_data(const Dataset& set, const Model& model, const Program& program, const Dims& dims);

}  // namespace gradc
