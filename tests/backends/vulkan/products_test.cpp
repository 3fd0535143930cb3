// Each tile shape, over aligned and odd sizes and every direction of its operands, against a plain loop.
#include <algorithm>
#include <cmath>

#include "backends/vulkan/executable.h"
#include "backends/vulkan/rig.h"

namespace gradc::vulkan::test {
namespace {

int64_t at(const Affine& affine, const Shape& position) {
  int64_t index = affine.offset;
  for (size_t axis = 0; axis < position.size(); ++axis) index += affine.strides[axis] * position[axis];
  return index;
}

double value_at(const Access& access, const std::vector<double>& values, const Shape& position) {
  for (const Guard& guard : access.guards) {
    if (at(guard.index, position) < 0 || at(guard.index, position) >= guard.limit) return 0;
  }
  return values[at(access.element, position)];
}

// The result is buffer 2, and the epilogue adds buffer 3 to it.
Body add_residual(DType dtype, Affine element) {
  const DType type = compute_type(dtype);
  return {{{inst::Accumulator{}, type}, load({BufferId(3), type, element}), apply(Function::Add, type, 0, 1)},
          {{{BufferId(2), type, element}, ValueId(2)}}};
}

ContractionKernel matmul(DType dtype, int64_t batch, int64_t m, int64_t n, int64_t k, bool a_along_depth,
                         bool b_along_depth) {
  const Affine a = a_along_depth ? Affine{0, {m * k, k, 0, 1}} : Affine{0, {m * k, 1, 0, m}};
  const Affine b = b_along_depth ? Affine{0, {0, 0, k, 1}} : Affine{0, {0, 0, 1, n}};
  return {{batch, m, n, k},
          1,
          1,
          1,
          1,
          {BufferId(0), dtype, a},
          {BufferId(1), dtype, b},
          add_residual(dtype, {0, {m * n, n, 1, 0}})};
}

// 3x3 with padding, over [image, y, x | filter | channel, dy, dx].
ContractionKernel convolution(DType dtype) {
  constexpr int64_t kSide = 6;
  constexpr int64_t kChannels = 5;
  constexpr int64_t kFilters = 33;
  const Access window{BufferId(0),
                      dtype,
                      {-kSide - 1, {kChannels * kSide * kSide, kSide, 1, 0, kSide * kSide, kSide, 1}},
                      {{{-1, {0, 1, 0, 0, 0, 1, 0}}, kSide}, {{-1, {0, 0, 1, 0, 0, 0, 1}}, kSide}}};
  return {{3, kSide, kSide, kFilters, kChannels, 3, 3},
          0,
          3,
          1,
          3,
          window,
          {BufferId(1), dtype, {0, {0, 0, 0, kChannels * 9, 9, 3, 1}}},
          add_residual(dtype, {0, {kFilters * kSide * kSide, kSide, 1, kSide * kSide, 0, 0, 0}})};
}

void check_product(Rig& rig, const ContractionKernel& kernel) {
  const Access& result = kernel.epilogue.stores[0].access;
  const auto size = [&](const Access& access) { return Shape{access.element.highest(kernel.space) + 1}; };
  std::vector<Tensor> tensors = {random_tensor(kernel.a.dtype, size(kernel.a)),
                                 random_tensor(kernel.b.dtype, size(kernel.b)), poisoned(result.dtype, size(result)),
                                 random_tensor(result.dtype, size(result))};
  const std::vector<double> a = tensors[0].reals();
  const std::vector<double> b = tensors[1].reals();
  std::vector<double> want = tensors[3].reals();
  Shape position(kernel.space.size());
  const int64_t terms = element_count(kernel.space);
  for (int64_t term = 0; term < terms; ++term) {
    want[at(result.element, position)] += value_at(kernel.a, a, position) * value_at(kernel.b, b, position);
    for (size_t axis = position.size(); axis-- > 0 && ++position[axis] == kernel.space[axis];) position[axis] = 0;
  }
  rig.run({{kernel}}, tensors);
  INFO(format_shape(kernel.space), " ", std::string(name_of(kernel.a.dtype)));
  const double depth = static_cast<double>(terms) / static_cast<double>(want.size());
  CHECK(worst_error(tensors[2], want) < (result.dtype == DType::F64 ? 1e-15 : 2e-7) * depth);
}

// One slow compute unit makes any tile a better choice than rows.
Change only(const Tiling& tiling) {
  return [=](Capabilities& device) {
    device.tilings = {tiling};
    device.register_bytes = 1024;
    device.compute_units = 1;
  };
}

constexpr BufferId kOperandB(1);

PlanContext with_weight(BufferId weight, int64_t all_bytes = 0) {
  return {.is_weight = [=](BufferId id) { return id == weight; }, .weight_bytes = all_bytes};
}

bool is_tiled(const ContractionKernel& kernel, const Capabilities& device, const PlanContext& context = {}) {
  for (const Dispatch& dispatch : lower_kernel({kernel}, device, context).dispatches) {
    if (dispatch.shader.source.find("#define TILE_ROWS") != std::string::npos) return true;
  }
  return false;
}

TEST_CASE("every tile shape") {
  int turn = 0;
  for (const Tiling& tiling : all_tilings()) {
    Rig rig(only(tiling));
    if (tiling.packs_b()) rig.weight = kOperandB;
    const DType dtype = tiling.uses_matrices() ? DType::F16 : DType::F32;
    std::vector<ContractionKernel> kernels;
    for (int directions = 0; directions < 4; ++directions) {
      const bool a = (directions & 1) != 0;
      const bool b = (directions & 2) != 0;
      kernels.push_back(matmul(dtype, 1, tiling.rows + 8, tiling.columns + 8, 2 * tiling.depth + 8, a, b));
      kernels.push_back(matmul(dtype, 1, tiling.rows + 3, tiling.columns + 5, 2 * tiling.depth + 1, a, b));
    }
    // Software devices compile slowly, so there each shape takes one of the cases in turn.
    if (rig.capabilities().is_software) kernels = {kernels[3 * turn++ % kernels.size()]};
    for (const ContractionKernel& kernel : kernels) {
      INFO(tiling.name());
      if (is_tiled(kernel, rig.capabilities(), with_weight(rig.weight))) check_product(rig, kernel);
    }
  }
}

TEST_CASE("windows, batches and other dtypes") {
  Rig rig([](Capabilities& device) { device.compute_units = 1; });
  for (const DType dtype : {DType::F32, DType::F16, DType::BF16, DType::F64}) {
    if (dtype == DType::F64 && !rig.capabilities().has_f64) continue;
    REQUIRE(is_tiled(convolution(dtype), rig.capabilities()));
    check_product(rig, convolution(dtype));
    check_product(rig, matmul(dtype, 3, 40, 56, 72, true, false));
  }
}

TEST_CASE("thin and deep products") {
  Rig rig;
  check_product(rig, matmul(DType::F32, 1, 1, 70, 300, true, true));
  check_product(rig, matmul(DType::F32, 50, 2, 3, 5, true, false));
  check_product(rig, matmul(DType::F32, 1, 2, 3, 200001, true, true));
  check_product(rig, matmul(DType::F16, 1, 24, 32, 4000, false, false));
}

TEST_CASE("an operand with odd lines is packed where it is used often") {
  Rig rig([](Capabilities& device) { device.compute_units = 1; });
  for (const bool along_depth : {false, true}) {
    const ContractionKernel kernel = matmul(DType::F32, 1, 2049, 2048, 1 + int{along_depth}, along_depth, false);
    CHECK(lower_kernel({kernel}, rig.capabilities()).dispatches.size() == 2);
    check_product(rig, kernel);
  }
}

TEST_CASE("the sum of a split product runs beside the next wave only if they share no buffer") {
  Rig rig;
  const auto count_batches = [&](int read, int written) {
    const MapKernel next{
        {6}, {{load(contiguous(read, DType::F32, {6}))}, {{contiguous(written, DType::F32, {6}), ValueId(0)}}}};
    const auto loaded =
        rig.load({{matmul(DType::F32, 1, 2, 3, 200001, true, true)}, {next}}, {1600008, 2400012, 24, 24, 24, 24});
    const Executable executable(rig.device, loaded->plan, loaded->locations);
    CHECK(batches_of(loaded->plan, executable, 0, 2, true).size() == 3);
    return batches_of(loaded->plan, executable, 0, 2, false).size();
  };
  CHECK(count_batches(4, 5) == 2);
  CHECK(count_batches(2, 5) == 3);  // It reads the product.
  CHECK(count_batches(4, 3) == 3);  // It overwrites what the epilogue reads.
}

#if GRADC_MATRIX_UNITS
// NVIDIA's, and Intel's from Xe2 on and before it.
std::vector<Capabilities> gpus_with_matrix_units() {
  return {with_matrix_units(), with_matrix_units({8, 16, 16}, 16), with_matrix_units({8, 8, 16}, 8)};
}

TEST_CASE("products for matrix units compile without them") {
  for (const Tiling& tiling : all_tilings()) {
    if (!tiling.uses_matrices()) continue;
    std::vector<Capabilities> devices = gpus_with_matrix_units();
    if (tiling.packs_b()) devices = {with_matrix_units(), with_matrix_units({8, 8, 8}, 8)};
    std::erase_if(devices, [&](const Capabilities& device) {
      return !suits_matrices(tiling.parts(), tiling.part_rows, tiling.part_columns, device);
    });
    REQUIRE_FALSE(devices.empty());
    const PlanContext context = with_weight(tiling.packs_b() ? kOperandB : BufferId());
    for (Capabilities& device : devices) {
      only(tiling)(device);
      check_matrix_shaders({matmul(DType::F16, 1, 512, 512, 512, true, false)}, device, context);
      check_matrix_shaders({matmul(DType::BF16, 2, 255, 251, 257, false, true)}, device, context);
    }
  }
}

// lavapipe reports 8x8x8, which cannot tell rows from columns or depth. It builds larger matrices from those if asked.
TEST_CASE("products on emulated matrices whose sides differ") {
  if (const Capabilities own = Rig().capabilities(); !own.is_software || !own.converts_matrices) return;
  const Replaced<vkCreateDevice> flexible(
      [](VkPhysicalDevice device, const VkDeviceCreateInfo* info, const VkAllocationCallbacks*, VkDevice* created) {
        find_link<VkPhysicalDeviceCooperativeMatrix2FeaturesNV>(
            const_cast<void*>(info->pNext), VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_FEATURES_NV)
            ->cooperativeMatrixFlexibleDimensions = VK_TRUE;
        return Replaced<vkCreateDevice>::real(device, info, nullptr, created);
      });
  for (const MatrixShape shape : {MatrixShape{8, 16, 16}, MatrixShape{8, 8, 16}}) {
    Rig rig([&](Capabilities& device) {
      only (*std::ranges::find(all_tilings(), "32x64x16 on matrix units", &Tiling::name))(device);
      device.matrix = shape;
    });
    for (const bool along_depth : {false, true}) {
      const ContractionKernel kernel = matmul(DType::F16, 1, 72, 80, 72, along_depth, along_depth);
      REQUIRE(is_tiled(kernel, rig.capabilities()));
      check_product(rig, kernel);
    }
  }
}

void keep_packed_tiles(Capabilities& device) {
  std::erase_if(device.tilings, [](const Tiling& tiling) { return !tiling.packs_b(); });
  device.compute_units = 1;
}

TEST_CASE("a packed weight, on a GPU or on emulated matrices") {
  Rig rig(keep_packed_tiles);
  rig.weight = kOperandB;
  for (const DType dtype : {DType::F16, DType::BF16}) {
    if (!rig.capabilities().packs_matrices || !rig.capabilities().has_matrices(dtype)) continue;
    ContractionKernel channels_last = convolution(dtype);
    channels_last.epilogue = add_residual(dtype, {0, {1188, 198, 33, 1, 0, 0, 0}});
    for (const ContractionKernel& kernel :
         {matmul(dtype, 3, 72, 208, 136, true, true), matmul(dtype, 1, 72, 208, 136, false, false),
          matmul(dtype, 1, 67, 203, 131, true, false), matmul(dtype, 1, 67, 203, 131, false, true),
          matmul(dtype, 1, 48, 64, 33000, true, true), channels_last}) {
      REQUIRE(is_tiled(kernel, rig.capabilities(), with_weight(kOperandB)));
      check_product(rig, kernel);
    }
  }
}

TEST_CASE("an operand is packed only if it is a weight, is the same for the whole batch, and has room") {
  Capabilities device = with_matrix_units();
  keep_packed_tiles(device);
  device.memory_bytes = 8 << 20;
  ContractionKernel kernel = matmul(DType::F16, 2, 512, 512, 512, true, true);
  CHECK(is_tiled(kernel, device, with_weight(kOperandB, 1 << 20)));
  CHECK_FALSE(is_tiled(kernel, device, with_weight(kOperandB, 2 << 20)));
  CHECK_FALSE(is_tiled(kernel, device));
  // Its padding would be most of the copy.
  CHECK_FALSE(is_tiled(matmul(DType::F16, 1, 512, 65536, 24, true, true), device, with_weight(kOperandB)));
  CHECK(is_tiled(matmul(DType::F16, 1, 512, 65536, 40, true, true), device, with_weight(kOperandB)));
  kernel.b.element.strides[0] = int64_t{512} * 512;
  CHECK_FALSE(is_tiled(kernel, device, with_weight(kOperandB)));
}

TEST_CASE("products with blocks for matrix units compile without them") {
  for (const BlockFormat format : {BlockFormat::F16, BlockFormat::Q8_0, BlockFormat::Q6_K}) {
    for (ContractionKernel kernel :
         {matmul(DType::F32, 1, 512, 4096, 512, true, true), matmul(DType::F16, 1, 13, 251, 4096, true, true)}) {
      kernel.b.format = format;
      const auto without_batch = [](Affine& affine) { affine.strides.erase(affine.strides.begin()); };
      for_each_affine(kernel.a, without_batch);
      for_each_affine(kernel.b, without_batch);
      for_each_affine(kernel.epilogue, without_batch);
      kernel.space.erase(kernel.space.begin());
      kernel.batch_axes = 0;
      for (const Capabilities& device : gpus_with_matrix_units()) check_matrix_shaders({kernel}, device);
    }
  }
}
#endif

}  // namespace
}  // namespace gradc::vulkan::test
