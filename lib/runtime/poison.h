// Makes misuse of memory visible. Any of the arena that holds no live value is filled with 0xff bytes, which are NaN in
// every float dtype, so that a read of a dead or unwritten element shows in the results. The bytes around each value
// are filled too, and a write to them fails the call. Values outside the arena have such bytes only on a device
// `with_guards`.
#pragma once

#include <memory>

#include "device/device.h"
#include "runtime/executable.h"

namespace gradc {

// For a plan compiled with CompileOptions::poison. `inner` may be empty. The arguments must outlive the result.
Observer with_poison(Device& device, const Executable& executable, const Observer& inner);

// A device whose every allocation has spare bytes on each side, so that `--poison` can guard inputs, params, state and
// constants as it does the values in the arena.
std::shared_ptr<Device> with_guards(std::shared_ptr<Device> device);

}  // namespace gradc
