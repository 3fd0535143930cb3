#include "runtime/run_once.h"

#include "runtime/executable.h"

namespace gradc {

std::vector<Tensor> run_once(const std::shared_ptr<Device>& device, Plan plan, const std::vector<Tensor>& slots) {
  std::vector<std::unique_ptr<Storage>> owned;
  std::vector<Storage*> storage;
  for (const Tensor& value : slots) {
    storage.push_back(owned.emplace_back(device->allocate(value.byte_size())).get());
    device->write({storage.back()}, value.bytes());
  }
  return Executable(device, std::move(plan), storage).run({}).outputs;
}

}  // namespace gradc
