// Params and state from the files that training saves, and the headings of the columns that they were trained on.
#pragma once

#include <string>
#include <vector>

#include "runtime/session.h"
#include "tensor_io/tensor_file.h"

namespace gradc {

inline bool is_param_or_state(const TensorDecl& tensor) {
  return tensor.role == Role::Param || tensor.role == Role::State;
}
// Whether training saves it.
inline bool is_learned(const TensorDecl& tensor) { return is_param_or_state(tensor) && !tensor.is_frozen; }

// Adds to `options` those that it does not supply yet. A later file wins, and no other member is read. Unless
// `is_partial`, it fails on a param or a running statistic that no file holds. Beneath saved adapters, it asks
// only for the params that were given when they were trained.
void load_params(const std::vector<std::string>& paths, const Model& model, bool is_partial, SessionOptions& options);

// From the files that give params in other ways: their own "file", or a supply. Headings that are known stay.
void add_headings_of_params(const Model& model, SessionOptions& options);

NamedSpecs as_supplies(const NamedTensors& tensors);

Metadata headings_metadata(const Headings& headings);
Metadata saved_metadata(const Model& model, const Headings& headings);  // For a file of what was learned.
void add_saved_headings(const std::filesystem::path& path, Headings& headings);

}  // namespace gradc
