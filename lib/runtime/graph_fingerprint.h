// What a checkpoint knows of its graph.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "model/model.h"

namespace gradc {

// Of `roots` and what they are computed from, for that version of the checkpoint's format. It holds only names that the
// graph format fixes.
std::string graph_fingerprint(const Model& model, const std::vector<std::string>& roots, int64_t version);

// Of the loss and the state: one for each version, from 1.
using GraphFingerprints = std::array<std::string, 2>;
GraphFingerprints graph_fingerprints(const Model& model);

}  // namespace gradc
