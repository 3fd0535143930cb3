// A call's tensors and stats, as text and as JSON.
#pragma once

#include <string>
#include <vector>

#include "graph_flags.h"
#include "runtime/benchmark.h"

namespace gradc::cli {

// For a person: a heading, then aligned rows, with the middle of a long axis left out.
std::string format_tensor(const std::string& name, const Tensor& tensor);
std::string format_stats(const Stats& stats);
Json stats_json(const Stats& stats);
std::string format_kernels(const std::vector<KernelTiming>& kernels);
Json kernels_json(const std::vector<KernelTiming>& kernels);
// Prints it as --json and --stats ask. JSON leaves out the values that are written, already or to `out`.
void show_result(const CallResult& result, const DeviceInfo& device, const GraphFlags& flags,
                 const std::filesystem::path& out, bool is_written = false);

}  // namespace gradc::cli
