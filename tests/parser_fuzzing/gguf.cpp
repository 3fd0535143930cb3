// A GGUF file as tensors, and its metadata as it sizes an architecture.
#include "gguf/architecture.h"
#include "harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gradc;
  allow_bad_input([&] {
    const GgufFile file = read_gguf(own_copy_of(data, size), {});
    const auto name = file.metadata.find("general.architecture");
    if (name != file.metadata.end()) gguf::graph_of_architecture(name->second.as_string(), file, "input.gguf").dump();
  });
  return fuzz_tensor_file(data, size, "input.gguf");
}
