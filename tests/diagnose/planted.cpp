#include "planted.h"

#include <algorithm>
#include <utility>

#include "backends/vulkan/device.h"
#include "load/load.h"

namespace gradc {
namespace {

class PlantedRecording : public Recording {
 public:
  PlantedRecording(Device& device, const Plant& plant, const Plan& plan, std::span<const Location> buffers)
      : device_(device), plant_(plant), plan_(plan), buffers_(buffers) {
    // The locations are the executable's own, so it sees a moved buffer where a faulty plan would have put it.
    if (plant.on_record) plant.on_record(plan_, {const_cast<Location*>(buffers.data()), buffers.size()});
    inner_ = device.record(plan_, buffers);
  }

  std::optional<NodeId> launch(const Launch& asked) override {
    Launch launch = asked;
    if (plant_.on_launch) plant_.on_launch(launch, plan_, buffers_, replays_);
    replays_ += launch.downloads.empty() ? 0 : 1;
    const auto downloads = std::exchange(launch.downloads, {});
    inner_->launch(launch);
    if (plant_.after) plant_.after(device_, launch, plan_, buffers_);
    return inner_->launch({.first_kernel = plan_.kernels.size(), .downloads = downloads});
  }
  std::vector<KernelTime> profile(const Launch& kernels) override { return inner_->profile(kernels); }
  std::string source_of(size_t kernel) const override { return inner_->source_of(kernel); }

 private:
  Device& device_;
  const Plant& plant_;
  Plan plan_;
  std::span<const Location> buffers_;
  std::unique_ptr<Recording> inner_;
  int replays_ = 0;
};

class PlantedDevice : public Device {
 public:
  PlantedDevice(std::shared_ptr<Device> inner, Plant plant) : inner_(std::move(inner)), plant_(std::move(plant)) {}

  const DeviceInfo& info() const override { return inner_->info(); }
  const Target& target() const override { return inner_->target(); }
  const Counters& counters() const override { return inner_->counters(); }
  std::unique_ptr<Storage> allocate(int64_t bytes) override { return inner_->allocate(bytes); }
  void read(Location source, std::span<std::byte> bytes) override { inner_->read(source, bytes); }
  void write(Location target, std::span<const std::byte> bytes) override { inner_->write(target, bytes); }
  std::unique_ptr<Recording> record(const Plan& plan, std::span<const Location> buffers) override {
    return std::make_unique<PlantedRecording>(*inner_, plant_, plan, buffers);
  }

 private:
  std::shared_ptr<Device> inner_;
  Plant plant_;
};

Body* body_of(Kernel& kernel) {
  if (auto* map = std::get_if<MapKernel>(&kernel.work)) return &map->body;
  if (auto* row = std::get_if<RowKernel>(&kernel.work)) return &row->body;
  auto* product = std::get_if<ContractionKernel>(&kernel.work);
  return product != nullptr ? &product->epilogue : nullptr;
}

}  // namespace

std::shared_ptr<DevicePool> pool_with(const Plant& plant) {
  auto pool = std::make_shared<DevicePool>(DeviceOptions{.threads = 1});
  pool->decorate = [plant](std::shared_ptr<Device> device) -> std::shared_ptr<Device> {
    return device->info().id == plant.device && plant.is_in(*device) ? std::make_shared<PlantedDevice>(device, plant)
                                                                     : device;
  };
  return pool;
}

Plant swapping(const std::string& label, Function from, Function to, bool only_when_fused) {
  return {.on_record = [=](Plan& plan, std::span<Location> /*buffers*/) {
    const Graph& graph = plan.program.graph;
    for (Kernel& kernel : plan.kernels) {
      bool holds_it = false;
      int steps = 0;
      for (const NodeId id : kernel.nodes) {
        const auto* map = graph[id].as<prim::Map>();
        steps += map != nullptr || graph[id].is<prim::Contract>() ? 1 : 0;
        holds_it |= map != nullptr && map->function == from && graph.label(graph[id].origin) == label;
      }
      if (!holds_it || (only_when_fused && steps == 1)) continue;
      for (Instruction& instruction : body_of(kernel)->code) {
        auto* apply = std::get_if<inst::Apply>(&instruction.operation);
        if (apply != nullptr && apply->function == from) apply->function = to;
      }
    }
  }};
}

Plant miscompiling(const std::string& label, Function from, Function to) {
  return {.on_record = [=](Plan& plan, std::span<Location> buffers) {
    swapping(label, from, to).on_record(plan, buffers);
    const Graph& graph = plan.program.graph;
    for (NodeId id = 0; id < graph.size(); ++id) {
      const auto* map = graph[id].as<prim::Map>();
      // Copies of a graph share its nodes, so the executable's own plan changes too.
      if (map != nullptr && map->function == from && graph.label(graph[id].origin) == label) {
        const_cast<prim::Map*>(map)->function = to;
      }
    }
  }};
}

bool overlaps_kernels(const Device& device) { return !dynamic_cast<const vulkan::VulkanDevice&>(device).full_barriers; }

bool may_use_matrix_units(const Device& device) {
  const std::pair<std::string, std::string> turned_off = {"matrix units", "no (turned off)"};
  return std::ranges::count(device.info().properties, turned_off) == 0;
}

BufferId buffer_of(const Plan& plan, const std::string& label) {
  auto id = std::ssize(plan.buffers) - 1;
  while (id >= 0 && plan.value_in(plan.buffers[id]).name != label) --id;
  return BufferId(id);
}

Case tower(const std::string& steps) {
  std::string params;
  std::string nodes;
  for (int i = 0; i < 33; ++i) {
    params += fmt::format(R"({}"w{}": {{"shape": [24, 24], "normal": [0, 0.2]}})", i > 0 ? ", " : "", i);
    nodes += fmt::format(R"("fc{0}": {{"op": "matmul", "args": ["{1}", "w{0}"]}},
                            "act{0}": {{"op": "tanh", "args": ["fc{0}"]}},
                            "gate{0}": {{"op": "softmax", "args": ["act{0}"]}},
                            "sin{0}": {{"op": "sin", "args": ["act{0}"]}},
                            "mix{0}": {{"op": "mul", "args": ["sin{0}", "{2}"]}},
                            "sum{0}": {{"op": "add", "args": ["{1}", "mix{0}"]}},)",
                         i, i == 0 ? "x" : fmt::format("sum{}", i - 1), i == 20 ? "shifted" : fmt::format("gate{}", i));
  }
  return model_of(fmt::format(R"({{"inputs": {{"x": {{"shape": [16, 24], "normal": [0, 1]}},
                                               "shift": {{"shape": [16, 24], "data": 0.25}}}},
                                   "params": {{{}}},
                                   "nodes": {{{} "shifted": {{"op": "add", "args": ["gate20", "shift"]}},
                                              "loss": {{"op": "mse", "args": ["sum32", "x"]}}}},
                                   "outputs": ["sum32", "loss"], "loss": "loss", "steps": {}}})",
                              params, nodes, steps));
}

Case model_of(const std::string& text) { return parse_model(parse_json(text), "graph.json"); }

diagnose::Trial trial_of(const Case& model, std::shared_ptr<DevicePool> devices) {
  return {std::make_shared<const Case>(model), std::move(devices), {.device = "cpu"}, diagnose::steps_of(model)};
}

}  // namespace gradc
