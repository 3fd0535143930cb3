// Adapters in files of params, and what those files record of the frozen weights that they were trained on.
#pragma once

#include <string>
#include <vector>

#include "runtime/session.h"

namespace gradc::finetune {

// Gives the model the adapters that these files hold, if any, so that load_params can then fill them. Other params in
// such a file were trained beside them, and are not frozen. `options` gives the seed and the dimensions.
void add_saved_adapters(Model& model, const std::vector<std::string>& paths, const SessionOptions& options);

// Before an adapted model is trained: records where its frozen weights come from, since they will not be saved.
void record_frozen_weights(Model& model, const SessionOptions& options);

// For checkpoints: reads them all, and records a fingerprint too. Fails if `resumed`, unless empty, has another.
void fingerprint_frozen_weights(Model& model, const SessionOptions& options, const std::string& resumed);

}  // namespace gradc::finetune
