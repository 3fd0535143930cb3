// The commands of a launch, before any is recorded, and the memory that steers them: tables of addresses, the grids of
// indirect dispatches, and the state of loops.
//
// A short scan is written out pass by pass, each with its own addresses. A long one writes out some passes, and repeats
// them with shaders/loop.comp in between. A loop that may stop early runs that shader after every pass, and its
// dispatches are indirect, so that the device can skip them. So the size of a script does not grow with the passes.
#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "backends/vulkan/executable.h"

namespace gradc::vulkan {

namespace command {

struct Dispatch {
  VkPipeline pipeline;
  std::vector<uint64_t> push_constants;
  bool names_memory;  // Whether the second push constant is an offset into the script's memory.
  uint32_t groups;
  std::optional<int64_t> grid;  // Of an indirect dispatch, as such an offset.
  double operations;
};

struct Barrier {
  bool before_indirect = false;
};

struct Timestamp {
  uint32_t query;
};

struct BeginRepeat {};

struct EndRepeat {
  int64_t times;
  // With this, the host looks between two repeats, and stops once the device has cleared that one of the script's
  // flags.
  std::optional<size_t> flag;
};

}  // namespace command

using Command =
    std::variant<command::Dispatch, command::Barrier, command::Timestamp, command::BeginRepeat, command::EndRepeat>;

struct Script {
  std::vector<Command> commands;
  std::vector<uint64_t> memory;
  std::vector<size_t> offsets;  // The words of `memory` to which its address is yet to be added.
  std::vector<size_t> flags;    // Those that are to hold the address of a flag in the host's memory.
};

struct ScriptOptions {
  size_t first_kernel = 0;
  size_t end_kernel = 0;
  std::span<const int64_t> passes_made{};  // As in a Launch.
  bool every_kernel_waits = false;
  bool times_kernels = false;  // With a timestamp before the first, and after each.
};

Script write_script(const Executable& executable, const ScriptOptions& options);
Script write_packing_script(const Executable& executable);

}  // namespace gradc::vulkan
