// The budgets that `gradc test --update` writes into `expect.stats`.
#include "regression/goldens.h"

#include <algorithm>
#include <array>
#include <set>

namespace gradc::regression {
namespace {

constexpr std::array<std::string_view, 4> kBudgets = {"launches", "uploads", "downloads", "arena_bytes"};

// The range of one stat over the devices that a bound applies to.
struct MeasuredStat {
  int64_t least = std::numeric_limits<int64_t>::max();
  int64_t most = 0;
  std::set<std::string> kinds{};

  MeasuredStat(std::string_view name, const std::vector<CallResult>& runs, const StatBound& bound) {
    for (const CallResult& run : runs) {
      if (!bound.applies_to(run.device)) continue;
      const auto stats = run.stats.named();
      const int64_t value = std::ranges::find(stats, name, &decltype(stats)::value_type::first)->second;
      least = std::min(least, value);
      most = std::max(most, value);
      kinds.insert(kind_of_device(run.device));
    }
  }

  bool covers(std::vector<std::string> wanted) const {
    if (wanted.empty()) wanted = {"cpu", "ref", "vulkan"};
    return std::ranges::all_of(wanted, [&](const std::string& kind) { return kinds.contains(kind); });
  }
};

// Widens a bound to hold what was measured. A budget also takes in the devices that ran, and tightens if every
// device that it binds was measured.
Json refitted(Json json, std::string_view name, const std::vector<CallResult>& runs, bool is_budget,
              const std::vector<std::string>& all_kinds) {
  StatBound bound = StatBound::parse(json);
  if (is_budget && !bound.devices.empty()) {
    std::set<std::string> kinds = MeasuredStat(name, runs, {}).kinds;
    kinds.insert(bound.devices.begin(), bound.devices.end());
    if (kinds.size() > bound.devices.size()) json.set("devices", Json::Array(kinds.begin(), kinds.end()));
    bound.devices.assign(kinds.begin(), kinds.end());
  }
  const MeasuredStat measured(name, runs, bound);
  if (measured.kinds.empty()) return json;
  if (!json.is_object()) {
    if (measured.least == measured.most) return measured.most;
    return Json::Object{{"min", measured.least}, {"max", measured.most}};
  }
  const bool tightens =
      is_budget && json.find("max") != nullptr && measured.covers(bound.devices.empty() ? all_kinds : bound.devices);
  if (measured.least < bound.min) json.set("min", measured.least);
  if (measured.most > bound.max || tightens) json.set("max", measured.most);
  return json;
}

}  // namespace

Json refit_stats(Json stats, const std::vector<CallResult>& runs, const std::vector<std::string>& kinds) {
  for (const auto& stat : Stats{}.named()) {
    const std::string_view name = stat.first;
    const bool is_budget = std::ranges::count(kBudgets, name) > 0;
    if (const Json* bound = stats.find(name)) {
      stats.set(name, within(name, [&] { return refitted(*bound, name, runs, is_budget, kinds); }));
    } else if (is_budget) {
      const MeasuredStat measured(name, runs, {});
      Json& budget = stats.set(name, Json::Object{{"max", measured.most}});
      if (!measured.covers(kinds)) budget.set("devices", Json::Array(measured.kinds.begin(), measured.kinds.end()));
    }
  }
  return stats;
}

}  // namespace gradc::regression
