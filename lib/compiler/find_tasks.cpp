#include <algorithm>

#include "compiler/tasks.h"

namespace gradc::compiler {
namespace {

// In multiply-adds. They only rank kernels, so one rough figure serves every device.
constexpr double kCostOfLaunch = 1e4;
constexpr double kCostOfByte = 4;
constexpr double kCostOfInstruction = 4;

double arithmetic_cost(const Kernel& kernel) {
  const auto of_body = [](const Body& body, double positions) {
    return kCostOfInstruction * static_cast<double>(body.code.size()) * positions;
  };
  const auto size = [](const Shape& space) {
    double positions = 1;
    for (const int64_t extent : space) positions *= static_cast<double>(extent);
    return positions;
  };
  const auto of_attention = [&](const AttentionKernel& of) {
    return size({of.batch, of.heads, of.queries, of.keys, of.depth + of.value_depth});
  };
  if (const auto* map = std::get_if<MapKernel>(&kernel.work)) return of_body(map->body, size(map->space));
  if (const auto* row = std::get_if<RowKernel>(&kernel.work)) return of_body(row->body, size(row->space));
  if (const auto* product = std::get_if<ContractionKernel>(&kernel.work)) return size(product->space);
  if (const auto* attention = std::get_if<AttentionKernel>(&kernel.work)) return of_attention(*attention);
  if (const auto* back = std::get_if<AttentionBackKernel>(&kernel.work)) return 3 * of_attention(back->forward);
  return 0;
}

class TaskFinder {
 public:
  TaskFinder(const Plan& plan, int64_t alignment)
      : plan_(plan),
        alignment_(alignment),
        updates_in_place_(std::ranges::any_of(plan.kernels, [](const Kernel& k) { return k.update.has_value(); })),
        latest_(plan.buffers.size()) {}

  TaskGraph run() && {
    size_t next = 0;
    while (next < plan_.kernels.size() && !plan_.kernels[next].is_commit) next = add_work(next);
    Task& last = graph_.tasks.emplace_back(Task{next, plan_.kernels.size()});
    last.can_move = last.can_repeat = false;
    for (; next < plan_.kernels.size(); ++next) add_reads(buffers_read(plan_.kernels[next]));
    add_reads(plan_.outputs);
    finish_task();

    // The values inside a loop share memory, in a way that only placing them shows.
    for (Version& version : graph_.versions) {
      const bool is_in_loop = plan_.kernels[graph_.tasks[version.writer].first_kernel].is_loop_marker();
      if (is_in_loop && version.readers.empty() && version.overwrites.is_none()) version.bytes = 0;
    }
    return std::move(graph_);
  }

 private:
  TaskId current() const { return TaskId(graph_.tasks.size() - 1); }

  // Returns the kernel after the task.
  size_t add_work(size_t next) {
    Task& task = graph_.tasks.emplace_back(Task{next});
    std::vector<double> passes = {1};  // Of the kernels in each loop that is open.
    do {
      const Kernel& kernel = plan_.kernels[next++];
      add_reads(buffers_read(kernel));
      if (const auto* begin = std::get_if<LoopBegin>(&kernel.work)) {
        passes.push_back(passes.back() * static_cast<double>(begin->settings.steps));
        continue;  // Its results lie in what it reads.
      }
      for (const BufferId buffer : buffers_written(kernel)) add_write(plan_.whole_of(buffer));
      if (kernel.is_loop_marker()) {
        passes.pop_back();
      } else {
        task.cost += passes.back() * cost_of(kernel);
        task.can_repeat &= can_repeat(kernel);
      }
    } while (passes.size() > 1);
    task.end_kernel = next;
    finish_task();
    return next;
  }

  // A slot is updated in place once, and after every check.
  bool can_repeat(const Kernel& kernel) const {
    const auto can_fail = [&](NodeId id) { return traits_of(plan_.program.graph[id]).can_fail; };
    return !kernel.update && !(updates_in_place_ && std::ranges::any_of(kernel.nodes, can_fail));
  }

  double cost_of(const Kernel& kernel) const {
    double bytes = 0;
    for (const BufferId buffer : buffers_written(kernel)) bytes += static_cast<double>(plan_.buffers[buffer].bytes);
    // A kernel may read little of a table, but seldom reads less than it writes.
    return kCostOfLaunch + 2 * kCostOfByte * bytes + arithmetic_cost(kernel);
  }

  void add_reads(const std::vector<BufferId>& buffers) {
    for (const BufferId buffer : buffers) add_read(latest_[plan_.whole_of(buffer)]);
  }

  void add_read(VersionId id) {
    if (id.is_none()) return;
    Version& version = graph_.versions[id];
    if (version.writer == current() || (!version.readers.empty() && version.readers.back() == current())) return;
    version.readers.push_back(current());
    graph_.tasks.back().reads.push_back(id);
  }

  void add_write(BufferId whole) {
    const VersionId old = latest_[whole];
    if (!old.is_none() && graph_.versions[old].writer == current()) return;
    add_read(old);
    if (!old.is_none()) keep_readers_before_overwriter(graph_.versions[old]);
    const Buffer& buffer = plan_.buffers[whole];
    latest_[whole] = VersionId(graph_.versions.size());
    graph_.tasks.back().writes.push_back(latest_[whole]);
    graph_.versions.push_back(
        {whole, buffer.kind == Buffer::Kind::Arena ? round_up(buffer.bytes, alignment_) : 0, current(), old});
  }

  void keep_readers_before_overwriter(const Version& old) {
    for (const TaskId reader : old.readers) {
      if (reader != current()) graph_.tasks[reader].can_repeat = graph_.tasks.back().can_move = false;
    }
  }

  void finish_task() { std::ranges::sort(graph_.tasks.back().reads, std::greater{}); }

  const Plan& plan_;
  int64_t alignment_;
  bool updates_in_place_;
  std::vector<VersionId> latest_;  // Of each whole buffer.
  TaskGraph graph_;
};

}  // namespace

TaskGraph find_tasks(const Plan& plan, int64_t alignment) { return TaskFinder(plan, alignment).run(); }

}  // namespace gradc::compiler
