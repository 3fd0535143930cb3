#include "backends/cpu/tiles/schedule.h"

#include <algorithm>
#include <utility>

#include "support/overloaded.h"

namespace gradc::cpu {
namespace {

constexpr int64_t kLargeGrid = 1 << 20;  // A smaller one is probably in the cache already.

Spread operator|(Spread a, Spread b) { return static_cast<Spread>(static_cast<int>(a) | static_cast<int>(b)); }

class Scheduler {
 public:
  Scheduler(const Body& body, const Grid& grid, Reduction reduction)
      : body_(body), grid_(grid), reduction_(reduction), is_done_(body.code.size()) {}

  Schedule run() {
    const std::vector<int32_t> stage_of = reduction_stages(body_);
    std::vector<std::vector<Action>> stages;
    for (int32_t index = 0; index < std::ssize(body_.code); ++index) {
      const Instruction& instruction = body_.code[index];
      schedule_.spreads.push_back(spread_of_result(instruction));
      if (!instruction.is<inst::Reduce>()) continue;
      stages.resize(std::max<size_t>(stages.size(), stage_of[index] + 1));
      stages[stage_of[index]].push_back({Action::Kind::Compute, index});
    }
    std::vector<Action> reduced_stores;
    std::vector<Action> full_stores;
    for (int32_t index = 0; index < std::ssize(body_.stores); ++index) {
      const bool is_full = spread_of(body_.stores[index].access, grid_) == Spread::Full;
      (is_full ? full_stores : reduced_stores).push_back({Action::Kind::Store, index});
    }
    for (const std::vector<Action>& reductions : stages) add_stage(reductions, true);
    add_stage(reduced_stores, false);
    add_stage(full_stores, true);
    for (Schedule::Sweep& pass : schedule_.passes) count_uses(pass.actions);
    return std::move(schedule_);
  }

 private:
  Spread spread_of_result(const Instruction& instruction) const {
    Spread of_args = Spread::Uniform;
    for (const ValueId arg : instruction.args) of_args = of_args | schedule_.spreads[arg];
    return visit_cases(
        instruction.operation, [&](const inst::Accumulator&) { return Spread::Full; },
        [&](const inst::Reduce&) { return reduction_.is_down_rows ? Spread::PerColumn : Spread::PerRow; },
        [&](const inst::Index& index) { return spread_of({.element = index.index}, grid_); },
        [&](const inst::Inside& inside) {
          return spread_of({.element = Affine::constant(grid_.space.size(), 0), .guards = inside.guards}, grid_);
        },
        [&](const OneOf<inst::Load, inst::Gather> auto& read) { return spread_of(read.access, grid_) | of_args; },
        [&](const OneOf<inst::Constant, inst::Apply, inst::Convert, inst::Narrow, inst::Check> auto&) {
          return of_args;
        });
  }

  ValueId argument_of(Action goal) const {
    return goal.kind == Action::Kind::Store ? body_.stores[goal.index].value : body_.code[goal.index].args[0];
  }

  // Schedules the goals, and all that they still need.
  void add_stage(const std::vector<Action>& goals, bool sweeps) {
    if (goals.empty()) return;
    if (schedule_.passes.empty() || reduction_.spans_tiles) {
      schedule_.passes.push_back({{}, sweeps || !reduction_.spans_tiles});
      for (size_t index = 0; index < is_done_.size(); ++index) {
        if (!body_.code[index].is<inst::Reduce>()) is_done_[index] = false;
      }
    }
    std::vector<Action>& actions = schedule_.passes.back().actions;
    const bool follows_stage = !actions.empty();
    for (size_t index = 0; index < is_done_.size(); ++index) {
      if (is_cheaper_than_keeping(body_.code[index])) is_done_[index] = false;
    }
    std::vector<bool> is_needed(body_.code.size());
    for (const Action goal : goals) is_needed[argument_of(goal)] = true;
    for (size_t index = is_needed.size(); index-- > 0;) {
      if (is_done_[index]) is_needed[index] = false;
      for (const ValueId arg : body_.code[index].args) {
        if (is_needed[index]) is_needed[arg] = true;
      }
    }
    for (const Spread spread : {Spread::Uniform, Spread::PerRow, Spread::PerColumn}) {
      for (int32_t index = 0; index < std::ssize(is_needed); ++index) {
        if (!is_needed[index] || schedule_.spreads[index] != spread) continue;
        actions.push_back({Action::Kind::Compute, index});
        is_done_[index] = true;
      }
    }
    for (const Action goal : goals) {
      add_depth_first(argument_of(goal), actions);
      actions.push_back(goal);
      if (goal.kind == Action::Kind::Compute) is_done_[goal.index] = true;
    }
    // Later stages read nothing from memory, which would otherwise stand idle.
    const bool is_large = element_count(grid_.space) >= kLargeGrid;
    if (follows_stage && sweeps && is_large && !reduction_.is_down_rows) add_prefetch(actions);
  }

  void add_prefetch(std::vector<Action>& actions) {
    for (; next_prefetch_ < std::ssize(body_.code); ++next_prefetch_) {
      if (!body_.code[next_prefetch_].is<inst::Load>() || schedule_.spreads[next_prefetch_] != Spread::Full) continue;
      actions.push_back({Action::Kind::Prefetch, next_prefetch_++});
      return;
    }
  }

  // One cheap step from a load, such as x - mean, costs less than the store and the cache that keeping it would.
  bool is_cheaper_than_keeping(const Instruction& instruction) const {
    const auto* apply = instruction.as<inst::Apply>();
    if (apply == nullptr || instruction.type != DType::F32 ||
        (apply->function != Function::Sub && apply->function != Function::Mul))
      return false;
    const ValueId a = instruction.args[0];
    return body_.code[a].is<inst::Load>() && schedule_.spreads[a] == Spread::Full &&
           schedule_.spreads[instruction.args[1]] != Spread::Full;
  }

  void count_uses(std::vector<Action>& actions) const {
    std::vector<int32_t> uses(body_.code.size());
    for (auto action = actions.rbegin(); action != actions.rend(); ++action) {
      if (action->kind == Action::Kind::Store) ++uses[argument_of(*action)];
      if (action->kind != Action::Kind::Compute) continue;
      action->uses = std::exchange(uses[action->index], 0);
      for (const ValueId arg : body_.code[action->index].args) ++uses[arg];
    }
  }

  // Each value comes right after one of its arguments, which it then finds in the accumulator.
  void add_depth_first(ValueId root, std::vector<Action>& actions) {
    std::vector<ValueId> pending = {root};
    while (!pending.empty()) {
      const ValueId value = pending.back();
      // The first argument comes last, since that is where Where wants its condition.
      const std::vector<ValueId>& args = body_.code[value].args;
      const auto next = std::find_if(args.rbegin(), args.rend(), [&](ValueId arg) { return !is_done_[arg]; });
      if (next != args.rend() && !is_done_[value]) {
        pending.push_back(*next);
        continue;
      }
      pending.pop_back();
      if (!is_done_[value]) actions.push_back({Action::Kind::Compute, value.number()});
      is_done_[value] = true;
    }
  }

  const Body& body_;
  const Grid& grid_;
  Reduction reduction_;
  std::vector<bool> is_done_;
  int32_t next_prefetch_ = 0;
  Schedule schedule_;
};

}  // namespace

// Along a group with no axes everything counts as varying, so that a grid of one row needs no steps to repeat values.
Spread spread_of(const Access& access, const Grid& grid) {
  return (grid.rows.empty() || moves_along(access, grid.rows) ? Spread::PerRow : Spread::Uniform) |
         (grid.columns.empty() || moves_along(access, grid.columns) ? Spread::PerColumn : Spread::Uniform);
}

Schedule schedule_body(const Body& body, const Grid& grid, Reduction reduction) {
  return Scheduler(body, grid, reduction).run();
}

}  // namespace gradc::cpu
