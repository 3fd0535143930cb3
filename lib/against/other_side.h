// What a model is held to: a file of another runtime's values, or another model. Either may give the model its inputs.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "runtime/session.h"

namespace gradc::against {

struct OtherSide {
  std::filesystem::path path;
  std::shared_ptr<const Model> model{};  // Null for a file of values.
  NamedTensors values{};
  std::vector<std::string> unreadable{};
};

OtherSide open_other_side(const std::filesystem::path& path);

// A model that has only inputs: those of `model`, and then those that only the other has. Values may be given for any.
Model inputs_of_both(const Model& model, const OtherSide& other);

// Adds to `supplied` each input of `model` that it lacks and that `offered` has: by name, or else as the only one left
// that could be it. Returns the pairs of an input's name and the name that it was offered under.
std::vector<std::pair<std::string, std::string>> take_inputs(const Model& model, const NamedTensors& offered,
                                                             NamedSpecs& supplied);

}  // namespace gradc::against
