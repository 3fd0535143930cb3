// What standardises an input before its graph has been trained.
#pragma once

#include <functional>
#include <string>

#include "runtime/session.h"

namespace gradc {

// Supplies the statistics of the data that the graph itself declares, and tells `note`. It supplies none if a param
// comes from a file, since that was trained with statistics of its own.
void supply_first_statistics(const Model& model, SessionOptions& options,
                             const std::function<void(const std::string&)>& note);

}  // namespace gradc
