// Runs hand-built kernels on the best Vulkan device, so that a test can reach a path whatever the compiler would
// choose.
#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <type_traits>
#include <utility>

#include "backends/vulkan/device.h"

namespace gradc::vulkan::test {

using Change = std::function<void(Capabilities&)>;

// A plan whose buffers are all outputs, with storage for them.
struct Loaded {
  Plan plan;
  std::vector<std::unique_ptr<Storage>> storage;
  std::vector<Location> locations;
  std::unique_ptr<Recording> recording;
};

class Rig {
 public:
  // `change` edits what the device says that it can do.
  explicit Rig(const Change& change = {}, const std::filesystem::path& cache = DiskCache::default_folder());
  ~Rig();

  const Capabilities& capabilities() const { return device.context.capabilities(); }

  std::unique_ptr<Loaded> load(std::vector<Kernel> kernels, const std::vector<int64_t>& bytes);
  // Uploads the tensors, runs the kernels in order, and downloads into the tensors again.
  std::optional<NodeId> run(std::vector<Kernel> kernels, std::vector<Tensor>& tensors);
  // The same for one dispatch, whose shader a test has edited.
  void run(const Dispatch& dispatch, std::vector<Tensor>& tensors);

  VulkanDevice device;
  BufferId weight{};  // The buffer that plans call a constant, if any.
};

// Replaces one of the instance's functions until the end of a test.
template <auto& kFunction>
struct Replaced {
  using Function = std::remove_reference_t<decltype(kFunction)>;
  explicit Replaced(Function other) {
    instance();
    real = std::exchange(kFunction, other);
  }
  ~Replaced() { kFunction = real; }
  static inline Function real = nullptr;
};

template <class Structure>
Structure* find_link(void* head, VkStructureType type) {
  auto* link = static_cast<VkBaseOutStructure*>(head);
  while (link != nullptr && link->sType != type) link = link->pNext;
  return reinterpret_cast<Structure*>(link);
}

// Lets a software device take the paths of a GPU with this many compute units.
Change as_gpu(int compute_units);

// A GPU that need not be there, and a check that a kernel's shaders for it compile to valid SPIR-V.
Capabilities with_matrix_units(MatrixShape shape = {}, int subgroup_size = 32);
void check_matrix_shaders(const Kernel& kernel, const Capabilities& device, const PlanContext& context = {});

// It does nothing, and its source differs with `number`.
Shader empty_shader(int number);

Access contiguous(int buffer, DType dtype, const Shape& space);
Instruction load(const Access& access);
Instruction apply(Function function, DType type, int a, int b);
// output = function(inputs...), with the output last among the buffers.
MapKernel elementwise(Function function, DType dtype, int64_t count);

Tensor random_tensor(DType dtype, Shape shape, double low = -1, double high = 1);
// NaN, so that an element that is never written shows.
Tensor poisoned(DType dtype, Shape shape);
// The largest |got - want|, or infinity where one is NaN.
double worst_error(const Tensor& got, const std::vector<double>& want);

}  // namespace gradc::vulkan::test
