#include "backends/vulkan/rig.h"

#include <cmath>
#include <cstdio>
#include <random>

#include "backends/vulkan/encoding.h"
#include "backends/vulkan/spirv.h"
#include "backends/vulkan/vulkan_backend.h"
#include "support/error.h"

namespace gradc::vulkan::test {
namespace {

Adapter best_adapter(const Change& change) {
  std::vector<Adapter> adapters = find_adapters();
  std::erase_if(adapters, [](const Adapter& adapter) { return !adapter.lack.empty(); });
  if (adapters.empty()) fail_system("these tests need a Vulkan device; lavapipe will do");
  if (change) change(adapters[0].capabilities);
  return adapters[0];
}

}  // namespace

Rig::Rig(const Change& change, const std::filesystem::path& cache)
    : device(best_adapter(change), {}, false, DiskCache(cache)) {}

Rig::~Rig() { CHECK(validation_message_count() == 0); }

std::unique_ptr<Loaded> Rig::load(std::vector<Kernel> kernels, const std::vector<int64_t>& bytes) {
  auto loaded = std::make_unique<Loaded>();
  Plan& plan = loaded->plan;
  plan.kernels = std::move(kernels);
  for (size_t i = 0; i < plan.kernels.size(); ++i) {
    plan.kernels[i].wave = static_cast<int32_t>(i);
    plan.has_checks |= plan.kernels[i].is_commit;
  }
  for (const int64_t size : bytes) {
    plan.buffers.push_back({.bytes = size});
    plan.outputs.push_back(BufferId(plan.outputs.size()));
    loaded->locations.push_back({loaded->storage.emplace_back(device.allocate(size)).get()});
  }
  if (!weight.is_none()) plan.buffers[weight].kind = Buffer::Kind::Constant;
  loaded->recording = device.record(plan, loaded->locations);
  return loaded;
}

std::optional<NodeId> Rig::run(std::vector<Kernel> kernels, std::vector<Tensor>& tensors) {
  std::vector<int64_t> bytes;
  std::vector<std::span<std::byte>> downloads;
  for (Tensor& tensor : tensors) {
    bytes.push_back(tensor.byte_size());
    downloads.push_back(tensor.mutable_bytes());
  }
  const auto loaded = load(std::move(kernels), bytes);
  std::vector<Upload> uploads;
  for (size_t i = 0; i < tensors.size(); ++i) uploads.push_back({loaded->locations[i], tensors[i].bytes()});
  return loaded->recording->launch({.uploads = uploads, .downloads = downloads});
}

void Rig::run(const Dispatch& dispatch, std::vector<Tensor>& tensors) {
  std::vector<std::unique_ptr<Allocation>> buffers;
  for (const Tensor& tensor : tensors)
    device.write({buffers.emplace_back(device.memory.allocate(tensor.byte_size())).get()}, tensor.bytes());
  std::vector<uint64_t> arguments = {0};
  for (const auto [buffer, literal] : dispatch.arguments)
    arguments.push_back(buffer.is_none() ? literal : buffers[buffer]->address());
  const auto pipeline = device.pipelines.get({&dispatch.shader}).at(0);
  const command::Dispatch command{pipeline->get(), arguments, false, static_cast<uint32_t>(dispatch.groups), {}, 1};
  Encoding(device, {.commands = {command}}, false).play([&](auto commands, bool) { device.context.submit(commands); });
  for (size_t i = 0; i < tensors.size(); ++i) device.read({buffers[i].get()}, tensors[i].mutable_bytes());
}

Change as_gpu(int compute_units) {
  return [=](Capabilities& device) {
    device.compute_units = compute_units;
    device.register_bytes = 1024;
    device.is_software = false;
  };
}

Capabilities with_matrix_units(MatrixShape shape, int subgroup_size) {
  return {.max_threads = 1024,
          .shared_bytes = 49152,
          .subgroup_size = subgroup_size,
          .matrix = shape,
          .f16_matrices = true,
          .bf16_matrices = true,
          .most_matrix_sums = subgroup_size < 32 ? 16 * subgroup_size : 48 * 96,
          .packs_matrices = shape.depth * shape.columns == 8 * subgroup_size};
}

void check_matrix_shaders(const Kernel& kernel, const Capabilities& device, const PlanContext& context) {
  const Lowering lowering = lower_kernel(kernel, device, context);
  std::vector<Dispatch> dispatches = lowering.dispatches;
  for (const Scratch& copy : lowering.scratch)
    dispatches.insert(dispatches.end(), copy.packing.begin(), copy.packing.end());
  int count = 0;
  for (const Dispatch& dispatch : dispatches) {
    if (!dispatch.shader.uses_matrices) continue;
    ++count;
    const Module module = compile_shader(dispatch.shader);
    CHECK(dispatch.shader.interface.push_constant_bytes() == 8 * (dispatch.arguments.size() + 1));
#ifdef GRADC_SPIRV_VAL
    std::FILE* validator = popen("'" GRADC_SPIRV_VAL "' --target-env vulkan1.3 -", "w");
    REQUIRE(validator != nullptr);
    std::fwrite(module.data(), sizeof(uint32_t), module.size(), validator);
    CHECK(pclose(validator) == 0);
#endif
  }
  CHECK(count > 0);
}

Shader empty_shader(int number) {
  constexpr std::string_view kSource =
      "layout(push_constant) uniform Arguments { uvec2 group, address; }; void main() {}";
  return {fmt::format("#version 460\n{}  // {}\n", kSource, number), {.threads = 1, .arguments = 1}};
}

Access contiguous(int buffer, DType dtype, const Shape& space) {
  return {BufferId(buffer), dtype, {0, contiguous_strides(space)}};
}

Instruction load(const Access& access) { return {inst::Load{access}, compute_type(access.dtype)}; }

Instruction apply(Function function, DType type, int a, int b) {
  return {inst::Apply{function}, type, {ValueId(a), ValueId(b)}};
}

MapKernel elementwise(Function function, DType dtype, int64_t count) {
  MapKernel kernel{{count}, {}};
  const int inputs = arity(function);
  Instruction result{inst::Apply{function}, compute_type(dtype)};
  for (int i = 0; i < inputs; ++i) result.args.push_back(kernel.body.load(contiguous(i, dtype, {count})));
  kernel.body.stores.push_back({contiguous(inputs, dtype, {count}), kernel.body.add(result)});
  return kernel;
}

Tensor random_tensor(DType dtype, Shape shape, double low, double high) {
  static std::mt19937_64 engine(1);
  std::uniform_real_distribution<double> uniform(low, high);
  Tensor tensor(dtype, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, Scalar::of_real(uniform(engine)));
  return tensor;
}

Tensor poisoned(DType dtype, Shape shape) { return Tensor::filled(dtype, std::move(shape), Scalar::of_real(NAN)); }

double worst_error(const Tensor& got, const std::vector<double>& want) {
  double worst = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    const double error = got.at(i).real == want[i] ? 0 : std::abs(got.at(i).real - want[i]);
    worst = std::isnan(error) ? INFINITY : std::max(worst, error);
  }
  return worst;
}

}  // namespace gradc::vulkan::test
