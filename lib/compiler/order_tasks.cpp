// Fusion puts a kernel where its last node is. So a weight's gradient that has joined its update waits for the end of
// the call, and an activation waits with it.
#include <algorithm>
#include <set>

#include "compiler/tasks.h"

namespace gradc::compiler {
namespace {

class TaskOrderer {
 public:
  explicit TaskOrderer(const TaskGraph& graph) : graph_(graph), has_run_(graph.tasks.size()) {
    for (const Task& task : graph.tasks) missing_.push_back(task.reads.size());
    for (const Version& version : graph.versions) readers_left_.push_back(std::ssize(version.readers));
  }

  Runs run() && {
    for (const TaskId id : TaskId::below(graph_.tasks.size())) {
      if (!has_run_[id]) add(id);
      while (!urgent_.empty()) add(*urgent_.begin());
    }
    return std::move(order_);
  }

 private:
  void add(TaskId id) {
    urgent_.erase(id);
    has_run_[id] = true;
    order_.push_back(id);
    for (const VersionId read : graph_.tasks[id].reads) {
      if (--readers_left_[read] != 1) continue;
      for (const TaskId reader : graph_.versions[read].readers) consider(reader);
    }
    for (const VersionId write : graph_.tasks[id].writes) {
      for (const TaskId reader : graph_.versions[write].readers) {
        --missing_[reader];
        consider(reader);
      }
    }
  }

  // The readers that a value waits for share the credit for freeing it.
  void consider(TaskId id) {
    const Task& task = graph_.tasks[id];
    if (has_run_[id] || missing_[id] > 0 || !task.can_move) return;
    int64_t freed = 0;
    for (const VersionId read : task.reads) freed += graph_.versions[read].bytes / readers_left_[read];
    for (const VersionId write : task.writes) freed -= graph_.versions[write].bytes;
    if (freed >= 0) urgent_.insert(id);
  }

  const TaskGraph& graph_;
  std::vector<bool> has_run_;
  std::vector<size_t> missing_;  // For each task, its reads that are not written yet.
  std::vector<int64_t> readers_left_;
  std::set<TaskId> urgent_;
  Runs order_;
};

}  // namespace

Runs order_tasks(const TaskGraph& graph) { return TaskOrderer(graph).run(); }

}  // namespace gradc::compiler
