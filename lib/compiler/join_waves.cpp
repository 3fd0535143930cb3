#include <algorithm>
#include <map>
#include <set>

#include "compiler/passes.h"

namespace gradc::compiler {
namespace {

// What the kernels of one wave touch.
class WaveFootprint {
 public:
  explicit WaveFootprint(const Plan& plan) : plan_(plan) {}

  bool admits(const Kernel& kernel) const {
    const auto can_read = [&](BufferId id) { return !written_.contains(id) && !overlaps_another(id); };
    const auto can_write = [&](BufferId id) { return !read_.contains(id) && !overlaps_another(id); };
    return std::ranges::all_of(buffers_read(kernel), can_read) &&
           std::ranges::all_of(buffers_written(kernel), can_write);
  }

  void add(const Kernel& kernel) {
    for (const BufferId id : buffers_read(kernel)) add(id, read_);
    for (const BufferId id : buffers_written(kernel)) add(id, written_);
  }

  void clear() {
    read_.clear();
    written_.clear();
    by_end_.clear();
  }

 private:
  void add(BufferId id, std::set<BufferId>& touched) {
    touched.insert(id);
    const Buffer& whole = plan_.buffers[plan_.whole_of(id)];
    if (whole.kind == Buffer::Kind::Arena) by_end_[{whole.index, whole.offset + whole.bytes}] = &whole;
  }

  bool overlaps_another(BufferId id) const {
    const Buffer& whole = plan_.buffers[plan_.whole_of(id)];
    const auto next = by_end_.upper_bound({whole.index, whole.offset});
    return whole.kind == Buffer::Kind::Arena && next != by_end_.end() && next->second != &whole &&
           next->second->index == whole.index && next->second->offset < whole.offset + whole.bytes;
  }

  const Plan& plan_;
  std::set<BufferId> read_;
  std::set<BufferId> written_;
  std::map<std::pair<size_t, int64_t>, const Buffer*> by_end_;  // By block, and by where each ends.
};

}  // namespace

void join_waves(Plan& plan) {
  WaveFootprint footprint(plan);
  const Kernel* previous = nullptr;
  for (Kernel& kernel : plan.kernels) {
    const bool joins = previous != nullptr && !kernel.is_loop_marker() && !previous->is_loop_marker() &&
                       kernel.is_commit == previous->is_commit && footprint.admits(kernel);
    kernel.wave = previous == nullptr ? 0 : previous->wave + (joins ? 0 : 1);
    if (!joins) footprint.clear();
    footprint.add(kernel);
    previous = &kernel;
  }
}

}  // namespace gradc::compiler
