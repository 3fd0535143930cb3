// A kernel that runs again is the same kernel over other buffers, which is why it gives the same bits.
#include <map>

#include "compiler/tasks.h"

namespace gradc::compiler {
namespace {

class RunPlanner {
 public:
  RunPlanner(const Plan& plan, const TaskGraph& graph)
      : old_(plan),
        graph_(graph),
        plan_{.program = plan.program, .has_checks = plan.has_checks},
        homes_(graph.versions.size()),
        wholes_(plan.buffers.size()) {}

  Plan run(const Runs& runs) && {
    for (const TaskId id : runs) add_run(graph_.tasks[id]);
    for (const BufferId output : old_.outputs) plan_.outputs.push_back(renamed(output));
    return std::move(plan_);
  }

 private:
  void add_run(const Task& task) {
    for (const VersionId read : task.reads) wholes_[graph_.versions[read].buffer] = homes_[read];
    for (const VersionId write : task.writes) {
      const Version& version = graph_.versions[write];
      if (version.overwrites.is_none() && old_.buffers[version.buffer].kind == Buffer::Kind::Arena)
        wholes_[version.buffer] = {};
      homes_[write] = renamed(version.buffer);
    }
    for (size_t i = task.first_kernel; i < task.end_kernel; ++i) {
      Kernel& kernel = plan_.kernels.emplace_back(old_.kernels[i]);
      if (auto* begin = std::get_if<LoopBegin>(&kernel.work)) {
        begin->loop = loops_[begin->loop] = LoopId(loop_count_++);
        // An earlier run's rows of the same sequence move with that run's loop.
        for (const BufferId part : begin->results) parts_.erase({renamed(old_.whole_of(part)), part});
      }
      if (auto* end = std::get_if<LoopEnd>(&kernel.work)) end->loop = loops_.at(end->loop);
      for_each_buffer(kernel, [&](BufferId& buffer) { buffer = renamed(buffer); });
    }
  }

  BufferId renamed(BufferId old) {
    Buffer buffer = old_.buffers[old];
    const bool is_part = buffer.kind == Buffer::Kind::Part;
    BufferId& known = is_part ? parts_[{renamed(old_.whole_of(old)), old}] : wholes_[old];
    if (!known.is_none()) return known;
    if (is_part) buffer.placement.whole = renamed(buffer.placement.whole);
    if (!buffer.placement.loop.is_none()) buffer.placement.loop = loops_.at(buffer.placement.loop);
    plan_.buffers.push_back(buffer);
    return known = BufferId(plan_.buffers.size() - 1);
  }

  const Plan& old_;
  const TaskGraph& graph_;
  Plan plan_;
  std::vector<BufferId> homes_;                              // Of each version's latest write.
  std::vector<BufferId> wholes_;                             // What each old whole buffer is to the present run.
  std::map<std::pair<BufferId, BufferId>, BufferId> parts_;  // By new whole and old part.
  std::map<LoopId, LoopId> loops_;
  size_t loop_count_ = 0;
};

}  // namespace

Plan plan_runs(const Plan& plan, const TaskGraph& graph, const Runs& runs) { return RunPlanner(plan, graph).run(runs); }

}  // namespace gradc::compiler
