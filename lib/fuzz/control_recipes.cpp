#include "fuzz/recipes.h"

namespace gradc::fuzz {

std::vector<Recipe> control_recipes() { return {}; }

}  // namespace gradc::fuzz
