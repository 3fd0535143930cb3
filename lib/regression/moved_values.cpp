#include "regression/moved_values.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "numerics/compare.h"

namespace gradc::regression {
namespace {

// The probes move only tensors, and are few. A sum in another order moves a node by a few times as much.
constexpr double kProbeMargin = 8;
// Of its allowance. A node that is past this may be where a change began that is only later past all doubt.
constexpr double kDoubtfulShare = 0.3;
constexpr int kMostLookalikes = 64;

// A tensor is rounded once, and a node many times.
double least_allowance(const ValueSummary& value) {
  const double share = is_narrow(value.dtype) ? 0.25 : value.is_node() ? 1e-2 : 2e-3;
  return share * numerics::default_rtol(value.dtype);
}

// Pairs each value with what it was. Exporters number their nodes, so the contents count for more than the name.
class ValueMatcher {
 public:
  ValueMatcher(const StepSummary& old, const StepSummary& now, const std::vector<double>& allowances)
      : old_(old.values), now_(now.values), allowances_(allowances), olds_(now_.size()) {
    for (const ValueSummary& value : old_) by_name_.emplace(value.name, &value);
  }

  std::vector<const ValueSummary*> run() && {
    for (size_t i = 0; i < now_.size(); ++i) {
      if (const ValueSummary* old = namesake(i); old != nullptr && is_same(*old, i)) pair(i, old);
    }
    for (const bool nodes : {false, true}) {
      if (has_other_names(nodes)) pair_by_contents(nodes);
    }
    for (size_t i = 0; i < now_.size(); ++i) {
      const ValueSummary* old = namesake(i);
      if (olds_[i] == nullptr && old != nullptr && !paired_.contains(old) && !names_shift_) pair(i, old);
    }
    pair_in_order();
    return std::move(olds_);
  }

 private:
  const ValueSummary* namesake(size_t i) const {
    const auto found = by_name_.find(now_[i].name);
    return found != by_name_.end() && found->second->is_node() == now_[i].is_node() ? found->second : nullptr;
  }

  bool is_same(const ValueSummary& old, size_t i) const { return change_between(old, now_[i]) <= allowances_[i]; }

  void pair(size_t i, const ValueSummary* old) { paired_.insert(olds_[i] = old); }

  // Where no name has come or gone, two values that have swapped places have both moved.
  bool has_other_names(bool nodes) const {
    int64_t kept = 0;
    for (size_t i = 0; i < now_.size(); ++i) kept += now_[i].is_node() == nodes && namesake(i) != nullptr ? 1 : 0;
    return kept != std::ranges::count(old_, nodes, &ValueSummary::is_node) ||
           kept != std::ranges::count(now_, nodes, &ValueSummary::is_node);
  }

  void pair_by_contents(bool nodes) {
    std::multimap<double, const ValueSummary*> by_total;
    for (const ValueSummary& old : old_) {
      if (old.is_node() == nodes) by_total.emplace(total_of(old), &old);
    }
    for (size_t i = 0; i < now_.size(); ++i) {
      if (olds_[i] != nullptr || now_[i].is_node() != nodes) continue;
      const double reach = 4 * allowances_[i] * now_[i].rms;
      const ValueSummary* best = nullptr;
      auto near = by_total.lower_bound(total_of(now_[i]) - reach);
      for (int seen = 0; near != by_total.end() && near->first <= total_of(now_[i]) + reach; ++near) {
        // A new name for a value that another node has too is a harmless copy. An old name for it is a change.
        const bool is_free = !paired_.contains(near->second);
        if (is_same(*near->second, i) && (is_free || namesake(i) == nullptr || paired_.contains(namesake(i)))) {
          if (best == nullptr || is_free) best = near->second;
          if (is_free) break;
        }
        if (++seen == kMostLookalikes) break;
      }
      if (best == nullptr) continue;
      names_shift_ |= !paired_.contains(best) && namesake(i) != nullptr;
      pair(i, best);
    }
  }

  // A small tensor leaves any one of its sums at 0, so they are sorted by the total.
  static double total_of(const ValueSummary& value) {
    double total = 0;
    for (const double sum : value.sketch) total += sum;
    return total;
  }

  // What has both a new name and new contents is taken to be the next of its kind that is left.
  void pair_in_order() {
    const auto kind_of = [](const ValueSummary& value) {
      return value.kind + value.op + format_type(value.dtype, value.shape);
    };
    std::multimap<std::string, const ValueSummary*> left;
    for (const ValueSummary& old : old_) {
      if (!paired_.contains(&old)) left.emplace(kind_of(old), &old);
    }
    for (size_t i = 0; i < now_.size(); ++i) {
      if (olds_[i] != nullptr) continue;
      const auto next = left.lower_bound(kind_of(now_[i]));
      if (next == left.end() || next->first != kind_of(now_[i])) continue;
      olds_[i] = next->second;
      left.erase(next);
    }
  }

  const std::vector<ValueSummary>& old_;
  const std::vector<ValueSummary>& now_;
  const std::vector<double>& allowances_;
  std::vector<const ValueSummary*> olds_;
  std::unordered_map<std::string_view, const ValueSummary*> by_name_;
  std::unordered_set<const ValueSummary*> paired_;
  bool names_shift_ = false;  // Whether a value has taken the name of another, so that names prove nothing.
};

// The nodes from which a change runs unbroken to a root. Any other has been made up for, as by a later transpose.
std::vector<size_t> nodes_on_changed_paths(const StepSummary& now, const std::vector<double>& excesses,
                                           const Model& model, const std::vector<std::string>& roots) {
  std::unordered_set<std::string_view> reached(roots.begin(), roots.end());
  std::vector<size_t> nodes;
  for (size_t i = now.values.size(); i-- > 0 && now.values[i].is_node();) {
    if (excesses[i] <= kDoubtfulShare || !reached.contains(now.values[i].name)) continue;
    nodes.push_back(i);
    for (const Argument& argument : model.nodes[model.symbol(now.values[i].name).index].args) {
      if (argument.kind == Argument::Kind::Name) reached.insert(argument.name);
    }
  }
  std::ranges::reverse(nodes);
  return nodes;
}

}  // namespace

std::vector<double> rounding_allowances(const StepSummary& step, const std::vector<const StepSummary*>& probes) {
  std::vector<double> allowances;
  for (size_t i = 0; i < step.values.size(); ++i) {
    const ValueSummary& value = step.values[i];
    double noise = 0;
    for (const StepSummary* probe : probes) {
      if (value.has_type_of(probe->values[i])) noise = std::max(noise, change_between(value, probe->values[i]));
    }
    allowances.push_back(least_allowance(value) + kProbeMargin * noise);
  }
  return allowances;
}

MovedValues find_moved_values(const StepSummary& old, const StepSummary& now, const std::vector<double>& allowances,
                              const Model& model, const std::vector<std::string>& roots) {
  const std::vector<const ValueSummary*> olds = ValueMatcher(old, now, allowances).run();
  MovedValues moved;
  std::vector<double> excesses;  // Each change over its allowance.
  for (size_t i = 0; i < olds.size(); ++i) {
    const ValueSummary& value = now.values[i];
    const double change = olds[i] != nullptr ? change_between(*olds[i], value) : HUGE_VAL;
    excesses.push_back(change > 0 ? change / allowances[i] : 0);
    if (!value.is_node() && excesses[i] > 1) moved.tensors.push_back({&value, olds[i]});
  }
  const std::vector<size_t> suspects = nodes_on_changed_paths(now, excesses, model, roots);
  double worst = 0;
  for (const size_t i : suspects) worst = std::max(worst, olds[i] != nullptr ? excesses[i] : 0);
  // With no old node past its allowance, a new one is at fault only if it is a root.
  const bool has_new_root = std::ranges::any_of(suspects, [&](size_t i) {
    return olds[i] == nullptr && std::ranges::find(roots, now.values[i].name) != roots.end();
  });
  if (worst <= 1 && !has_new_root) return moved;
  for (const size_t i : suspects) {
    if (excesses[i] <= std::min(worst / 4, 1.0) || (!moved.nodes.empty() && olds[i] == nullptr)) continue;
    moved.nodes.push_back({&now.values[i], olds[i]});
    if (olds[i] != nullptr) break;
  }
  return moved;
}

}  // namespace gradc::regression
