#include "rows/row_flow.h"

#include <algorithm>
#include <cmath>

#include "backends/reference/interpreter.h"
#include "graph/loops.h"
#include "runtime/intermediate.h"
#include "support/error.h"
#include "support/overloaded.h"

namespace gradc::rows {
namespace {

// Its category says where its rows go, or it is gone once attention is decomposed.
template <class P>
concept NeedsNoRule =
    (P::kTraits.category != Category::Opaque && P::kTraits.category != Category::View) ||
    OneOf<P, prim::Attention, prim::AttentionBack, prim::Loop, prim::LoopEnd, prim::Carried, prim::Last>;

using RowKind = RowUse::Kind;
using RowAxis = RowFlow::RowAxis;

int64_t stride_of(const Shape& shape, size_t axis) { return element_count(std::span(shape).subspan(axis + 1)); }

bool keeps_order(const Node& node) {
  return node.is<prim::Map>() || node.is<prim::Convert>() || node.is<prim::Alias>() || node.is<prim::CheckIndex>() ||
         shares_memory(node) || node.is<prim::Carried>() || node.is<prim::Last>();
}

bool has_one_value(const Tensor& tensor) {
  for (int64_t i = 1; i < tensor.size(); ++i) {
    if (tensor.at(i) != tensor.at(0)) return false;
  }
  return true;
}

// The result's axis that moves through the rows one by one, while the others stay within a row or skip whole batches.
std::optional<RowAxis> through_view(const Affine& index, const Shape& shape, int64_t step, int64_t rows) {
  const int64_t period = step * rows;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t stride = index.strides[axis];
    if (stride <= 0 || step % stride != 0 || shape[axis] % (period / stride) != 0) continue;
    Affine rest = index;
    rest.offset %= period;
    rest.strides[axis] = 0;
    for (int64_t& other : rest.strides) other %= period;
    if (rest.stays_below(stride, shape)) return RowAxis{axis, step / stride};
  }
  return std::nullopt;
}

}  // namespace

RowFlow::RowFlow(Probes probes, std::vector<SlotRows> slots, int64_t written_rows)
    : probes_(std::move(probes)), slots_(std::move(slots)), written_rows_(written_rows) {
  const LoopScopes scopes(graph());
  std::unordered_map<NodeId, RowUse> carried;  // What later passes have shown of these.
  for (NodeId id = 0; id < graph().size(); ++id) {
    const Node& node = graph()[id];
    if (node.is<prim::LoopEnd>() && carries_more(node, carried)) {
      uses_.resize(id = node.args[0] + 1);
      --id;
      continue;
    }
    RowUse use = carried.contains(id) ? carried[id] : node.is<prim::LoopEnd>() ? of_loop_end(id) : classify(id);
    // A total in each pass cannot be taken over several batches.
    if (use.kind == RowKind::Reduced && scopes.of(id) != kNoNode) use = {RowKind::Mixed, 0, id};
    if (const auto* input = node.as<prim::Input>()) {
      use.reads_slots = true;
      use.has_gradient = probes_.program().slots[input->slot].is_param;
    }
    for (const NodeId arg : data_args(node)) use.reads_slots |= uses_[arg].reads_slots;
    const auto* alias = node.as<prim::Alias>();
    for (const NodeId arg : std::span(node.args).subspan(alias != nullptr && alias->rule ? 1 : 0)) {
      use.has_gradient |= uses_[arg].has_gradient;
    }
    use.has_gradient &= is_float(node.dtype);
    use.may_hold_positions = probes_.size() == 1 && may_hold_positions(node);
    // Such as the depth of a head, picked from a shape that has the batch size too.
    const bool picks = (node.is<prim::View>() || node.is<prim::Gather>()) && !use.reads_slots;
    if (picks && use.kind == RowKind::Count && probes_.computes_same_values(id)) use.kind = RowKind::None;
    uses_.push_back(use);
  }
}

bool RowFlow::carries_more(const Node& end, std::unordered_map<NodeId, RowUse>& carried) const {
  bool grows = false;
  for (const auto [id, next_id] : carried_by(end)) {
    const RowUse& was = uses_[id];
    const RowUse& next = uses_[next_id];
    RowUse both = next.kind > was.kind ? next : was;
    if (was.kind == RowKind::PerRow && next.kind == RowKind::PerRow) {
      both.step = std::max(was.step, next.step);
      if (both.cause == kNoNode) both.cause = next.cause;
      if (was.step != next.step && was.step > 0 && next.step > 0) both = {RowKind::Mixed, 0, id};
    }
    if (both.kind == RowKind::Reduced) both.kind = RowKind::Combined;
    both.reads_slots = was.reads_slots || next.reads_slots;
    both.has_gradient = was.has_gradient || next.has_gradient;
    const auto traits = [](const RowUse& use) {
      return std::tuple(use.kind, use.step, use.cause, use.reads_slots, use.has_gradient);
    };
    if (traits(both) == traits(was)) continue;
    carried[id] = both;
    grows = true;
  }
  return grows;
}

// How many passes a loop makes is the same for all rows, so it may not depend on any.
RowUse RowFlow::of_loop_end(NodeId id) const {
  const Node& node = graph()[id];
  RowUse use = uses_[node.args[0]];
  if (node.as<prim::LoopEnd>()->has_condition && uses_[node.args[1]].kind > use.kind) use = uses_[node.args[1]];
  if (use.kind == RowKind::PerRow && rows() == 1) return {};
  return use.kind < RowKind::Reduced || use.kind == RowKind::Mixed ? use : RowUse{RowKind::Mixed, 0, id};
}

bool RowFlow::may_hold_positions(const Node& node) const {
  if (is_float(node.dtype)) return false;
  if (node.is<prim::Iota>() || node.is<prim::Constant>()) return node.size() % rows() == 0;
  // What is looked up by position is no position.
  const std::span<const NodeId> args = node.is<prim::Gather>() ? data_args(node).first(1) : data_args(node);
  return std::ranges::any_of(args, [&](NodeId arg) { return uses_[arg].may_hold_positions; });
}

int64_t RowFlow::step_of(NodeId id) const {
  if (uses_[id].step > 0) return uses_[id].step;
  const Shape& shape = graph()[id].shape;
  return element_count(std::span(shape).subspan(probes_.growing_axis(id).value_or(0))) / rows();
}

std::optional<RowAxis> RowFlow::row_axis(NodeId id) const {
  const Shape& shape = graph()[id].shape;
  if (graph()[id].size() == 0) return RowAxis{probes_.growing_axis(id).value_or(0), 1};
  const int64_t step = step_of(id);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t stride = stride_of(shape, axis);
    if (step % stride == 0 && shape[axis] % (step / stride * rows()) == 0 && (rows() > 1 || shape[axis] == 1)) {
      return RowAxis{axis, step / stride};
    }
  }
  return std::nullopt;
}

RowUse RowFlow::classify(NodeId id) const {
  const Node& node = graph()[id];
  const RowUse mixed{RowKind::Mixed, 0, id};
  if (const std::optional<int64_t> step = step_of_overwrite(*this, id)) return {RowKind::PerRow, *step};
  RowKind kind = RowKind::None;
  bool has_rows = false;
  for (const NodeId arg : data_args(node)) {
    if (uses_[arg].kind == RowKind::Mixed) return uses_[arg];
    if (uses_[arg].kind != RowKind::PerRow) kind = std::max(kind, uses_[arg].kind);
    has_rows |= uses_[arg].kind == RowKind::PerRow && graph()[arg].size() > 0;
  }
  if (!probes_.is_in_all(id)) return mixed;
  // Random bits are drawn by place, but no place gets other odds than the next.
  if (const auto* map = node.as<prim::Map>(); map != nullptr && map->function == Function::Hash) {
    if (const std::optional<size_t> axis = probes_.growing_axis(id))
      return {RowKind::PerRow, element_count(std::span(node.shape).subspan(*axis)) / rows()};
  }
  if (!has_rows && scales_by_written_rows(id)) return mixed;
  if (!has_rows) return without_rows(id, kind == RowKind::Reduced ? RowKind::Combined : kind);

  // Where a batch can only be one row, there is no other to mix it with.
  if (rows() == 1) {
    const auto* reduce = node.as<prim::Reduce>();
    const bool reduces_all = reduce != nullptr && reduce->axes.size() == node.shape.size();
    return {reduces_all ? RowKind::Reduced : RowKind::PerRow, node.size()};
  }
  if (kind >= RowKind::Reduced) return mixed;
  const std::optional<size_t> axis = probes_.growing_axis(id);
  const bool addresses = node.is<prim::Gather>() || node.is<prim::Scatter>();
  if (addresses && axis && !uses_[node.args[0]].reads_slots && !uses_[node.args[1]].reads_slots) {
    return {RowKind::PerRow, element_count(std::span(node.shape).subspan(*axis)) / rows(), id};
  }
  RowUse use = with_rows(id);
  if (use.kind == RowKind::Mixed) return use;
  if (kind == RowKind::Count && use.cause == kNoNode) use.cause = id;
  if (use.kind == RowKind::PerRow) return probes_.size() == 1 || axis ? use : mixed;
  if (use.cause != kNoNode) return {RowKind::Mixed, 0, use.cause};
  return probes_.changes_shape(id) ? mixed : use;
}

RowUse RowFlow::without_rows(NodeId id, RowKind kind) const {
  const Node& node = graph()[id];
  const RowUse mixed{RowKind::Mixed, 0, id};
  const auto* input = node.as<prim::Input>();
  const auto* constant = node.as<prim::Constant>();
  const auto* view = node.as<prim::View>();
  if (input != nullptr && slots_[input->slot] == SlotRows::Data) return {RowKind::PerRow, node.size() / rows()};

  const bool grows = probes_.changes_shape(id);
  const bool changes = probes_.changes_values(id);
  if (!grows && !changes) return {kind};
  if (!grows) return node.args.empty() ? RowUse{RowKind::Count} : mixed;

  const std::optional<size_t> axis = probes_.growing_axis(id);
  if (!axis || kind >= RowKind::Reduced) return mixed;
  if (node.size() == 0) return {RowKind::PerRow};
  const bool varies_by_row = node.is<prim::Iota>() || (input != nullptr && slots_[input->slot] != SlotRows::Repeated) ||
                             (constant != nullptr && !has_one_value(constant->value)) ||
                             (view != nullptr && std::ranges::any_of(view->axes, [&](const Affine& index) {
                                return index.strides[*axis] != 0;
                              }));
  const bool is_placed = varies_by_row || changes || kind == RowKind::Count;
  const bool has_step = varies_by_row || node.shape[*axis] == rows();
  return {RowKind::PerRow, has_step ? element_count(std::span(node.shape).subspan(*axis)) / rows() : 0,
          is_placed ? id : kNoNode};
}

// Where an argument's rows lie in the result. An axis past its rank is one that the node reduces.
std::optional<RowAxis> RowFlow::passed_on(NodeId id, size_t argument, RowAxis from) const {
  const Node& node = graph()[id];
  const size_t rank = node.shape.size();
  const RowAxis reduced{rank + from.axis, from.step};
  using Place = std::optional<RowAxis>;
  using namespace prim;
  return visit_cases(
      node.primitive,
      [&](const View& view) -> Place { return through_view(view.axes[from.axis], node.shape, from.step, rows()); },
      [&](const Reduce& reduce) -> Place { return std::ranges::count(reduce.axes, from.axis) > 0 ? reduced : from; },
      [&](const Contract& product) -> Place {
        const size_t free_end = graph()[node.args[argument]].shape.size() - product.depth_axes;
        if (from.axis >= free_end) return RowAxis{rank + from.axis - free_end, from.step};
        if (argument == 1 && from.axis >= product.batch_axes) from.axis += rank - free_end;
        return from;
      },
      [&](const Concat&) -> Place { return from; },
      [&](const Dequantise&) -> Place { return from.axis + 1 < rank ? Place(from) : std::nullopt; },
      [&](const UpdateSlice& update) -> Place {
        return argument < UpdateSlice::kStart && from.axis != update.axis ? Place(from) : std::nullopt;
      },
      [&](const OneOf<Eliminate, Result> auto&) -> Place { return from.axis == 0 ? Place(from) : std::nullopt; },
      [&](const Substitute&) -> Place {
        return from.axis == 0 || (argument == 1 && from.axis == 2) ? Place(from) : std::nullopt;
      },
      [&](const Fourier&) -> Place { return from.axis == 0 || from.axis == 2 ? Place(from) : std::nullopt; },
      [&](const Element&) -> Place {
        return from.axis != 0 ? Place({from.axis - 1, from.step}) : std::nullopt;
      },
      [&](const Stack&) -> Place {
        return RowAxis{from.axis + 1, from.step};
      },
      [&](const OneOf<Cumulative, Top> auto&) -> Place { return from.axis != 1 ? Place(from) : std::nullopt; },
      [&](const Gather&) -> Place {
        if (argument == 1 || from.axis != 1) return from;
        const NodeId index = node.args[1];
        if (uses_[index].is_placed())
          return indexes_own_row(index, step_of(index), from.step) ? row_axis(index) : std::nullopt;
        const RowAxis to{1, node.shape[1] / rows()};
        const bool may_be_own = uses_[index].may_hold_positions && node.size() > 0 && node.shape[1] % rows() == 0;
        return may_be_own && indexes_own_row(index, to.step * node.shape[2], from.step) ? Place(to) : std::nullopt;
      },
      [&](const Scatter&) -> Place {
        if (from.axis != 1) return from;
        if (!uses_[node.args[1]].is_placed()) return reduced;
        const RowAxis to{1, node.shape[1] / rows()};
        return to.step > 0 && indexes_own_row(node.args[1], step_of(node.args[1]), to.step) ? Place(to) : std::nullopt;
      },
      [&](const NeedsNoRule auto&) -> Place { return std::nullopt; });
}

RowUse RowFlow::with_rows(NodeId id) const {
  const Node& node = graph()[id];
  const RowUse mixed{RowKind::Mixed, 0, id};
  const std::span<const NodeId> args = data_args(node);
  const auto has_rows = [&](NodeId arg) { return uses_[arg].kind == RowKind::PerRow && graph()[arg].size() > 0; };
  const bool all_repeat = std::ranges::none_of(args, [&](NodeId arg) { return has_rows(arg) && uses_[arg].step > 0; });
  RowUse use{RowKind::PerRow};
  std::optional<RowAxis> agreed;
  bool picks_own_rows = false;
  for (size_t i = 0; i < args.size(); ++i) {
    if (!has_rows(args[i])) continue;
    const RowUse& from = uses_[args[i]];
    if (use.cause == kNoNode && !(i == 1 && picks_own_rows)) use.cause = from.cause;
    if (from.step == 0 && (!all_repeat || keeps_order(node))) continue;
    if (keeps_order(node)) {
      if (use.step > 0 && use.step != from.step) return mixed;
      use.step = from.step;
      continue;
    }
    const std::optional<RowAxis> axis = row_axis(args[i]);
    const std::optional<RowAxis> to = axis ? passed_on(id, i, *axis) : std::nullopt;
    if (!to || (agreed && agreed != to)) return mixed;
    picks_own_rows = i == 0 && axis->axis == 1 && (node.is<prim::Gather>() || node.is<prim::Scatter>()) &&
                     to->axis < node.shape.size();
    agreed = to;
  }
  if (agreed && agreed->axis >= node.shape.size()) use.kind = RowKind::Reduced;
  if (agreed && use.kind == RowKind::PerRow) use.step = agreed->step * stride_of(node.shape, agreed->axis);
  return use;
}

// Exporters write x[arange(batch), k] as a lookup among all rows. The part of the index that comes from the data, k,
// is taken to stay within its row, and the rest is computed.
bool RowFlow::indexes_own_row(NodeId index, int64_t index_step, int64_t step) const {
  const auto given = [&](NodeId id) -> std::optional<reference::Array> {
    const Node& node = graph()[id];
    if (!node.is<prim::Input>() && (uses_[id].is_placed() || uses_[id].may_hold_positions || !uses_[id].reads_slots))
      return std::nullopt;
    return reference::Array(node.dtype, node.shape);
  };
  const reference::Evaluation positions = reference::evaluate(graph(), {index}, given);
  for (int64_t i = 0; i < positions.values[0].size(); ++i) {
    if (positions.values[0][i].integer / step % rows() != i / index_step % rows()) return false;
  }
  return !positions.failed_check;
}

// In a graph written for 32 rows, a sum over them that is divided by 32 may be a mean, or may not.
bool RowFlow::scales_by_written_rows(NodeId id) const {
  const auto* map = graph()[id].as<prim::Map>();
  if (written_rows_ < 2 || probes_.size() == 1 || map == nullptr) return false;
  if (map->function != Function::Div && map->function != Function::Mul) return false;
  const auto is_reduction = [&](NodeId arg) { return uses_[behind_views(graph(), arg)].kind == RowKind::Reduced; };
  if (std::ranges::none_of(graph()[id].args, is_reduction)) return false;
  return std::ranges::any_of(graph()[id].args, [&](NodeId arg) {
    if (uses_[arg].kind != RowKind::None || uses_[arg].reads_slots || graph()[arg].size() == 0 ||
        !is_float(graph()[arg].dtype))
      return false;
    const double number = reference::evaluate(graph(), {arg}, [](NodeId) { return std::nullopt; }).values[0][0].real;
    const double batches = (map->function == Function::Div ? number : 1 / number) / static_cast<double>(written_rows_);
    return batches > 0.5 && std::abs(batches - std::round(batches)) < 1e-5 * batches;
  });
}

void RowFlow::check_combines(NodeId id) const {
  const RowUse& use = uses_[id];
  if (use.kind != RowKind::Mixed && !use.is_placed()) return;
  if (scales_by_written_rows(use.cause)) {
    fail("{} has a number that may stand for the batch size, which a named dimension would settle",
         graph().describe(graph()[use.cause].origin));
  }
  const bool is_placed = use.is_placed() || uses_[use.cause].kind != RowKind::Mixed;
  fail("{} {}", graph().describe(graph()[use.cause].origin),
       is_placed ? "depends on the size of the batch or a row's place in it" : "mixes the rows of a batch");
}

}  // namespace gradc::rows
