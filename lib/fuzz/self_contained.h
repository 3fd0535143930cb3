// A command's graph, flags and steps as one model, which can be edited and saved alone.
#pragma once

#include <filesystem>
#include <utility>
#include <vector>

#include "runtime/session.h"

namespace gradc {

// The model with no need of files, flags or a seed: their values stand inline. `steps` are on top of `call`, each with
// the folder that its files are relative to, and become the model's own.
Case self_contained(const Case& model, const SessionOptions& session, const Call& call,
                    const std::vector<std::pair<Json, std::filesystem::path>>& steps);

}  // namespace gradc
