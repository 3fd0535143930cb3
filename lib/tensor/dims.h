// Named dimensions, such as the batch, and their sizes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace gradc {

using Dims = std::map<std::string, int64_t, std::less<>>;

// Fails on a dimension that has no value, and suggests the nearest.
int64_t size_of_dim(std::string_view name, const Dims& dims);

}  // namespace gradc
