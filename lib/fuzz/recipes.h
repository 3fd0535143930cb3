// For each op, a way to apply it to a value with random further arguments and attributes. They feed `gradc fuzz` and
// the tests of every op, so a new op needs a row here.
#pragma once

#include <string>
#include <vector>

#include "fuzz/graph_maker.h"

namespace gradc::fuzz {

struct Recipe {
  std::string op;
  int64_t lowest_rank;  // Of the value that it is applied to.
  int64_t highest_rank;
  // May throw GraphMaker::Refused.
  Made (*apply)(GraphMaker& maker, const std::string& op, const Made& x);
};

const std::vector<Recipe>& recipes();

// Parts of the above.
std::vector<Recipe> numerical_recipes();
std::vector<Recipe> control_recipes();
std::vector<Recipe> decoder_recipes();

}  // namespace gradc::fuzz
