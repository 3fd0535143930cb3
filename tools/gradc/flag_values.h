// A flag's value as JSON, for a checkpoint to remember.
#pragma once

#include "command.h"
#include "support/json.h"

namespace gradc::cli {

Json value_of(const Flag& flag);  // Null for an optional number that has none.
void set_value(const Flag& flag, const Json& value);

}  // namespace gradc::cli
