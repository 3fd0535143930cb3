// Every op that a model may name: the native ones, and those that an importer adds.
#pragma once

#include <string_view>

#include "ops/op.h"

namespace gradc {

// Fails on an unknown name, and suggests the nearest.
const Op& find_op(std::string_view name);

}  // namespace gradc
