#include "harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return gradc::fuzz_tensor_file(data, size, "input.npy");
}
