// Proves a plan safe from its kernels' accesses and its offsets alone. It shares no logic with the scheduler or the
// memory planner and ignores the lifetimes that they recorded: it plays the kernels in order, and tracks which value
// holds each byte of the arena. It plays one pass of a loop, and then checks that the next would find all that this
// did.
#include "compiler/passes.h"

#include <algorithm>
#include <map>

#include "support/error.h"
#include "support/text.h"

namespace gradc::compiler {
namespace {

constexpr int32_t kNever = -1;

class Verifier {
 public:
  Verifier(const Plan& plan, const Target& target) : plan_(plan), target_(target), states_(plan.buffers.size()) {}

  void run() {
    int32_t last_work = kNever;
    bool committing = false;
    for (const Kernel& kernel : plan_.kernels) {
      if (kernel.wave < wave_) refuse(fmt::format("kernel {} is in an earlier wave than the one before it", kernel_));
      wave_ = kernel.wave;
      if (kernel.is_commit ? plan_.has_checks && wave_ <= last_work : committing) {
        refuse(fmt::format("kernel {} is out of order: commits wait for all other work", kernel_));
      }
      committing = kernel.is_commit;
      if (!committing) last_work = wave_;
      std::visit([&](const auto& work) { check_bounds(work); }, kernel.work);
      const std::vector<BufferId> reads = buffers_read(kernel);
      const std::vector<BufferId> writes = buffers_written(kernel);
      for (const BufferId id : reads) {
        check_read(id);
        if (!open_.empty()) open_.back().reads.push_back(plan_.whole_of(id));
      }
      if (kernel.is_loop_marker()) pass_marker(kernel);
      check_order_of_update(kernel, reads);
      for (const BufferId id : writes) write(id, kernel);
      for (const BufferId id : reads) {
        check_held(id, "read");  // This kernel's own stores may have taken its place.
        states_[id].read_in = states_[plan_.whole_of(id)].used_in = wave_;
      }
      ++kernel_;
    }
    for (const BufferId id : plan_.outputs) {
      if (plan_.buffers[id].kind == Buffer::Kind::Slot && states_[id].written_in != kNever) {
        refuse(fmt::format("a commit overwrites the output {}", name(id)));
      }
      if (plan_.buffers[id].kind == Buffer::Kind::Part) refuse(fmt::format("the output {} moves", name(id)));
      if (plan_.buffers[id].bytes > 0) check_held(id, "returned");
    }
  }

 private:
  struct State {
    int32_t read_in = kNever;  // The latest waves.
    int32_t written_in = kNever;
    int32_t used_in = kNever;  // Whether read or written, as a whole or in a part.
    int32_t held_from = kNever;
    BufferId evicted_by{};
    bool is_updated = false;  // In place, through a part.
  };

  struct OpenLoop {
    LoopId id;
    int32_t wave;
    std::vector<BufferId> reads{};
  };

  [[noreturn]] static void refuse(const std::string& problem) {
    fail_system("internal error: the plan is unsafe: {}", problem);
  }

  std::string name(BufferId id) const {
    return fmt::format("{} (b{})", in_quotes(plan_.value_in(plan_.buffers[id]).name), id);
  }

  [[noreturn]] void lacks_barrier(std::string_view access, BufferId id, std::string_view earlier) const {
    refuse(fmt::format("kernel {} {} {} with no barrier after {}", kernel_, access, name(id), earlier));
  }

  void check_held(BufferId id, std::string_view use) const {
    if (is_resident(id)) return;
    if (states_[id].written_in == kNever) refuse(fmt::format("{} is {} before it is written", name(id), use));
    check_not_evicted(plan_.whole_of(id), use);
  }

  void check_not_evicted(BufferId id, std::string_view use) const {
    if (const BufferId other = states_[id].evicted_by; !other.is_none())
      refuse(fmt::format("{} overlaps {}, which has yet to be {}", name(other), name(id), use));
  }

  bool is_resident(BufferId id) const {
    return plan_.buffers[id].kind == Buffer::Kind::Slot || plan_.buffers[id].kind == Buffer::Kind::Constant;
  }

  void pass_marker(const Kernel& kernel) {
    for (const size_t neighbour : {kernel_ - 1, kernel_ + 1}) {
      if (neighbour < plan_.kernels.size() && plan_.kernels[neighbour].wave == wave_)
        refuse(fmt::format("kernel {} shares its wave with the edge of a loop", neighbour));
    }
    if (const auto* begin = std::get_if<LoopBegin>(&kernel.work)) {
      open_.push_back({begin->loop, wave_});
      // The rows of earlier passes are in a stack from the start of each later one.
      for (const BufferId id : plan_.end_of(begin->loop).results) occupy(plan_.whole_of(id));
      return;
    }
    if (open_.empty() || open_.back().id != std::get<LoopEnd>(kernel.work).loop) refuse("its loops are not nested");
    const OpenLoop loop = std::move(open_.back());
    open_.pop_back();
    for (const BufferId id : loop.reads) {
      if (states_[id].held_from > loop.wave) continue;
      check_not_evicted(id, "read in the next pass");
      if (!open_.empty()) open_.back().reads.push_back(id);
    }
  }

  // A slot that is updated in place has no other reader, and every check comes first.
  void check_order_of_update(const Kernel& kernel, const std::vector<BufferId>& reads) {
    const auto can_fail = [&](NodeId id) { return traits_of(plan_.program.graph[id]).can_fail; };
    if (std::ranges::any_of(kernel.nodes, can_fail)) last_check_ = wave_;
    if (kernel.update && first_update_ == kNever) first_update_ = wave_;
    if (first_update_ != kNever && last_check_ >= first_update_)
      refuse(fmt::format("by kernel {}, a slot has been updated before a check", kernel_));
    for (const BufferId id : reads) {
      const bool is_base = kernel.update && kernel.update->base == id;
      if (states_[id].is_updated || (is_base && states_[id].read_in != kNever))
        refuse(fmt::format("{} is updated in place, but has another reader", name(id)));
      states_[id].is_updated = is_base;
    }
  }

  void write_part(BufferId id, const Kernel& kernel) {
    const Buffer& buffer = plan_.buffers[id];
    const Placement& at = buffer.placement;
    const auto [low, high] = std::minmax({at.first, at.first + (at.period - 1) * at.stride});
    if (low < 0 || high + buffer.bytes > plan_.buffers[at.whole].bytes ||
        (at.period > 1 && std::abs(at.stride) < buffer.bytes) || low % kLeastAlignment != 0 ||
        high % kLeastAlignment != 0 || (at.period > 1 && at.stride % kLeastAlignment != 0)) {
      refuse(fmt::format("{} is misaligned or outside {}", name(id), name(at.whole)));
    }
    const BufferId whole = plan_.whole_of(id);
    if (is_resident(whole) && !kernel.is_loop_marker() && !(kernel.update && kernel.update->base == whole))
      refuse(fmt::format("kernel {} may not write {}", kernel_, name(whole)));
    if (!is_resident(whole)) occupy(whole);
    check_not_evicted(whole, "completed");
  }

  void check_read(BufferId id) const {
    check_held(id, "read");
    if (states_[id].written_in == wave_) lacks_barrier("reads", id, "its write");
    if (is_resident(id) && states_[id].written_in != kNever) {
      refuse(fmt::format("kernel {} reads {} after its commit", kernel_, name(id)));
    }
  }

  void write(BufferId id, const Kernel& kernel) {
    const Buffer& buffer = plan_.buffers[id];
    State& state = states_[id];
    if (kernel.is_commit ? buffer.kind != Buffer::Kind::Slot : is_resident(id)) {
      refuse(fmt::format("kernel {} may not write {}", kernel_, name(id)));
    }
    if (state.read_in == wave_) lacks_barrier("writes", id, "a read of it");
    if (state.written_in != kNever) {
      const bool is_part = !kernel.is_commit && plan_.program.graph[buffer.node].is<prim::Concat>();
      if (!is_part || state.read_in != kNever) refuse(fmt::format("kernel {} writes {} again", kernel_, name(id)));
      check_held(id, "completed");
    } else if (buffer.kind == Buffer::Kind::Arena) {
      occupy(id);
      check_not_evicted(id, "completed");
    }
    if (buffer.kind == Buffer::Kind::Part) write_part(id, kernel);
    state.written_in = states_[plan_.whole_of(id)].used_in = wave_;
  }

  // Evicts every value that shares a byte with this one. Each is evicted once, so all calls together are near linear.
  void occupy(BufferId id) {
    if (states_[id].held_from != kNever) return;
    states_[id].held_from = wave_;
    const Buffer& buffer = plan_.buffers[id];
    const int64_t end = buffer.offset + buffer.bytes;
    if (buffer.index >= plan_.blocks.size() || buffer.offset < 0 || end > plan_.blocks[buffer.index] ||
        buffer.offset % target_.alignment != 0) {
      refuse(fmt::format("{} is misaligned or outside the arena", name(id)));
    }
    auto occupant = occupants_.upper_bound({buffer.index, buffer.offset});
    while (occupant != occupants_.end() && occupant->first.first == buffer.index &&
           plan_.buffers[occupant->second].offset < end) {
      State& old = states_[occupant->second];
      if (old.used_in == wave_) {
        lacks_barrier("writes", id, fmt::format("a use of {}, which it overlaps", name(occupant->second)));
      }
      old.evicted_by = id;
      occupant = occupants_.erase(occupant);
    }
    occupants_.emplace(std::pair(buffer.index, end), id);
  }

  void check_bounds(const Access& access, const Shape& space) const {
    if (!access.guards.empty() || access.buffer.is_none()) return;  // The guards keep it inside.
    const int64_t bytes = plan_.buffers[access.buffer].bytes;
    const int64_t elements =
        access.format ? shape_of_elements(*access.format, {bytes})[0] : bytes / size_of(access.dtype);
    if (!access.element.stays_below(elements, space)) {
      refuse(fmt::format("kernel {} reaches outside {}", kernel_, name(access.buffer)));
    }
  }

  void check_bounds(const Body& body, const Shape& space) const {
    for (const Instruction& instruction : body.code) {
      if (const auto* load = instruction.as<inst::Load>()) check_bounds(load->access, space);
    }
    for (const Store& store : body.stores) check_bounds(store.access, space);
  }

  void check_bounds(const MapKernel& map) const { check_bounds(map.body, map.space); }
  void check_bounds(const RowKernel& row) const { check_bounds(row.body, row.space); }

  void check_bounds(const ContractionKernel& product) const {
    check_bounds(product.a, product.space);
    check_bounds(product.b, product.space);
    check_bounds(product.epilogue, product.space);
    if (product.prologue) check_bounds(*product.prologue);
  }

  void check_bounds(const LoopMarker auto& /*marker*/) const {}

  void check_bounds(const CumulativeKernel& totals) const {
    for (const BufferId id : {totals.input, totals.output}) {
      check_bounds({id, totals.dtype, {0, {1}}}, {totals.outer * totals.length * totals.inner});
    }
  }

  void check_bounds(const EliminationKernel& of) const {
    for (const BufferId id : {of.input, of.output})
      check_bounds({id, of.dtype, {0, {1}}}, {of.batch * of.rows * of.columns});
    if (of.order) check_bounds({*of.order, DType::I32, {0, {1}}}, {of.batch * of.rows});
  }

  void check_bounds(const SubstitutionKernel& of) const {
    check_bounds({of.matrices, of.dtype, {0, {1}}}, {of.batch * of.rows * of.rows});
    for (const BufferId id : {of.input, of.output})
      check_bounds({id, of.dtype, {0, {1}}}, {of.batch * of.rows * of.columns});
  }

  void check_bounds(const FourierKernel& of) const {
    check_bounds({of.input, of.dtype, {0, {1}}}, {element_count(of.samples)});
    check_bounds({of.output, of.dtype, {0, {1}}}, {element_count(of.results)});
  }

  void check_bounds(const ScatterKernel& scatter) const {
    check_bounds(scatter.updates, {scatter.outer, scatter.count, scatter.inner});
    check_bounds(scatter.index, {scatter.outer, scatter.count, scatter.inner});
    for (const BufferId table : {scatter.output, scatter.base.value_or(scatter.output)})
      check_bounds({table, scatter.updates.dtype, {0, {1}}}, {scatter.outer * scatter.length * scatter.inner});
  }

  void check_bounds(const TopKernel& top) const {
    check_bounds({top.input, top.dtype, {0, {1}}}, {top.outer * top.length * top.inner});
    check_bounds({top.output, DType::I64, {0, {1}}}, {top.outer * top.count * top.inner});
  }

  void check_bounds(const AttentionKernel& of, const Access& q, const Access& k, const Access& v, const Access& output,
                    int64_t key_heads) const {
    check_bounds(q, {of.batch, of.queries, of.heads, of.depth});
    check_bounds(k, {of.batch, of.keys, key_heads, of.depth});
    check_bounds(v, {of.batch, of.keys, key_heads, of.value_depth});
    check_bounds(output, {of.batch, of.queries, of.heads, of.value_depth});
  }

  void check_bounds(const AttentionKernel& attention) const {
    check_bounds(attention, attention.q, attention.k, attention.v, attention.output, attention.heads / attention.group);
    const Shape scores = {attention.batch, attention.heads, attention.queries, attention.keys};
    if (attention.mask) check_bounds(*attention.mask, scores);
    if (attention.keep) check_bounds(*attention.keep, scores);
    if (attention.length) check_bounds(*attention.length, {attention.batch, attention.heads});
  }

  void check_bounds(const AttentionBackKernel& back) const {
    check_bounds(back.forward);
    check_bounds(back.forward, back.dq, back.dk, back.dv, back.output_gradient, back.forward.heads);
  }

  const Plan& plan_;
  const Target& target_;
  std::vector<State> states_;
  std::map<std::pair<size_t, int64_t>, BufferId> occupants_;  // By block, and by where each ends.
  std::vector<OpenLoop> open_;
  size_t kernel_ = 0;
  int32_t wave_ = 0;
  int32_t last_check_ = kNever;
  int32_t first_update_ = kNever;
};

}  // namespace

void verify_plan(const Plan& plan, const Target& target) { Verifier(plan, target).run(); }

}  // namespace gradc::compiler
