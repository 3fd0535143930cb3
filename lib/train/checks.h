// Mistakes that would let a run finish with a wrong model.
#pragma once

#include "graph/graph.h"
#include "rows/row_flow.h"
#include "train/dataset.h"

namespace gradc::train {

// Fails, naming the row, on a value that its input cannot hold, and on a label or an index that is out of range
// for a node that takes the input whole. `program` has the model's primitives, which know the ranges. An index that the
// graph computes is left to the device's own check.
void check_data(const Dataset& set, const Model& model, const Program& program, const Dims& dims);

// Fails where, on the way to `loss`, rows of [n, 1] and of [n] broadcast each other, and one of the two is an input of
// `set` as it was given.
void check_broadcasts(const rows::RowFlow& flow, NodeId loss, const Dataset& set);

}  // namespace gradc::train
