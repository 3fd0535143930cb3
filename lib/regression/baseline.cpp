#include "regression/baseline.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc::regression {
namespace {

double read_time(const Json& json, std::string_view key) {
  const double time = within(key, [&] { return json.at(key).as_number(); });
  if (!(std::isfinite(time) && time > 0)) fail("{} must be more than 0, not {}", key, time);
  return time;
}

double half_spread(const Timing& timing) { return (timing.p90_us - timing.p10_us) / (timing.p90_us + timing.p10_us); }

}  // namespace

Timing read_baseline(const std::filesystem::path& path, const DeviceInfo& device, const Json& work) {
  const FileBytes bytes = map_file(path);
  return within(printable(path.native()), [&] {
    const Json json = parse_json(bytes.text());
    if (!json.is_object() || json.find("median_us") == nullptr)
      fail("a baseline is what '{}' prints", Option::WriteBaseline);
    if (const Json* saved = json.find("device"); saved != nullptr && saved->as_string() != device.id) {
      fail("it was measured on {}, and this run is on {}", in_quotes(saved->as_string()), in_quotes(device.id));
    }
    if (json.find("software") != nullptr && !device.is_software())
      fail("it was measured on a software device, and this run is on {}", printable(device.name));
    const Json* saved_work = json.find("work");
    for (const auto& [key, value] : work.as_object()) {
      const Json* saved = saved_work != nullptr ? saved_work->find(key) : nullptr;
      if (saved != nullptr && saved->dump() != value.dump())
        fail("it timed other work: {} was {}, and is now {}", printable(key), saved->dump(), value.dump());
    }
    const auto time_or_median = [&](std::string_view key) {
      return read_time(json, json.find(key) != nullptr ? key : "median_us");
    };
    return Timing{.median_us = read_time(json, "median_us"),
                  .p10_us = time_or_median("p10_us"),
                  .p90_us = time_or_median("p90_us")};
  });
}

Slowdown measure_slowdown(const Timing& now, const Timing& baseline, double least_noise) {
  return {baseline.median_us, now.median_us / baseline.median_us - 1,
          std::max(least_noise, half_spread(now) + half_spread(baseline))};
}

}  // namespace gradc::regression
