// A device with a fault planted in it, and a graph of 200 nodes to find it in.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "diagnose/trial.h"

namespace gradc {

struct Plant {
  std::string device = "cpu";
  // Whether the device, as it was opened, has the fault.
  std::function<bool(const Device&)> is_in = [](const Device&) { return true; };
  // May change the plan that the device records, and where its buffers are.
  std::function<void(Plan& plan, std::span<Location> buffers)> on_record{};
  // May change each launch. `replays` counts the recording's earlier calls.
  std::function<void(Launch& launch, const Plan& plan, std::span<const Location> buffers, int replays)> on_launch{};
  // Runs after each launch's kernels, before its downloads.
  std::function<void(Device& device, const Launch& launch, const Plan& plan, std::span<const Location> buffers)>
      after{};
};

std::shared_ptr<DevicePool> pool_with(const Plant& plant);

// Turns one function into another in the kernels that compute the node with this label, such as "grad.h".
Plant swapping(const std::string& label, Function from, Function to, bool only_when_fused = false);

// The same, but in the compiled graph too, as if a pass had done it.
Plant miscompiling(const std::string& label, Function from, Function to);

// Of a Vulkan device.
bool overlaps_kernels(const Device& device);
bool may_use_matrix_units(const Device& device);

// The last buffer that holds a value with this label, or -1.
BufferId buffer_of(const Plan& plan, const std::string& label);

// 33 residual layers of fcN, actN, gateN, sinN, mixN and sumN, then a loss. The input `shift` joins in mix20.
Case tower(const std::string& steps = "[{}]");

Case model_of(const std::string& text);
diagnose::Trial trial_of(const Case& model, std::shared_ptr<DevicePool> devices);

}  // namespace gradc
