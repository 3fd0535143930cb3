// A device that its driver offers, but that gradc cannot use.
#pragma once

#include <string>

namespace gradc {

struct UnusableDevice {
  std::string id;
  std::string name;
  std::string lack;  // "64-bit integers"
};

}  // namespace gradc
