#pragma once

#include <string>

#include <utility>
#include "graph/value.h"

namespace gradc {

// As `unless`, for a `fails` that broadcasts against `x`. Nothing is summed, so the rows of a batch stay apart.
inline Value unless_row(Value fails, std::string failure, Value x) {
  const Value flags = convert(fails, DType::I32);
  return where(equal(make_node(prim::CheckIndex{1, std::move(failure)}, {flags}, DType::I32, flags.shape()), 0), x, 0);
}

}  // namespace gradc
