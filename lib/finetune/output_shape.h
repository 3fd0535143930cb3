// The shape of a model's value in terms of the dimensions of its inputs, before any data has bound them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/session.h"

namespace gradc::finetune {

struct OutputShape {
  DType dtype;
  // Nothing for an axis that changes with the inputs, but is none of their dimensions.
  std::vector<std::optional<Extent>> axes;
};

// It builds the model at several sizes, and runs nothing that no shape depends on.
OutputShape output_shape(const Model& model, const std::string& output, SessionOptions options);

}  // namespace gradc::finetune
