// Token ids, as a command line or a file gives them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensor/tensor.h"

namespace gradc::cli {

// Between commas or blanks, and perhaps in the brackets of a JSON list.
std::vector<int64_t> parse_token_ids(const std::string& flag, std::string_view text);

// From such text, or from a tensor file, where `member` picks among several tensors.
Tensor read_token_ids(const std::string& flag, const std::string& path, const std::string& member);

}  // namespace gradc::cli
