// A session on a Vulkan driver whose objects are counted, and any one of whose calls can run out of memory.
#include <algorithm>
#include <atomic>
#include <climits>

#include "backends/vulkan/api.h"
#include "backends/vulkan/vulkan_backend.h"
#include "load/load.h"
#include "scratch.h"
#include "sessions.h"

namespace gradc {
namespace {

std::atomic<int> live_objects = 0;
std::atomic<int> calls_to_failure = 0;
std::atomic<int> most_objects = INT_MAX;  // Past this many, device memory runs out.

// Stands between gradc and one of the driver's functions, which makes `kMade` objects when it succeeds.
template <auto kFunction, int kMade, class Result, class... Args>
PFN_vkVoidFunction watched(Result (*function)(Args...)) {
  static Result (*real)(Args...) = nullptr;
  real = function;
  return reinterpret_cast<PFN_vkVoidFunction>(+[](Args... args) -> Result {
    if constexpr (std::is_void_v<Result>) {
      live_objects += kMade;
      real(args...);
    } else {
      constexpr bool kAllocates = std::is_same_v<Result (*)(Args...), PFN_vkAllocateMemory>;
      if (kAllocates && live_objects >= most_objects) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
      const VkResult result = --calls_to_failure == 0 ? VK_ERROR_OUT_OF_HOST_MEMORY : real(args...);
      if (result == VK_SUCCESS) live_objects += kMade;
      return result;
    }
  });
}

// Watches the devices that are opened while it lives.
class WatchedDriver {
 public:
  WatchedDriver() {
    vulkan::instance();
    real_ = std::exchange(vkGetDeviceProcAddr, find);
  }
  ~WatchedDriver() {
    vkGetDeviceProcAddr = real_;
    calls_to_failure = 0;
    most_objects = INT_MAX;
  }

 private:
  static PFN_vkVoidFunction find(VkDevice device, const char* wanted) {
    const PFN_vkVoidFunction function = real_(device, wanted);
    // clang-format off
#define WATCH(name, made) \
    if (std::string_view(wanted) == "vk" #name) \
      return watched<&VolkDeviceTable::vk##name, made>(reinterpret_cast<PFN_vk##name>(function));
#define WATCH_PAIR(make, destroy) WATCH(make, 1) WATCH(destroy, -1)
    WATCH_PAIR(AllocateCommandBuffers, FreeCommandBuffers) WATCH_PAIR(AllocateMemory, FreeMemory)
    WATCH_PAIR(CreateBuffer, DestroyBuffer) WATCH_PAIR(CreateCommandPool, DestroyCommandPool)
    WATCH_PAIR(CreateComputePipelines, DestroyPipeline) WATCH_PAIR(CreateFence, DestroyFence)
    WATCH_PAIR(CreatePipelineCache, DestroyPipelineCache) WATCH_PAIR(CreatePipelineLayout, DestroyPipelineLayout)
    WATCH_PAIR(CreateShaderModule, DestroyShaderModule)
    WATCH(BeginCommandBuffer, 0) WATCH(BindBufferMemory, 0) WATCH(EndCommandBuffer, 0) WATCH(GetPipelineCacheData, 0)
    WATCH(MapMemory, 0) WATCH(QueueSubmit, 0) WATCH(ResetCommandBuffer, 0) WATCH(ResetFences, 0)
#undef WATCH_PAIR
#undef WATCH
    return function;
    // clang-format on
  }

  static inline PFN_vkGetDeviceProcAddr real_ = nullptr;
};

// The gradient is n, so each step takes n from w. The unused rows give every size a megabyte or more of its own.
Session open_descent() {
  const Model model = parse_model(parse_json(R"({
    "inputs": {"x": {"shape": ["n", 16384], "data": 1}}, "params": {"w": {"data": 0}},
    "nodes": {"first": {"op": "slice", "args": ["x"], "axis": 1, "stop": 1}, "y": {"op": "mul", "args": ["first", "w"]},
              "loss": {"op": "sum", "args": ["y"]}},
    "outputs": ["w"], "loss": "loss"})"),
                                  "graph.json");
  return {std::make_shared<const Model>(model), std::make_shared<DevicePool>(), {.device = "vulkan"}};
}

// Gives w as it was before the step.
double descend(Session& session, size_t rows) {
  const std::string step = fmt::format(
      R"({{"set": {{"x": {{"shape": [{}, 16384], "data": 1}}}}, "update": {{"optimizer": "sgd", "lr": 1}}}})", rows);
  return run_step(session, step).outputs.at(0).second.at(0).real;
}

}  // namespace

TEST_CASE("whichever Vulkan call runs out of memory, the step changes nothing, leaks nothing and can be run again") {
  const WatchedDriver driver;
  int failures = 0;
  const auto with_retry = [&](const auto& work) {
    try {
      return work();
    } catch (const Error& error) {
      ++failures;
      CHECK(error.kind() == ErrorKind::SystemFailure);
      CHECK(std::string(error.what()).find("out of host memory") != std::string::npos);
      return work();
    }
  };
  for (int call = 1; calls_to_failure <= 0; ++call) {
    CAPTURE(call);
    calls_to_failure = call;
    {
      Session session = with_retry(open_descent);
      CHECK(with_retry([&] { return descend(session, 2); }) == 0);
      CHECK(with_retry([&] { return descend(session, 3); }) == -2);
      CHECK(with_retry([&] { return descend(session, 2); }) == -5);
    }
    REQUIRE(live_objects == 0);
  }
  CHECK(failures > 30);
  CHECK(vulkan::validation_message_count() == 0);
}

TEST_CASE("a full device gives up old recordings to make a new one") {
  const WatchedDriver driver;
  Session session = open_descent();
  // Each of these inputs needs an allocation of its own.
  for (const size_t rows : {300, 301, 302, 303}) descend(session, rows);
  most_objects = live_objects.load();
  CHECK(descend(session, 304) == -1206);
  CHECK(run_step(session, R"({"update": {"optimizer": "sgd", "lr": 1}})").stats.recordings == 1);

  most_objects = 0;
  check_fails([&] { descend(session, 305); }, "ran out of memory", ErrorKind::SystemFailure);
  most_objects = INT_MAX;
  CHECK(descend(session, 305) == -1206 - 2 * 304);
}

TEST_CASE("Vulkan objects stay flat over more shapes than there are recordings") {
  const WatchedDriver driver;
  {
    Session session = open_descent();
    double w = 0;
    std::vector<int> after_round;
    for (int round = 0; round < 8; ++round) {
      for (size_t rows = 16; rows < 16 + kMostRecordings + 2; ++rows) {
        REQUIRE(descend(session, rows) == w);
        w -= static_cast<double>(rows);
      }
      after_round.push_back(live_objects);
    }
    // The heap may keep a spare block, which is a buffer and its memory.
    CHECK(*std::max_element(after_round.begin() + 2, after_round.end()) <= after_round[1] + 2);
  }
  CHECK(live_objects == 0);
}

}  // namespace gradc
