// A run's curves as a picture: a panel for each metric, with a line for training and one for validation.
#pragma once

#include <string>
#include <vector>

#include "train/progress.h"

namespace gradc::train {

std::string curves_svg(const std::vector<EpochRecord>& history);  // Of at least one epoch.

}  // namespace gradc::train
