#include "runtime/benchmark.h"

#include <algorithm>
#include <chrono>

#include "device/device.h"

namespace gradc {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kFewestCalls = 5;
constexpr double kWarmUpShare = 0.2;
constexpr double kGpuWarmUpSeconds = 0.5;  // An H100 runs several times slower for up to 0.3 s of work.

double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

// Sorts `times`.
double percentile(std::vector<double>& times, double share) {
  std::ranges::sort(times);
  return times[static_cast<size_t>(share * static_cast<double>(times.size()))];
}

}  // namespace

Timing time_calls(Session& session, const Step& step, double seconds) {
  Timing timing;
  const auto timed_call = [&] {
    const Clock::time_point start = Clock::now();
    timing.stats = session.call(step).stats;
    return microseconds_since(start);
  };
  session.generate_tensors();  // Drawing random numbers is not compiling.
  const double first_us = timed_call();
  const double warm_up =
      std::max(kWarmUpShare * seconds, session.device().info().is_hardware_gpu ? kGpuWarmUpSeconds : 0);
  for (const Clock::time_point start = Clock::now(); microseconds_since(start) < warm_up * 1e6;) timed_call();

  std::vector<double> times;
  for (const Clock::time_point start = Clock::now();
       times.size() < kFewestCalls || microseconds_since(start) < seconds * 1e6;) {
    times.push_back(timed_call());
  }
  timing.median_us = percentile(times, 0.5);
  timing.min_us = percentile(times, 0);
  timing.p10_us = percentile(times, 0.1);
  timing.p90_us = percentile(times, 0.9);
  timing.calls = std::ssize(times);
  timing.compile_ms = std::max(first_us - timing.median_us, 0.0) / 1e3;
  return timing;
}

std::vector<KernelTiming> time_kernels(Session& session) {
  Inspector* inspector = session.inspect();
  if (inspector == nullptr) return {};
  const Plan& plan = inspector->plan();
  std::vector<std::vector<double>> times(plan.kernels.size());
  for (size_t pass = 0; pass < kFewestCalls; ++pass) {
    const std::vector<KernelTime> profile = inspector->profile();
    for (size_t i = 0; i < profile.size(); ++i) times[i].push_back(profile[i].duration_us);
  }
  std::vector<KernelTiming> kernels;
  for (size_t i = 0; i < times.size() && !times[i].empty(); ++i) {
    const Kernel& kernel = plan.kernels[i];
    kernels.push_back(
        {std::string(kind_of(kernel)), format_extent(kernel), plan.label(kernel), percentile(times[i], 0.5)});
  }
  return kernels;
}

}  // namespace gradc
