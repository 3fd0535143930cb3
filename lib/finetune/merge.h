// Folds adapters into the matrices that they adapt.
#pragma once

#include <memory>

#include "runtime/session.h"

namespace gradc::finetune {

// Every param and state of the model as it is without adapters. An adapted matrix is in its declared dtype, and any
// other stays in its blocks.
NamedTensors merged_params(Model adapted, std::shared_ptr<DevicePool> devices, SessionOptions options);

}  // namespace gradc::finetune
