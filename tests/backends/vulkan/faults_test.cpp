// Submissions, checks, weaker devices, and what happens when the device or the disk lets us down.
#include <cmath>
#include <thread>

#include "backends/vulkan/rig.h"
#include "backends/vulkan/transfers.h"
#include "backends/vulkan/vulkan_backend.h"
#include "scratch.h"

namespace gradc::vulkan::test {
namespace {

namespace fs = std::filesystem;

void check_system_fails(const std::string& part, const std::function<void()>& work) {
  check_fails(work, part, ErrorKind::SystemFailure);
}

void check_negation(Rig& rig, int64_t count = 100) {
  std::vector<Tensor> tensors = {Tensor::filled(DType::F32, {count}, Scalar::of_real(2)),
                                 poisoned(DType::F32, {count})};
  rig.run({{elementwise(Function::Neg, DType::F32, count)}}, tensors);
  CHECK(worst_error(tensors[1], std::vector<double>(count, -2)) == 0);
}

TEST_CASE("a launch is one submission, with its transfers") {
  Rig rig;
  check_negation(rig, 5'000'000);  // More than one staging block.
  const Counters& counters = rig.device.counters();
  CHECK(counters.launches == 1);
  CHECK(counters.uploads == 2);
  CHECK(counters.downloads == 1);
  CHECK(counters.download_bytes == 40'000'000);
}

TEST_CASE("memory that the host shares is used in place, but not ahead of a copy") {
  Rig rig([](Capabilities& device) { device.shares_memory = true; });
  const auto loaded = rig.load({{elementwise(Function::Neg, DType::F32, 2)}}, {8, 8, 8});
  const Allocation& input = allocation_of(loaded->locations[0]);
  if (!input.is_quick_to_read()) return;  // As on a GPU with memory of its own.
  check_negation(rig, 100'001);

  const Tensor first = Tensor::of_reals(DType::F32, {2}, {1, 2});
  const Tensor second = Tensor::of_reals(DType::F32, {2}, {3, 4});
  Transfers transfers(rig.device.context, rig.device.staging);
  transfers.upload(VK_NULL_HANDLE, {loaded->locations[0], first.bytes()});  // It has no command to record.
  CHECK(transfers.write_in_place());

  const Copy backup{loaded->locations[0], loaded->locations[2], 8};
  const Upload upload{loaded->locations[0], second.bytes()};
  loaded->recording->launch({.copies = {&backup, 1}, .uploads = {&upload, 1}});
  Tensor got(DType::F32, {2});
  rig.device.read(loaded->locations[2], got.mutable_bytes());
  CHECK(got.same_bits(first));
  rig.device.read(loaded->locations[1], got.mutable_bytes());
  CHECK(got.reals() == std::vector<double>{-3, -4});
}

TEST_CASE("work that would near a watchdog is split, within one kernel too") {
  Rig rig([](Capabilities& device) { device.operations_per_submission = 1e6; });
  check_negation(rig, 1000);
  CHECK(rig.device.counters().launches == 1);
  check_negation(rig, 300'001);
  CHECK(rig.device.counters().launches > 5);
}

TEST_CASE("a grid past the device's limit is dispatched in pieces") {
  Rig rig([](Capabilities& device) { device.max_groups = 3; });
  check_negation(rig, 100'001);
  CHECK(rig.device.counters().launches == 1);
}

TEST_CASE("a failed check is reported, cancels commits, and is forgotten by the next launch") {
  Rig rig;
  const auto checked = [](NodeId id) {
    const Instruction check{inst::Check{4, id}, DType::I32, {ValueId(0)}};
    return Kernel{MapKernel{
        {2}, {{load(contiguous(0, DType::I32, {2})), check}, {{contiguous(1, DType::I32, {2}), ValueId(1)}}}}};
  };
  const MapKernel commit{{2}, {{load(contiguous(1, DType::I32, {2}))}, {{contiguous(2, DType::I32, {2}), ValueId(0)}}}};
  const auto loaded = rig.load({checked(9), checked(5), {.work = commit, .is_commit = true}}, {8, 8, 8});
  const auto step = [&](int64_t index, std::optional<NodeId> failure, int64_t committed) {
    Tensor values = Tensor::of_integers(DType::I32, {2}, {1, index});
    const Upload upload{loaded->locations[0], values.bytes()};
    CHECK(loaded->recording->launch({.uploads = {&upload, 1}}) == failure);
    rig.device.read(loaded->locations[2], values.mutable_bytes());
    CHECK(values.at(1).integer == committed);
  };
  step(3, std::nullopt, 3);
  step(-1, 5, 3);
  step(2, std::nullopt, 2);
  CHECK(loaded->recording->profile({}).size() == 3);
}

TEST_CASE("a lost device is a system failure, and stays one") {
  Rig rig;
  const auto real = rig.device.context.vk;
  rig.device.context.vk.vkWaitForFences = [](VkDevice, uint32_t, const VkFence*, VkBool32, uint64_t) {
    return VK_ERROR_DEVICE_LOST;
  };
  rig.device.context.vk.vkGetFenceStatus = [](VkDevice, VkFence) { return VK_ERROR_DEVICE_LOST; };
  check_system_fails("device was lost", [&] { check_negation(rig); });
  rig.device.context.vk = real;
  check_system_fails("device was lost", [&] { check_negation(rig); });
}

TEST_CASE("running out of memory is a system failure that the device outlives") {
  Rig rig;
  VolkDeviceTable& vk = rig.device.context.vk;
  const VolkDeviceTable real = vk;
  vk.vkAllocateMemory = [](VkDevice, const VkMemoryAllocateInfo*, const VkAllocationCallbacks*, VkDeviceMemory*) {
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  };
  check_system_fails("out of memory", [&] { check_negation(rig); });
  vk = real;
  vk.vkQueueSubmit = [](VkQueue, uint32_t, const VkSubmitInfo*, VkFence) { return VK_ERROR_OUT_OF_HOST_MEMORY; };
  check_system_fails("out of host memory", [&] { check_negation(rig); });
  vk = real;
  check_system_fails("out of memory", [&] { rig.device.allocate(int64_t{1} << 45); });
  check_negation(rig);
}

TEST_CASE("a call that runs out of memory between two of its submissions loses the device") {
  Rig rig([](Capabilities& device) { device.operations_per_submission = 1e6; });
  static const PFN_vkQueueSubmit real = rig.device.context.vk.vkQueueSubmit;
  rig.device.context.vk.vkQueueSubmit = [](VkQueue queue, uint32_t count, const VkSubmitInfo* work, VkFence fence) {
    static int submissions = 0;
    return ++submissions == 2 ? VK_ERROR_OUT_OF_DEVICE_MEMORY : real(queue, count, work, fence);
  };
  check_system_fails("out of memory", [&] { check_negation(rig, 300'001); });
  check_system_fails("device was lost", [&] { check_negation(rig); });
}

TEST_CASE("a call in several launches that fails after a commit loses the device") {
  Rig rig;
  const auto loaded = rig.load({{.work = elementwise(Function::Neg, DType::F32, 2), .is_commit = true}}, {8, 8});
  loaded->recording->launch({.end_kernel = 1});
  const VolkDeviceTable real = rig.device.context.vk;
  rig.device.context.vk.vkResetCommandBuffer = [](VkCommandBuffer, VkCommandBufferResetFlags) {
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  };
  check_system_fails("out of memory", [&] { loaded->recording->launch({.first_kernel = 1}); });
  rig.device.context.vk = real;
  check_system_fails("device was lost", [&] { check_negation(rig); });
}

TEST_CASE("pipelines that nothing uses do not pile up") {
  Rig rig({}, {});
  std::vector<std::weak_ptr<const Pipeline>> built;
  for (int i = 0; i < 520; ++i) {
    const Shader shader = empty_shader(i);
    built.push_back(rig.device.pipelines.get({&shader})[0]);
  }
  CHECK(built.front().expired());
  CHECK(!built.back().expired());
}

TEST_CASE("freed memory is used again") {
  Rig rig;
  const auto pinned = rig.device.memory.allocate(1);
  std::vector<std::unique_ptr<Allocation>> pieces;
  for (int i = 0; i < 7; ++i) pieces.push_back(rig.device.memory.allocate(1 << 21));
  const VkDeviceAddress first = pieces[0]->address();
  for (const int i : {1, 5, 3, 0, 2, 6, 4}) pieces[i].reset();
  CHECK(rig.device.memory.allocate(15 << 20)->address() == first);
}

TEST_CASE("limits profiles") {
  check_system_fails("vulkan:0", [] { open_device(99, {}); });
  Rig rig([](Capabilities& device) { device = restricted(device, {.limits = "minimum,no-f64"}); });
  CHECK(rig.capabilities().shared_bytes == 16384);
  check_negation(rig);
  check_system_fails("no f64", [&] { rig.load({{elementwise(Function::Neg, DType::F64, 2)}}, {16, 16}); });
}

TEST_CASE("the shader cache saves compiling, and a damaged entry costs only time") {
  const ScratchFolder folder;
  const auto compiled = [&] {
    Rig rig({}, folder.path());
    check_negation(rig);
    check_negation(rig);
    return rig.device.pipelines.compiled();
  };
  CHECK(compiled() == 1);
  CHECK(compiled() == 0);
  const fs::path entry = fs::directory_iterator(folder.path())->path();
  const std::string whole(map_file(entry).text());
  std::string flipped = whole;
  flipped[whole.size() - 100] ^= 1;
  for (const std::string& damaged :
       {whole.substr(0, whole.size() - 9), flipped, std::string(whole.size(), 'x'), std::string()}) {
    write_file(entry, damaged);
    CHECK(compiled() == 1);
  }
  CHECK(compiled() == 0);

  const DiskCache cache(folder / "foreign");
  cache.store("another driver's key", "its code");
  fs::copy_file(fs::directory_iterator(folder / "foreign")->path(), entry, fs::copy_options::overwrite_existing);
  CHECK(compiled() == 1);
}

TEST_CASE("a cache folder that cannot be written is left alone") {
  const ScratchFolder folder;
  write_file(folder / "file", "");
  Rig rig({}, folder / "file/shaders");
  check_negation(rig);
}

TEST_CASE("a reader that shares a cache with writers sees whole entries, and the cache stays bounded") {
  const ScratchFolder folder;
  const DiskCache cache(folder.path());
  const std::string values[] = {std::string(100'000, 'a'), std::string(50'000, 'b')};
  cache.store("key", values[0]);
  {
    std::vector<std::jthread> writers;
    for (const std::string& value : values) {
      writers.emplace_back([&] {
        for (int i = 0; i < 10; ++i) DiskCache(folder.path()).store("key", value);
      });
    }
    for (int i = 0; i < 100; ++i) {
      const std::optional<std::string> found = cache.find("key");
      CHECK((found == values[0] || found == values[1]));
    }
  }
  for (int i = 0; i < 20; ++i) cache.store(std::to_string(i), "value");
  cache.trim(10);
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 5);
}

TEST_CASE("tensors past 2^31 elements and 4 GiB") {
  Rig rig;
  constexpr int64_t kRows = 70'001;
  constexpr int64_t kLength = 65'536;
  if (rig.capabilities().is_software || rig.capabilities().max_buffer < kRows * kLength) {
    MESSAGE("skipped: this device cannot hold one");
    return;
  }
  // Each byte is its row plus its column, wrapped, so each row's total is the same, and its last byte is not.
  const Shape space = {kRows, kLength};
  const Access bytes = contiguous(0, DType::U8, space);
  const Instruction position{inst::Index{{0, {1, 1}}}, DType::I32};
  const Instruction total{inst::Reduce{Function::Add}, DType::I32, {ValueId(0)}};
  const Access last_bytes{BufferId(0), DType::U8, {kLength - 1, {kLength}}};
  const auto loaded =
      rig.load({{MapKernel{space, {{position}, {{bytes, ValueId(0)}}}}},
                {RowKernel{space, 1, {{load(bytes), total}, {{{BufferId(1), DType::I32, {0, {1, 0}}}, ValueId(1)}}}}},
                {MapKernel{{kRows}, {{load(last_bytes)}, {{contiguous(2, DType::I32, {kRows}), ValueId(0)}}}}}},
               {kRows * kLength, 4 * kRows, 4 * kRows});
  loaded->recording->launch({});
  Tensor results(DType::I32, {kRows});
  rig.device.read(loaded->locations[1], results.mutable_bytes());
  CHECK(results.integers() == std::vector<int64_t>(kRows, kLength / 2 * 255));
  rig.device.read(loaded->locations[2], results.mutable_bytes());
  std::vector<int64_t> want;
  for (int64_t row = 0; row < kRows; ++row) want.push_back((row + kLength - 1) % 256);
  CHECK(results.integers() == want);
}

}  // namespace
}  // namespace gradc::vulkan::test
