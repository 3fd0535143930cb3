// A tensor as a graph file or a step writes it: a dtype, a shape and at most one source.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "model/model.h"

namespace gradc {

// An object, which may also have `other_keys`, or a bare list or number. Files are relative to `folder`.
TensorSpec parse_tensor_spec(const Json& json, const std::filesystem::path& folder,
                             const std::vector<std::string_view>& other_keys = {});

// A size that is not negative, or the name of a dimension.
Extent parse_extent(const Json& json);

// A number, true or false, with an integer kept exact.
Scalar parse_scalar(const Json& json);
Json scalar_to_json(Scalar value);
double shortest_digits(float value);  // The shortest decimal that rounds to the same f32.
inline bool is_whole(Scalar value) { return value == Scalar::of_integer(value.integer); }

// How a graph file in `folder` names `path`.
std::string relative_path(const std::filesystem::path& path, const std::filesystem::path& folder);

// The declaration as an object that reads back the same. Files are written relative to `folder`.
Json tensor_to_json(const TensorDecl& tensor, const std::filesystem::path& folder);
Json tensor_to_json(const Tensor& value);  // As a step gives one.

// A tensor that holds `value` inline.
TensorDecl declaration_of(std::string name, Role role, const Tensor& value);

}  // namespace gradc
