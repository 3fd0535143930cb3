// The flags that say what diff compares, which shrink shares.
#pragma once

#include <string>
#include <vector>

#include "diagnose/diff.h"
#include "graph_flags.h"

namespace gradc::cli {

struct DiffFlags {
  std::string devices = "cpu,vulkan";
  numerics::GivenTolerance tolerance{};
  std::string steps{};
  bool graph_steps = false;
  int repeat = 1;
  bool check_finite = false;

  std::vector<Flag> flags();
  diagnose::DiffOptions options() const;
  // Calls `visit` with each step that the flags ask for, and the folder that its files are relative to.
  void for_each_step(const Case& model,
                     const std::function<void(const Json& step, const std::filesystem::path& folder)>& visit) const;
};

// The software device among the two, or else either, for software_line and mark_software.
const DeviceInfo& device_to_mark(const diagnose::DiffOptions& options, DevicePool& devices);

// The command that diffs the steps of a graph file, with those of the flags that a file cannot hold.
std::string diff_command_line(const std::string& file, const GraphFlags& graph, const DiffFlags& diff);

}  // namespace gradc::cli
