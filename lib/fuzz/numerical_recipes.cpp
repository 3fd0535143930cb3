#include "fuzz/recipes.h"

namespace gradc::fuzz {

std::vector<Recipe> numerical_recipes() { return {}; }

}  // namespace gradc::fuzz
