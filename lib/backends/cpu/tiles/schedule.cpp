#include "backends/cpu/tiles/schedule.h"

#include <algorithm>
#include <span>
#include <utility>

#include "support/overloaded.h"

namespace gradc::cpu {
namespace {

constexpr int64_t kLargeGrid = 1 << 20;  // A smaller one is probably in the cache already.

bool applies_to_f32(const Instruction& instruction, Function function) {
  const auto* apply = instruction.as<inst::Apply>();
  return apply != nullptr && apply->function == function && instruction.type == DType::F32;
}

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
      schedule_.args.push_back(instruction.args);
      if (!instruction.is<inst::Reduce>()) continue;
      stages.resize(std::max<size_t>(stages.size(), stage_of[index]));
      stages[stage_of[index] - 1].push_back({Action::Kind::Compute, index});
    }
    if (!reduction_.is_down_rows) fuse_products_into_sums();
    std::vector<Action> reduced_stores;
    std::vector<Action> full_stores;
    for (int32_t index = 0; index < std::ssize(body_.stores); ++index) {
      const bool is_full = spread_of(body_.stores[index].access, grid_) == Spread::Full;
      (is_full ? full_stores : reduced_stores).push_back({Action::Kind::Store, index});
    }
    // Only the first stage would read from memory, which would then stand idle. So the stages fetch the next tile.
    // The first is busy with its own loads, and is spared if that leaves two.
    const auto sweeps = static_cast<int32_t>(stages.size() + (full_stores.empty() ? 0 : 1));
    if (sweeps > 1 && element_count(grid_.space) >= kLargeGrid && !reduction_.is_down_rows && !reduction_.spans_tiles)
      schedule_.prefetch_parts = std::clamp(sweeps - 1, 2, ChainOp::kMostParts);
    next_part_ = schedule_.prefetch_parts - sweeps;
    for (const std::vector<Action>& reductions : stages) add_stage(reductions, true);
    add_stage(reduced_stores, false);
    add_stage(full_stores, true);
    for (Schedule::Pass& pass : schedule_.passes) count_uses(pass.actions);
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

  void fuse_products_into_sums() {
    std::vector<int32_t> uses(body_.code.size());
    for (const Store& store : body_.stores) ++uses[store.value];
    for (const Instruction& instruction : body_.code) {
      for (const ValueId arg : instruction.args) ++uses[arg];
    }
    const auto is_vector = [&](ValueId value) { return varies(schedule_.spreads[value], Spread::PerColumn); };
    for (const ValueId value : body_.values()) {
      const auto* reduce = body_.code[value].as<inst::Reduce>();
      if (reduce == nullptr || reduce->function != Function::Add) continue;
      const ValueId term = body_.code[value].args[0];
      const Instruction& product = body_.code[term];
      if (applies_to_f32(product, Function::Mul) && uses[term] == 1 && std::ranges::all_of(product.args, is_vector))
        schedule_.args[value] = product.args;
    }
  }

  std::span<const ValueId> args_of(Action action) const {
    switch (action.kind) {
      case Action::Kind::Compute: return schedule_.args[action.index];
      case Action::Kind::Store: return {&body_.stores[action.index].value, 1};
      case Action::Kind::Prefetch: break;
    }
    return {};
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
    for (size_t index = 0; index < is_done_.size(); ++index) {
      if (is_cheaper_than_keeping(body_.code[index])) is_done_[index] = false;
    }
    std::vector<bool> is_needed(body_.code.size());
    for (const Action goal : goals) {
      for (const ValueId arg : args_of(goal)) is_needed[arg] = true;
    }
    for (size_t index = is_needed.size(); index-- > 0;) {
      if (is_done_[index]) is_needed[index] = false;
      for (const ValueId arg : schedule_.args[index]) {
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
    for (const Action goal : goals) add_depth_first(goal, actions);
    if (sweeps && next_part_++ >= 0) actions.push_back({Action::Kind::Prefetch, next_part_ - 1});
  }

  // One cheap step from a load, such as x - mean, costs less than the store and the cache that keeping it would.
  bool is_cheaper_than_keeping(const Instruction& instruction) const {
    if (!applies_to_f32(instruction, Function::Sub) && !applies_to_f32(instruction, Function::Mul)) return false;
    const ValueId a = instruction.args[0];
    return body_.code[a].is<inst::Load>() && schedule_.spreads[a] == Spread::Full &&
           schedule_.spreads[instruction.args[1]] != Spread::Full;
  }

  void count_uses(std::vector<Action>& actions) const {
    std::vector<int32_t> uses(body_.code.size());
    for (auto action = actions.rbegin(); action != actions.rend(); ++action) {
      if (action->kind == Action::Kind::Compute) action->uses = std::exchange(uses[action->index], 0);
      for (const ValueId arg : args_of(*action)) ++uses[arg];
    }
  }

  // Each value comes right after one of its arguments, which it then finds in the accumulator.
  void add_depth_first(Action goal, std::vector<Action>& actions) {
    std::vector<Action> pending = {goal};
    while (!pending.empty()) {
      const Action action = pending.back();
      // The first argument comes last, since that is where Where wants its condition.
      const std::span<const ValueId> args = args_of(action);
      const auto next = std::find_if(args.rbegin(), args.rend(), [&](ValueId arg) { return !is_done_[arg]; });
      if (next != args.rend()) {
        pending.push_back({Action::Kind::Compute, next->number()});
        continue;
      }
      pending.pop_back();
      actions.push_back(action);
      if (action.kind == Action::Kind::Compute) is_done_[action.index] = true;
    }
  }

  const Body& body_;
  const Grid& grid_;
  Reduction reduction_;
  std::vector<bool> is_done_;
  int32_t next_part_ = 0;  // To prefetch. It is negative for the stages that fetch none.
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
