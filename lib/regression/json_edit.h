// Changes the values in a JSON file and keeps the rest of its text: comments, layout, digits and line endings.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "support/json.h"

namespace gradc::regression {

// `bytes`, edited as little as possible to read as `wanted`, or nothing if they already do. New members go last in
// their object. The result is UTF-8, with a byte-order mark if `bytes` had one.
std::optional<std::string> edit_json(std::string_view bytes, const Json& wanted);

}  // namespace gradc::regression
