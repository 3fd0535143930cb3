// Connectionist temporal classification. A path goes through the states blank, label 0, blank, label 1, ..., blank, and
// a scan over time adds up the probability of being in each.
#include <algorithm>
#include <array>
#include <cmath>

#include "graph/loops.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "ops/shapes.h"
#include "support/error.h"

namespace gradc {
namespace {

// log(total(exp(. - peak))) + peak, where `peak` is the largest term. If all are -infinity, no gradient passes.
template <class Total>
Value log_of_total(Value peak, const Total& total) {
  const Value is_impossible = equal(peak, -INFINITY);
  const Value shift = stop_gradient(where(is_impossible, 0, peak));
  return where(is_impossible, -INFINITY, log(where(is_impossible, 1, total(shift))) + shift);
}

// As i32 [batch, 1].
Value checked_lengths(Value lengths, std::string_view role, int64_t batch, int64_t longest) {
  if (lengths.rank() > 0) require_shape(lengths, role, {batch});
  const Value column = unsqueeze(broadcast(widen(lengths), {batch}), 1);
  const prim::CheckIndex check{longest + 1, fmt::format("{} must be from 0 to {}", role, longest)};
  return convert(make_node(check, {column}, column.dtype(), column.shape()), DType::I32);
}

// The targets of a batch, end to end, as rows. No path has time for more than `steps` labels.
Value split_targets(Value targets, Value lengths, int64_t steps) {
  const Value starts = cumsum(lengths, 0) - lengths;
  const Value places = starts + iota(targets.graph(), DType::I32, std::min(steps, targets.size()));
  const Value inside = reshape(minimum(places, static_cast<double>(targets.size() - 1)), {places.size()});
  return unless(not_equal(sum(lengths, {0}), static_cast<double>(targets.size())),
                "target_lengths must add up to the length of targets, where that has one axis",
                reshape(gather(targets, inside, 0), places.shape()));
}

// The class of each state, as i32 [batch, 2 * labels + 1]. What lies past a target's length may be anything.
Value state_classes(Value targets, Value lengths, int64_t blank, int64_t classes) {
  const Value labels = where(positions_along(targets, 1) < lengths, targets, static_cast<double>(blank));
  const prim::CheckIndex check{classes, fmt::format("a target must be a class from 0 to {}", classes - 1)};
  const Value checked = convert(make_node(check, {labels}, labels.dtype(), labels.shape()), DType::I32);
  const Value pairs = pad(unsqueeze(checked, 2), {{.before = 1}}, Scalar::of_integer(blank));
  return pad(reshape(pairs, {targets.dim(0), 2 * targets.dim(1)}), {{.after = 1}}, Scalar::of_integer(blank));
}

// Paths that go through the states one way: `direction` is 1 forwards in time, and -1 backwards.
class Paths {
 public:
  // A blank between two labels may be skipped, unless they are the same.
  Paths(Value classes, int64_t direction)
      : direction_(direction), may_skip_(not_equal(classes, behind(classes, 2, -1))) {}

  // The log probability of being in each state after one more move, before that state's class is emitted.
  Value moved_on(Value stayed) const {
    const Value moved = behind(stayed, 1, -INFINITY);
    const Value skipped = where(may_skip_, behind(stayed, 2, -INFINITY), -INFINITY);
    return log_of_total(maximum(stayed, maximum(moved, skipped)),
                        [&](Value shift) { return exp(stayed - shift) + exp(moved - shift) + exp(skipped - shift); });
  }

  // Adds to `loop` a scan from its own end of time, and returns what that carries.
  Value scan(LoopBuilder& loop, Value start, Value emitted, Value is_live) const {
    const Value stayed = loop.carry(start);
    loop.set_next(stayed, where(loop.element(is_live), moved_on(stayed) + loop.element(emitted), stayed));
    return stayed;
  }

 private:
  Value behind(Value x, int64_t states, double fill) const {
    return slice(x, 1, -direction_ * states, x.dim(1), 1, Scalar::of_real(fill));
  }

  int64_t direction_;
  Value may_skip_;
};

// The log probability of the whole paths that are in each state half way through time. `is_live` is [steps, batch, 1].
// Scans from both ends meet there, since on a GPU a pass takes as long for two of them as for one.
Value paths_through_middle(Value log_probs, Value is_live, Value classes, Value lengths) {
  const int64_t half = ceil_div(log_probs.dim(0), 2);
  const auto early = [&](Value x) { return slice(x, 0, 0, half); };
  const auto late = [&](Value x) { return slice(x, 0, 2 * half - 1, half, -1); };
  const auto only_in = [&](Value state) {
    return broadcast(where(equal(positions_along(classes, 1), state), number_like(log_probs, 0), -INFINITY),
                     classes.shape());
  };
  const Value emitted = gather(log_probs, broadcast(classes, with_size(log_probs.shape(), 2, classes.dim(1))), 2);
  const Paths forwards(classes, 1);
  const Paths backwards(classes, -1);
  const std::array starts = {only_in(number_like(lengths, 0)), only_in(2 * lengths)};
  const std::array halves = {early(emitted), late(emitted)};
  const std::array live_halves = {early(is_live), late(is_live)};

  LoopBuilder loop(log_probs.graph(), {half});
  const Value from_first = forwards.scan(loop, starts[0], halves[0], live_halves[0]);
  const Value from_last = backwards.scan(loop, starts[1], halves[1], live_halves[1]);
  loop.finish();
  return forwards.moved_on(loop.last(from_first)) + loop.last(from_last);
}

// Zeros, as [batch, 1]. PyTorch's gradient has the further term exp(log_probs), which a log_softmax takes out again.
Value normalising_term(Value log_probs, Value is_counted) {
  const Value zeros = fill(log_probs.graph(), log_probs.dtype(), {log_probs.dim(1), 1}, {});
  return with_gradient(zeros, {log_probs, is_counted}, [](const GradientRequest& request) {
    const Value counts = request.inputs[1];
    return std::vector{where(counts, request.gradient * exp(where(counts, request.inputs[0], 0)), 0)};
  });
}

Value build_ctc_loss(OpCall& call) {
  require_rank(call[0], "log_probs", 2, 3);
  const bool is_batched = call[0].rank() == 3;
  const Value log_probs = is_batched ? widen(call[0]) : unsqueeze(widen(call[0]), 1);
  const int64_t steps = log_probs.dim(0);
  const int64_t batch = log_probs.dim(1);
  const int64_t blank = call.integer("blank");
  if (blank < 0 || blank >= log_probs.dim(2))
    fail("attribute 'blank' is {}, but log_probs has {} classes", blank, log_probs.dim(2));
  require_rank(call[1], "targets", 1, 2);
  Value targets = call[1].rank() == 1 && !is_batched ? unsqueeze(call[1], 0) : call[1];
  if (targets.rank() == 2) require_shape(targets, "targets", {batch, targets.dim(1)});
  if (std::max(targets.dim(-1), log_probs.dim(2)) >= 1 << 30) fail("2^30 labels or classes are past the limit");
  const Value input_lengths = checked_lengths(call[2], "input_lengths", batch, steps);
  const Value lengths = checked_lengths(call[3], "target_lengths", batch, targets.dim(-1));
  if (targets.rank() == 1) targets = split_targets(targets, lengths, steps);

  const Value is_live = positions_along(log_probs, 0) < input_lengths;
  const Value classes = state_classes(targets, lengths, blank, log_probs.dim(2));
  const Value paths = paths_through_middle(log_probs, is_live, classes, lengths);
  const Value likelihood =
      log_of_total(reduce(Function::Max, paths, {1}), [&](Value shift) { return sum(exp(paths - shift), {1}); });
  const Value has_path = not_equal(likelihood, -INFINITY) & (lengths <= input_lengths);
  const Value losses = where(has_path, normalising_term(log_probs, is_live & has_path) - likelihood,
                             call.flag("zero_infinity") ? 0 : INFINITY);

  const std::string reduction = call.choice("reduction");
  if (reduction == "none") return reshape(losses, is_batched ? Shape{batch} : Shape{});
  if (reduction == "sum") return reshape(sum(losses, {0, 1}), {});
  return reshape(mean(losses / convert(maximum(lengths, 1), losses.dtype()), {0, 1}), {});
}

}  // namespace

std::vector<Op> alignment_ops() {
  return {
      {"ctc_loss",
       "log_probs, targets:index, input_lengths:index, target_lengths:index",
       {{"blank", AttributeType::Integer, "0"},
        one_of("reduction", "\"mean\"", {"mean", "sum", "none"}),
        {"zero_infinity", AttributeType::Flag, "false"}},
       Typing::Float,
       "The CTC loss of log_probs[steps, batch, classes], which come from a log_softmax, for targets[batch, labels]. "
       "The mean first divides each loss by its target's length.",
       build_ctc_loss}};
}

}  // namespace gradc
