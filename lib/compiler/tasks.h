// A plan as the search for a smaller arena sees it: tasks, which read and write values that never change.
#pragma once

#include <vector>

#include "device/plan.h"

namespace gradc::compiler {

using TaskId = Id<struct TaskTag>;
using VersionId = Id<struct VersionTag>;

// What a whole buffer holds after one task. Most buffers have one version. A concat has one for each part, and a
// carried value has one before its loop and one after.
struct Version {
  BufferId buffer{};
  int64_t bytes = 0;  // In the arena, between tasks.
  TaskId writer{};
  VersionId overwrites{};  // The writer reads it, and is the last to.
  std::vector<TaskId> readers{};
};

// A kernel, or an outermost loop. The last task is all the commits, and also reads the outputs.
struct Task {
  size_t first_kernel = 0;
  size_t end_kernel = 0;
  std::vector<VersionId> reads{};  // The latest first.
  std::vector<VersionId> writes{};
  double cost = 0;  // An estimate of its time, in multiply-adds.
  bool can_move = true;
  bool can_repeat = true;
};

struct TaskGraph {
  std::vector<Task> tasks;
  std::vector<Version> versions;
};

// The order in which tasks run. One may run several times, and a read is of the latest write.
using Runs = std::vector<TaskId>;

// Of a plan that is not scheduled yet.
TaskGraph find_tasks(const Plan& plan, int64_t alignment);

// Each task once, in the plan's order, but that a task which frees more than it stores runs as soon as it can.
Runs order_tasks(const TaskGraph& graph);

// Drops values whenever more than `limit` bytes would be live, and runs their tasks again when they are needed. It goes
// past the limit where nothing is worth dropping.
Runs repeat_tasks(const TaskGraph& graph, const Runs& order, int64_t limit);

// The most bytes that are live at once. No arena for these runs is smaller.
int64_t peak_bytes(const TaskGraph& graph, const Runs& runs);

// The plan with the kernels of `runs`, and new buffers for each run. It is not scheduled.
Plan plan_runs(const Plan& plan, const TaskGraph& graph, const Runs& runs);

}  // namespace gradc::compiler
