// Plays the tasks in order, and treats the arena as a cache. This is dynamic tensor rematerialisation (Kirisame and
// others, 2021), but at compile time, so that each value's next use is known.
//
// The value to drop is the one that frees the most bytes for the longest time, at the least cost. That cost includes
// all the dropped values that it would join up with, which leaves evenly spaced checkpoints along a deep network.
// A dropped value's task is *owed*, and *claims* the values that it reads: each stays live, or is owed in its turn.
#include <algorithm>
#include <cmath>
#include <optional>
#include <queue>
#include <span>
#include <tuple>

#include "compiler/tasks.h"

namespace gradc::compiler {
namespace {

// These keep the plan's size, and the time to find it, linear in the tasks.
constexpr int kMostRunsOfTask = 8;
constexpr size_t kMostTasksOwedAtOnce = 64;
constexpr size_t kMostClaimersSeen = 8;

// Scores fall as time goes on, so a candidate's is an upper bound. One that is still this near it is taken as the best.
constexpr double kFreshEnough = 0.9;

// Groups of owed tasks that touch, each with its total cost. A task that leaves does not split its group.
class OwedGroups {
 public:
  size_t add(double cost) {
    parents_.push_back(parents_.size());
    costs_.push_back(cost);
    return parents_.back();
  }

  size_t root(size_t member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

  double& cost(size_t member) { return costs_[root(member)]; }

  void join(size_t a, size_t b) {
    a = root(a);
    b = root(b);
    if (a == b) return;
    costs_[std::min(a, b)] = costs_[a] + costs_[b];
    parents_[std::max(a, b)] = std::min(a, b);
  }

 private:
  std::vector<size_t> parents_;
  std::vector<double> costs_;
};

class TaskRepeater {
 public:
  TaskRepeater(const TaskGraph& graph, const Runs& order, int64_t limit)
      : graph_(graph), order_(order), limit_(limit), tasks_(graph.tasks.size()), values_(graph.versions.size()) {
    for (int64_t time = std::ssize(order) - 1; time >= 0; --time) {
      for (const VersionId read : graph.tasks[order[time]].reads) values_[read].uses.push_back(time);
    }
  }

  Runs run() && {
    for (; now_ < std::ssize(order_); ++now_) run_with_what_it_lacks(order_[now_]);
    return std::move(runs_);
  }

 private:
  struct TaskState {
    int runs = 0;
    std::optional<size_t> group{};  // While it is owed.
    int64_t seen_in = 0;            // The latest search to reach it.
  };

  struct ValueState {
    std::vector<int64_t> uses{};  // The times of those to come, the latest first.
    bool is_live = false;
    int pins = 0;  // By tasks that are about to run.
    int claims = 0;
    std::vector<TaskId> claimers{};
    int64_t claimed_until = 0;
    int64_t offer = 0;  // Only its latest entry among the candidates counts.
    int64_t patience = 1;
    int64_t seen_in = 0;

    bool is_wanted() const { return claims > 0 || !uses.empty(); }
    int64_t next_use() const { return uses.empty() ? claimed_until : uses.back(); }
    int64_t last_use() const { return std::max(uses.empty() ? 0 : uses.front(), claims > 0 ? claimed_until : 0); }
  };

  struct Candidate {
    double priority;
    VersionId value;
    int64_t offer;
    // Of equals, the oldest value goes first.
    bool operator<(const Candidate& other) const {
      return std::tie(priority, other.value) < std::tie(other.priority, value);
    }
  };

  // What dropping a value leads to.
  struct Debt {
    std::vector<TaskId> tasks{};   // That become owed.
    std::vector<size_t> groups{};  // That they touch.
    double byte_time = 0;          // That is freed, less what keeping their inputs for longer takes.
  };

  void run_with_what_it_lacks(TaskId goal) {
    std::vector<std::pair<TaskId, size_t>> pending = {{goal, 0}};  // With how many of its reads each has pinned.
    while (!pending.empty()) {
      const auto [id, pinned] = pending.back();
      const std::vector<VersionId>& reads = graph_.tasks[id].reads;
      if (pinned == reads.size()) {
        run_task(id);
        pending.pop_back();
      } else if (values_[reads[pinned]].is_live) {
        ++values_[reads[pending.back().second++]].pins;
      } else {
        pending.emplace_back(graph_.versions[reads[pinned]].writer, 0);
      }
    }
  }

  void run_task(TaskId id) {
    const Task& task = graph_.tasks[id];
    int64_t room = 0;
    for (const VersionId write : task.writes) {
      ++values_[write].pins;
      if (!values_[write].is_live && graph_.versions[write].overwrites.is_none()) room += graph_.versions[write].bytes;
    }
    while (live_bytes_ + room > limit_ && drop_one()) continue;

    runs_.push_back(id);
    const bool is_first_run = tasks_[id].runs++ == 0;
    if (!is_first_run) groups_.cost(*std::exchange(tasks_[id].group, std::nullopt)) -= task.cost;
    for (const VersionId read : task.reads) {
      ValueState& value = values_[read];
      if (is_first_run) value.uses.pop_back();
      if (!is_first_run && --value.claims == 0) value.claimers.clear();
      unpin(read);
    }
    for (const VersionId write : task.writes) {
      set_live(write, true);
      unpin(write);
    }
  }

  void set_live(VersionId id, bool is_live) {
    if (std::exchange(values_[id].is_live, is_live) != is_live)
      live_bytes_ += is_live ? graph_.versions[id].bytes : -graph_.versions[id].bytes;
  }

  void unpin(VersionId id) {
    ValueState& value = values_[id];
    --value.pins;
    value.patience = 1;
    ++value.offer;
    if (!value.is_wanted()) return set_live(id, false);
    if (graph_.versions[id].bytes > negligible_bytes_) candidates_.push({HUGE_VAL, id, value.offer});
  }

  bool drop_one() {
    for (; !waiting_.empty() && -waiting_.top().priority <= static_cast<double>(now_); waiting_.pop())
      candidates_.push({HUGE_VAL, waiting_.top().value, waiting_.top().offer});
    while (!candidates_.empty()) {
      const auto [bound, id, offer] = candidates_.top();
      candidates_.pop();
      ValueState& value = values_[id];
      if (offer != value.offer || value.pins > 0) continue;
      const std::optional<Debt> debt = debt_of(id);
      if (!debt || debt->byte_time <= 0) {
        // That may change as its neighbours die or are dropped.
        waiting_.push({-static_cast<double>(now_ + value.patience), id, offer});
        value.patience *= 2;
      } else if (const double score = debt->byte_time / cost_of(*debt); score < kFreshEnough * bound) {
        candidates_.push({score, id, offer});
      } else {
        drop(id, *debt);
        return true;
      }
    }
    return false;
  }

  // Nothing if the value cannot be computed again.
  std::optional<Debt> debt_of(VersionId dropped) {
    ++searches_;
    const int64_t due = values_[dropped].next_use();
    const auto byte_time = [&](VersionId id, int64_t from) {
      return static_cast<double>(graph_.versions[id].bytes) * static_cast<double>(std::max<int64_t>(due - from, 0));
    };
    Debt debt{.byte_time = byte_time(dropped, now_)};
    const auto owe = [&](TaskId id) {
      if (std::exchange(tasks_[id].seen_in, searches_) == searches_) return;
      tasks_[id].group ? debt.groups.push_back(groups_.root(*tasks_[id].group)) : debt.tasks.push_back(id);
    };
    owe(graph_.versions[dropped].writer);
    for (size_t i = 0; i < debt.tasks.size(); ++i) {
      const Task& task = graph_.tasks[debt.tasks[i]];
      if (!task.can_repeat || tasks_[debt.tasks[i]].runs == kMostRunsOfTask || i == kMostTasksOwedAtOnce) return {};
      for (const VersionId read : task.reads) {
        ValueState& value = values_[read];
        if (std::exchange(value.seen_in, searches_) == searches_) continue;
        if (value.is_live) debt.byte_time -= byte_time(read, value.last_use());
        if (!value.is_live) owe(graph_.versions[read].writer);
      }
    }
    const std::span claimers(values_[dropped].claimers);
    for (const TaskId claimer : claimers.last(std::min(claimers.size(), kMostClaimersSeen))) {
      if (tasks_[claimer].group) debt.groups.push_back(groups_.root(*tasks_[claimer].group));
    }
    std::ranges::sort(debt.groups);
    debt.groups.erase(std::unique(debt.groups.begin(), debt.groups.end()), debt.groups.end());
    return debt;
  }

  double cost_of(const Debt& debt) {
    double cost = 0;
    for (const TaskId id : debt.tasks) cost += graph_.tasks[id].cost;
    for (const size_t group : debt.groups) cost += groups_.cost(group);
    return std::max(cost, 1.0);
  }

  void drop(VersionId dropped, const Debt& debt) {
    const int64_t due = values_[dropped].next_use();
    set_live(dropped, false);
    ++values_[dropped].offer;
    const size_t group = groups_.add(0);
    for (const size_t touched : debt.groups) groups_.join(group, touched);
    for (const TaskId id : debt.tasks) {
      tasks_[id].group = group;
      groups_.cost(group) += graph_.tasks[id].cost;
      for (const VersionId read : graph_.tasks[id].reads) {
        ValueState& value = values_[read];
        value.claimed_until = value.claims++ == 0 ? due : std::max(value.claimed_until, due);
        value.claimers.push_back(id);
      }
    }
  }

  const TaskGraph& graph_;
  const Runs& order_;
  int64_t limit_;
  // All the values this small could free only a 64th of the limit, and a loss is dear to compute again.
  int64_t negligible_bytes_ = limit_ / 64 / std::max<int64_t>(std::ssize(graph_.versions), 1);
  std::vector<TaskState> tasks_;
  std::vector<ValueState> values_;
  OwedGroups groups_;
  std::priority_queue<Candidate> candidates_;  // By score.
  std::priority_queue<Candidate> waiting_;     // By how soon they are candidates again.
  int64_t now_ = 0;                            // The place in `order_`.
  int64_t live_bytes_ = 0;
  int64_t searches_ = 0;
  Runs runs_;
};

// A run whose values were all dropped before any was read need not be made. Its task has just moved to a later place.
Runs without_idle_runs(const TaskGraph& graph, const Runs& runs) {
  std::vector<bool> is_needed(graph.versions.size());
  std::vector<bool> runs_later(graph.tasks.size());
  Runs kept;
  for (auto id = runs.rbegin(); id != runs.rend(); ++id) {
    const Task& task = graph.tasks[*id];
    if (runs_later[*id] && std::ranges::none_of(task.writes, [&](VersionId write) -> bool { return is_needed[write]; }))
      continue;
    runs_later[*id] = true;
    kept.push_back(*id);
    for (const VersionId write : task.writes) is_needed[write] = false;
    for (const VersionId read : task.reads) is_needed[read] = true;
  }
  std::ranges::reverse(kept);
  return kept;
}

}  // namespace

Runs repeat_tasks(const TaskGraph& graph, const Runs& order, int64_t limit) {
  return without_idle_runs(graph, TaskRepeater(graph, order, limit).run());
}

int64_t peak_bytes(const TaskGraph& graph, const Runs& runs) {
  std::vector<bool> is_live(graph.versions.size());
  int64_t live = 0;
  int64_t peak = 0;
  const auto set_live = [&](VersionId id, bool now) {
    if (is_live[id] != now) live += now ? graph.versions[id].bytes : -graph.versions[id].bytes;
    is_live[id] = now;
  };
  for (auto id = runs.rbegin(); id != runs.rend(); ++id) {
    const Task& task = graph.tasks[*id];
    for (const VersionId write : task.writes) set_live(write, graph.versions[write].overwrites.is_none());
    for (const VersionId read : task.reads) set_live(read, true);
    peak = std::max(peak, live);
    for (const VersionId write : task.writes) set_live(write, false);
  }
  return peak;
}

}  // namespace gradc::compiler
