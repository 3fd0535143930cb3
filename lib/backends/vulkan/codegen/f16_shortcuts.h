// Cheaper activations for values that end as f16. After a product on the matrix units, the full ones take as long as
// the product does.
#pragma once

#include <map>
#include <string_view>

#include "device/kernel.h"

namespace gradc::vulkan {

// What to compute in place of an instruction. An empty function passes its argument on.
struct Shortcut {
  std::string_view function;
  ValueId argument;
};

std::map<ValueId, Shortcut> find_f16_shortcuts(const Body& body);

}  // namespace gradc::vulkan
