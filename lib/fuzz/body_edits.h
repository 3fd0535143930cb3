// Ways to make the loops and branches of a model smaller.
#pragma once

#include <string>

#include "model/model.h"

namespace gradc::fuzz {

// The node of the model itself that is `name`, or that holds it in a body. Else `name`.
std::string outermost_node(const Model& model, const std::string& name);

// In the body that has the node `name`, its users take its argument at `position` instead. What is then unused goes.
void bypass_in_body(Model& model, const std::string& name, size_t position);

// Halves the "steps" or the "max_steps" of the loop `name`, wherever it is.
void halve_passes(Model& model, const std::string& name);

int64_t stated_passes(const NodeDecl& node);  // Those same attributes, or 0.

}  // namespace gradc::fuzz
