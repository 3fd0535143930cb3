#include "backends/vulkan/capabilities.h"

#include <algorithm>
#include <sstream>

#include "support/error.h"
#include "support/text.h"

namespace gradc::vulkan {
namespace {

void drop_matrices(Capabilities& capabilities, std::string reason) {
  capabilities.why_no_matrices = std::move(reason);
  capabilities.f16_matrices = capabilities.bf16_matrices = capabilities.converts_matrices = false;
}

std::string describe_matrices(const Capabilities& capabilities) {
  if (!capabilities.f16_matrices) return fmt::format("no ({})", capabilities.why_no_matrices);
  const auto [rows, columns, depth] = capabilities.matrix;
  return fmt::format("f16{}, at {}x{}x{}", capabilities.bf16_matrices ? ", bf16" : "", rows, columns, depth);
}

void apply_profile(Capabilities& capabilities, std::string_view profile) {
  if (profile == "minimum") {
    const Capabilities least;
    capabilities.max_threads = least.max_threads;
    capabilities.shared_bytes = least.shared_bytes;
    capabilities.push_constant_bytes = least.push_constant_bytes;
    capabilities.register_bytes = least.register_bytes;
    capabilities.most_matrix_sums = std::min(capabilities.most_matrix_sums, least.most_matrix_sums);
    capabilities.max_groups = least.max_groups;
    capabilities.max_allocation = least.max_allocation;
    capabilities.max_buffer = least.max_buffer;
    capabilities.rounds_to_f16 = capabilities.has_byte_dots = capabilities.fuses_fma = false;
  } else if (profile == "poor-tiles") {
    for (Tiling& tiling : capabilities.tilings)
      tiling.rate = tiling.lone_rate = (tiling.uses_matrices() ? 1e5 : 4e3) / tiling.rate;
  } else if (profile == "no-f64") {
    capabilities.has_f64 = false;
  } else {
    ensure(profile == "no-subgroups", "a device is given only its own profiles");
    capabilities.subgroup_size = 1;
    if (capabilities.f16_matrices || capabilities.bf16_matrices) drop_matrices(capabilities, "they need subgroups");
  }
}

}  // namespace

Capabilities restricted(Capabilities capabilities, const DeviceOptions& options) {
  std::istringstream limits(options.limits);
  for (std::string profile; std::getline(limits, profile, ',');) apply_profile(capabilities, profile);
  if (!options.matrix_units) drop_matrices(capabilities, "turned off");
  return capabilities;
}

std::vector<std::pair<std::string, std::string>> describe(const Capabilities& capabilities) {
  return {
      {"matrix units", describe_matrices(capabilities)},
      {"integer dot products", capabilities.has_byte_dots ? "yes" : "no"},
      {"shares host memory", capabilities.shares_memory ? "yes" : "no"},
      {"f64", capabilities.has_f64 ? "yes" : "no"},
      {"subgroups", capabilities.subgroup_size > 1 ? fmt::format("{} threads", capabilities.subgroup_size) : "no"},
      {"workgroup",
       fmt::format("{} threads, {} shared", capabilities.max_threads, format_bytes(capabilities.shared_bytes))},
      {"workgroups in a dispatch", std::to_string(capabilities.max_groups)},
      {"largest buffer", format_bytes(capabilities.max_buffer)},
  };
}

}  // namespace gradc::vulkan
