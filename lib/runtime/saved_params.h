// Params and state from the files that training saves, and the headings of the columns that they were trained on.
#pragma once

#include <string>
#include <vector>

#include "runtime/session.h"
#include "tensor_io/tensor_file.h"

namespace gradc {

inline bool is_learned(const TensorDecl& tensor) { return tensor.role == Role::Param || tensor.role == Role::State; }

// Adds to `options` those that it does not supply yet. A later file wins, and no other member is read. Unless
// `is_partial`, it fails on a param or a running statistic that no file holds.
void load_params(const std::vector<std::string>& paths, const Model& model, bool is_partial, SessionOptions& options);

// From the files that give params in other ways: their own "file", or a supply. Headings that are known stay.
void add_headings_of_params(const Model& model, SessionOptions& options);

NamedSpecs as_supplies(const NamedTensors& tensors);

Metadata headings_metadata(const Headings& headings);
void add_saved_headings(const std::filesystem::path& path, Headings& headings);

}  // namespace gradc
