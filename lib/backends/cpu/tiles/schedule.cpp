#include "backends/cpu/tiles/schedule.h"

#include <algorithm>
#include <utility>

namespace gradc::cpu {
namespace {

using Kind = Instruction::Kind;

constexpr int64_t kLargeGrid = 1 << 20;  // A smaller one is probably in the cache already.

Spread operator|(Spread a, Spread b) { return static_cast<Spread>(static_cast<int>(a) | static_cast<int>(b)); }

class Scheduler {
 public:
  Scheduler(const Body& body, const Grid& grid, Reduction reduction)
      : body_(body), grid_(grid), reduction_(reduction), is_done_(body.code.size()) {}

  Schedule run() {
    const Spread reduced = reduction_.is_down_rows ? Spread::PerColumn : Spread::PerRow;
    std::vector<std::vector<Action>> stages;
    for (int32_t index = 0; index < std::ssize(body_.code); ++index) {
      const Instruction& instruction = body_.code[index];
      schedule_.spreads.push_back(instruction.kind == Kind::Reduce ? reduced : spread_from_inputs(instruction));
      if (instruction.kind != Kind::Reduce) continue;
      stages.resize(std::max<size_t>(stages.size(), instruction.stage + 1));
      stages[instruction.stage].push_back({Action::Kind::Compute, index});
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
  Spread spread_from_inputs(const Instruction& instruction) const {
    Spread spread = Spread::Uniform;
    switch (instruction.kind) {
      case Kind::Accumulator: return Spread::Full;
      case Kind::Inside:
        spread =
            spread_of({.element = Affine::constant(grid_.space.size(), 0), .guards = instruction.access.guards}, grid_);
        break;
      case Kind::Index:
      case Kind::Load:
      case Kind::Gather: spread = spread_of(instruction.access, grid_); break;
      default: break;
    }
    for (const int32_t arg : instruction.args) {
      if (arg >= 0) spread = spread | schedule_.spreads[arg];
    }
    return spread;
  }

  int32_t argument_of(Action goal) const {
    return goal.kind == Action::Kind::Store ? body_.stores[goal.index].value : body_.code[goal.index].args[0];
  }

  // Schedules the goals, and all that they still need.
  void add_stage(const std::vector<Action>& goals, bool sweeps) {
    if (goals.empty()) return;
    if (schedule_.passes.empty() || reduction_.spans_tiles) {
      schedule_.passes.push_back({{}, sweeps || !reduction_.spans_tiles});
      for (size_t index = 0; index < is_done_.size(); ++index) {
        if (body_.code[index].kind != Kind::Reduce) is_done_[index] = false;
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
      for (const int32_t arg : body_.code[index].args) {
        if (is_needed[index] && arg >= 0) is_needed[arg] = true;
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
      if (body_.code[next_prefetch_].kind != Kind::Load || schedule_.spreads[next_prefetch_] != Spread::Full) continue;
      actions.push_back({Action::Kind::Prefetch, next_prefetch_++});
      return;
    }
  }

  // One cheap step from a load, such as x - mean, costs less than the store and the cache that keeping it would.
  bool is_cheaper_than_keeping(const Instruction& instruction) const {
    const Function function = instruction.function;
    if (instruction.kind != Kind::Apply || instruction.type != DType::F32 ||
        (function != Function::Sub && function != Function::Mul))
      return false;
    const int32_t a = instruction.args[0];
    return body_.code[a].kind == Kind::Load && schedule_.spreads[a] == Spread::Full &&
           schedule_.spreads[instruction.args[1]] != Spread::Full;
  }

  void count_uses(std::vector<Action>& actions) const {
    std::vector<int32_t> uses(body_.code.size());
    for (auto action = actions.rbegin(); action != actions.rend(); ++action) {
      if (action->kind == Action::Kind::Store) ++uses[argument_of(*action)];
      if (action->kind != Action::Kind::Compute) continue;
      action->uses = std::exchange(uses[action->index], 0);
      for (const int32_t arg : body_.code[action->index].args) {
        if (arg >= 0) ++uses[arg];
      }
    }
  }

  // Each value comes right after one of its arguments, which it then finds in the accumulator.
  void add_depth_first(int32_t root, std::vector<Action>& actions) {
    std::vector<int32_t> pending = {root};
    while (!pending.empty()) {
      const int32_t index = pending.back();
      const int32_t arg = next_argument(index);
      if (arg >= 0 && !is_done_[index]) {
        pending.push_back(arg);
        continue;
      }
      pending.pop_back();
      if (!is_done_[index]) actions.push_back({Action::Kind::Compute, index});
      is_done_[index] = true;
    }
  }

  // The first argument comes last, since that is where Where wants its condition.
  int32_t next_argument(int32_t index) const {
    const auto& args = body_.code[index].args;
    const auto found =
        std::find_if(args.rbegin(), args.rend(), [&](int32_t arg) { return arg >= 0 && !is_done_[arg]; });
    return found == args.rend() ? -1 : *found;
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
