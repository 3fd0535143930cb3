// Finds the arithmetic that quantises to bytes and back in a body, so that one loop can run each stretch of it. As ops
// of a chain, it would take longer than a shallow product does. No result changes.
#pragma once

#include <vector>

#include "backends/cpu/simd/routines.h"
#include "device/kernel.h"

namespace gradc::cpu {

struct QuantisingBody {
  Body body;
  // For each instruction, null or the loop of ByteLoops that gives its value. The instruction then only lists the
  // loop's arguments, after the bytes if it is a Load. An I32 is the value of one store, which the loop writes.
  std::vector<Loop> loops;
};

QuantisingBody fuse_quantising(const Body& body, const ByteLoops& loops);

}  // namespace gradc::cpu
