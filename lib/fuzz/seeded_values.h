// Puts seeded values in the place of a user's data, so that a shrunken graph can be shared.
#pragma once

#include <set>
#include <string>

#include "model/model.h"

namespace gradc::fuzz {

// The tensors that hold data inline, in their declaration or in a step. Constants that are a number or a short list of
// sizes are part of the graph, and do not count.
std::set<std::string> tensors_with_data(const Case& model);

// With seeded values for all of a tensor's data. Of that data they show only the sign, and the size to a power of two.
// `as_data` writes them out, so that they do not depend on a session's seed.
void seed_tensor(Case& model, const std::string& name, bool as_data);

// The same for the elements [first, end) alone.
void seed_elements(Case& model, const std::string& name, int64_t first, int64_t end);

}  // namespace gradc::fuzz
