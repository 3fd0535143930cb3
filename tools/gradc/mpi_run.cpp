#include "mpi_run.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "backends/backends.h"
#include "interrupt.h"
#include "mpi/host.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

void take_share_of_host(mpi::World& world, GraphFlags& flags) {
  const mpi::HostShare share = mpi::find_host_share(world);
  if (flags.threads == 0) flags.threads = share.cores;
  const DeviceOptions options{.threads = flags.threads, .limits = flags.limits};
  if (flags.device.empty() || flags.device == "vulkan") {
    const auto gpus = std::ranges::count(list_vulkan_devices(options), true, &DeviceInfo::is_hardware_gpu);
    if (gpus > 0) flags.device = fmt::format("vulkan:{}", share.rank_on_host % gpus);
  }
  const std::string device = device_id(flags.device, options);
  const auto counted = [](int count, std::string_view one, std::string_view many) {
    return fmt::format("{} {}", count, count == 1 ? one : many);
  };
  write_note(fmt::format("gradc: note: {} on {}; the first runs on {}{}", counted(world.size(), "process", "processes"),
                         counted(share.hosts, "host", "hosts"), device,
                         device == "cpu" ? " with " + counted(flags.threads, "thread", "threads") : ""));
}

// Of the process with the lowest rank that has one. It says which that is, unless all have the same.
std::optional<Error> first_error(mpi::World& world, const std::optional<Error>& own) {
  const std::vector<std::string> kinds = world.share_at_end(own ? std::to_string(static_cast<int>(own->kind())) : "");
  const auto first = static_cast<size_t>(std::ranges::find_if_not(kinds, &std::string::empty) - kinds.begin());
  if (first == kinds.size()) return std::nullopt;
  const std::vector<std::string> messages = world.share_at_end(own ? own->what() : "");
  const std::vector<std::string> hosts = world.share_at_end(mpi::host_name());
  const bool is_common = std::ranges::count(messages, messages[first]) == world.size();
  const std::string place = is_common ? "" : fmt::format("process {} on {}: ", first, printable(hosts[first]));
  return Error(static_cast<ErrorKind>(std::stoi(kinds[first])), place + messages[first]);
}

}  // namespace

ExitStatus run_under_mpi(GraphFlags& flags, const std::function<ExitStatus(mpi::World&)>& command) {
  ::setenv("NO_COLOR", "1", 1);  // mpirun makes standard output a terminal, wherever its own goes.
  mpi::World world = mpi::World::join();
  if (!world.leads()) keep_quiet();
  // Both launchers pass this one on and then wait, where mpirun follows SIGTERM with SIGKILL after a second.
  interrupt_on(SIGUSR1);
  ExitStatus status = ExitStatus::Success;
  std::optional<Error> own;
  try {
    take_share_of_host(world, flags);
    status = command(world);
  } catch (...) {
    if (!world.is_abandoned_by_another()) {
      own = current_error();
      world.abandon();
    }
  }
  if (const std::optional<Error> error = first_error(world, own))
    status = world.leads() ? report_error(*error, flags.json) : ExitStatus::Success;
  // The launcher ends the rest as soon as one fails, so none leaves until the first has said all it has to.
  for (const std::string& other : world.share_at_end(std::to_string(static_cast<int>(status))))
    status = std::max(status, static_cast<ExitStatus>(std::stoi(other)));
  return status;
}

}  // namespace gradc::cli
