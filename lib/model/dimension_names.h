// The names that a caller may give a size.
#pragma once

#include <set>
#include <string>

#include "model/model.h"

namespace gradc {

// Every word that the graph may be using as a dimension.
std::set<std::string> dimension_names(const Model& model);

}  // namespace gradc
