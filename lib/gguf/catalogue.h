// The architectures by name: those in the user's folders, and then those in the program.
#pragma once

#include <string>

#include "support/json.h"

namespace gradc::gguf {

struct Architecture {
  std::string place;  // "architecture 'llama'", with its path if it is the user's.
  Json text;          // Merged with those that it extends.
};

Architecture find_architecture(const std::string& name);

}  // namespace gradc::gguf
