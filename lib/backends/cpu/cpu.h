// The CPU back end: Highway routines over cache-sized tiles, on a persistent pool of threads.
//
// simd/ holds the routines, compiled once for each instruction set. tiles/ turns a kernel's body into calls of them.
// kernels/ cuts each kind of kernel into tiles and tasks. No cut that depends on the number of threads changes the
// order of a sum, so results have the same bits at any thread count.
#pragma once

#include <memory>

#include "device/device.h"

namespace gradc::cpu {

// Uses the widest instruction set that the processor has, or at most the one that `options.limits` names: "avx-vnni",
// "avx2", "sse4" or "portable".
std::unique_ptr<Device> open_device(const DeviceOptions& options);

}  // namespace gradc::cpu
