// A column of predictions against a list of targets compares every row with every other, and still trains.
#pragma once

#include "train/dataset.h"
#include "train/row_flow.h"

namespace gradc {

// Fails where, on the way to `loss`, rows of [n, 1] and of [n] broadcast each other, and one of the two is an input of
// `set` as it was given.
void check_broadcasts(const RowFlow& flow, NodeId loss, const Dataset& set);

}  // namespace gradc
