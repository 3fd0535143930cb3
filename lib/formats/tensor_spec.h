// A tensor as a graph file or a step writes it: a dtype, a shape and at most one source.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "graph/model.h"

namespace gradc {

// As parse_tensor_spec, where an object may also have `other_keys`.
TensorSpec parse_tensor_spec(const Json& json, const std::filesystem::path& folder,
                             const std::vector<std::string_view>& other_keys);

// A size that is not negative, or the name of a dimension.
Extent parse_extent(const Json& json);

// A number, true or false, with an integer kept exact.
Scalar parse_scalar(const Json& json);
Json scalar_to_json(Scalar value);

// The declaration as an object that reads back the same. Files are written relative to `folder`.
Json tensor_to_json(const TensorDecl& tensor, const std::filesystem::path& folder);

}  // namespace gradc
