#include "tensor/dims.h"

#include <vector>

#include "support/error.h"
#include "support/text.h"

namespace gradc {

int64_t size_of_dim(std::string_view name, const Dims& dims) {
  if (const auto entry = dims.find(name); entry != dims.end()) return entry->second;
  std::vector<std::string_view> known;
  for (const auto& dim : dims) known.push_back(dim.first);
  fail("dimension {} has no value{}: give it under \"dims\"{}", in_quotes(name), suggestion(name, known),
       hint(" or with {}", Option::Dim));
}

}  // namespace gradc
