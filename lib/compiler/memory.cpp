// Places every computed value in the arena. A value's bytes are handed on after the wave of its last reader, so reuse
// adds no hazard that the barriers between waves do not already cover. An output's bytes are never handed on.
#include "compiler/passes.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace gradc::compiler {
namespace {

// Best fit, over blocks that grow as needed.
class Arena {
 public:
  using Place = std::pair<size_t, int64_t>;  // A block, and an offset into it.

  explicit Arena(int64_t largest_block) : largest_block_(largest_block) {}

  Place take(int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, {}}); fit != by_size_.end()) {
      const auto [size, place] = *fit;
      remove_gap(gaps_.find(place));
      if (size > bytes) add_gap({place.first, place.second + bytes}, size - bytes);
      return place;
    }
    // Grow the last block, from the start of any gap at its end.
    if (!blocks_.empty()) {
      Place place{blocks_.size() - 1, blocks_.back()};
      const auto gap = gap_ending_at(place);
      if (gap != gaps_.end()) place = gap->first;
      if (place.second + bytes <= largest_block_) {
        if (gap != gaps_.end()) remove_gap(gap);
        blocks_.back() = place.second + bytes;
        return place;
      }
    }
    blocks_.push_back(bytes);
    return {blocks_.size() - 1, 0};
  }

  void give_back(Place place, int64_t bytes) {
    if (const auto after = gaps_.find({place.first, place.second + bytes}); after != gaps_.end()) {
      bytes += after->second;
      remove_gap(after);
    }
    if (const auto before = gap_ending_at(place); before != gaps_.end()) {
      place = before->first;
      bytes += before->second;
      remove_gap(before);
    }
    add_gap(place, bytes);
  }

  const std::vector<int64_t>& blocks() const { return blocks_; }

 private:
  using Gaps = std::map<Place, int64_t>;

  Gaps::iterator gap_ending_at(Place place) {
    auto gap = gaps_.lower_bound(place);
    if (gap == gaps_.begin()) return gaps_.end();
    --gap;
    return Place{gap->first.first, gap->first.second + gap->second} == place ? gap : gaps_.end();
  }

  void add_gap(Place place, int64_t bytes) {
    gaps_.emplace(place, bytes);
    by_size_.emplace(bytes, place);
  }

  void remove_gap(Gaps::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    gaps_.erase(gap);
  }

  int64_t largest_block_;
  std::vector<int64_t> blocks_;
  Gaps gaps_;
  std::set<std::pair<int64_t, Place>> by_size_;
};

// A later pass needs what an earlier one read from outside the loop, and keeps what it wrote for afterwards.
void stretch_over_loops(Plan& plan) {
  std::vector<LoopId> loop_of(plan.kernels.size() + 1);
  for (const LoopId loop : LoopId::below(plan.loops.size())) {
    for (size_t i = plan.loops[loop].begin + 1; i < plan.loops[loop].end; ++i) loop_of[i] = loop;
  }
  for (const LoopId loop : LoopId::below(plan.loops.size())) {
    // It is written as the loop begins, in case no pass is made.
    if (const auto& passes = plan.end_of(loop).passes) plan.buffers[*passes].first_use = plan.loops[loop].begin;
  }
  for (Buffer& buffer : plan.buffers) {
    size_t& first = buffer.first_use;
    size_t& last = buffer.last_use;
    const bool is_resident = buffer.kind == Buffer::Kind::Slot || buffer.kind == Buffer::Kind::Constant;
    while (!loop_of[first].is_none() && (is_resident || last >= plan.loops[loop_of[first]].end))
      first = plan.loops[loop_of[first]].begin;
    while (!loop_of[last].is_none() && first <= plan.loops[loop_of[last]].begin) last = plan.loops[loop_of[last]].end;
  }
}

void find_lifetimes(Plan& plan) {
  std::vector<bool> seen(plan.buffers.size());
  for (size_t i = 0; i < plan.kernels.size(); ++i) {
    for_each_buffer(plan.kernels[i], [&](BufferId id) {
      for (; !id.is_none(); id = plan.buffers[id].placement.whole) {
        if (!seen[id]) plan.buffers[id].first_use = i;
        seen[id] = true;
        plan.buffers[id].last_use = i;
      }
    });
  }
  for (const BufferId output : plan.outputs) plan.buffers[output].last_use = plan.kernels.size();
  stretch_over_loops(plan);
}

}  // namespace

void plan_memory(Plan& plan, const Target& target, bool reuse, bool guarded) {
  const int64_t guard = guarded ? round_up(kMarginBytes, target.alignment) : 0;
  find_lifetimes(plan);
  plan.unplanned_bytes = 0;
  // Within a wave, everything is taken before anything is given back, and the largest goes first.
  struct Event {
    int32_t wave;
    bool frees;
    int64_t bytes;
    Buffer* buffer;
  };
  std::vector<Event> events;
  for (Buffer& buffer : plan.buffers) {
    if (buffer.kind != Buffer::Kind::Arena || buffer.bytes == 0) continue;
    const int64_t bytes = round_up(buffer.bytes, target.alignment) + 2 * guard;
    plan.unplanned_bytes += bytes;
    events.push_back({plan.kernels[buffer.first_use].wave, false, bytes, &buffer});
    if (reuse && buffer.last_use < plan.kernels.size()) {
      events.push_back({plan.kernels[buffer.last_use].wave, true, bytes, &buffer});
    }
  }
  std::ranges::stable_sort(events, {},
                           [](const Event& event) { return std::tuple(event.wave, event.frees, -event.bytes); });

  Arena arena(target.largest_block);
  for (const Event& event : events) {
    Buffer& buffer = *event.buffer;
    if (event.frees) {
      arena.give_back({buffer.index, buffer.offset - guard}, event.bytes);
    } else {
      std::tie(buffer.index, buffer.offset) = arena.take(event.bytes);
      buffer.offset += guard;
    }
  }
  plan.blocks = arena.blocks();
  if (reuse && target.threads_cache_their_parts) centre_values(plan, target, guard);
}

}  // namespace gradc::compiler
