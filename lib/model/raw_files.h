// Any file at all can be read as bare elements. So that a graph from elsewhere cannot show its user's secrets, it may
// read only its own folder that way.
#pragma once

#include <filesystem>

#include "model/model.h"

namespace gradc {

// Whether `file` is in `owner`'s folder or below it, with links followed. A download cache makes both of them links
// into one other folder, so that counts too.
bool lies_beside(const std::filesystem::path& file, const std::filesystem::path& owner);

// Fails if `source` is bare elements from outside the folder of `graph`.
void check_raw_file(const TensorSource& source, const std::filesystem::path& graph);

}  // namespace gradc
