// The flags that give a model new adapters.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "flag.h"
#include "model/model.h"
#include "optim/update.h"

namespace gradc::cli {

struct LoraFlags {
  std::optional<int64_t> rank;
  std::optional<double> alpha;
  std::vector<std::string> patterns;

  std::vector<Flag> flags();
  // Adds the adapters, unless the model has the same from a file. With any, `update` trains them and its `train_only`.
  void adapt(Model& model, optim::Update& update) const;
};

void note_adapters(const Model& model);  // Says what will be trained, if there are any.

}  // namespace gradc::cli
