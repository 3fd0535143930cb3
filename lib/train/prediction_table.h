// Outputs as a table for people: a line for each row, with the names of categories where the graph knows them.
#pragma once

#include <string>

#include "model/model.h"

namespace gradc::train {

// The first axis of each output is the rows.
std::string format_predictions(const Model& model, const NamedTensors& outputs);

}  // namespace gradc::train
