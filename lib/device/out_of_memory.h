// The one failure of a device that a session can mend, by giving up its other recordings.
#pragma once

#include "support/error.h"

namespace gradc {

class OutOfDeviceMemory : public Error {
 public:
  explicit OutOfDeviceMemory(const std::string& message) : Error(ExitStatus::SystemFailure, message) {}
};

}  // namespace gradc
