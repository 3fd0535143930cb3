#include "compiler/lower.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/roots.h"
#include "graph/value.h"
#include "support/error.h"
#include "support/overloaded.h"

namespace gradc::compiler {
namespace {

using Guards = std::vector<Guard>;

template <class P>
concept OnlyLoaded = LoweredWhole<P> || LoweredByLoop<P> ||
    OneOf<P, prim::Input, prim::Constant, prim::Concat, prim::UpdateSlice, prim::Result>;

constexpr size_t kInnerGroup = 1;
constexpr size_t kDepthGroup = 3;

Shape sizes_along(const Shape& shape, const Axes& axes) {
  Shape sizes;
  for (const size_t axis : axes) sizes.push_back(shape[axis]);
  return sizes;
}

std::vector<Shape> groups_of(const Graph& graph, const Node& anchor) {
  if (const auto* reduction = anchor.as<prim::Reduce>()) {
    return {anchor.shape, sizes_along(graph[anchor.args[0]].shape, reduction->axes)};
  }
  const auto* product = anchor.as<prim::Contract>();
  if (product == nullptr) return {anchor.shape};
  const Shape& a = graph[anchor.args[0]].shape;
  const Shape& b = graph[anchor.args[1]].shape;
  const auto batch = static_cast<ptrdiff_t>(product->batch_axes);
  const auto depth = static_cast<ptrdiff_t>(product->depth_axes);
  return {{a.begin(), a.begin() + batch},
          {a.begin() + batch, a.end() - depth},
          {b.begin() + batch, b.end() - depth},
          {a.end() - depth, a.end()}};
}

// To a node that is stored, or to the blocks of a Dequantise that is not. Nothing for any other.
std::optional<Access> access_in_memory(const LoweringContext& context, NodeId id, const Affine& element,
                                       const Guards& guards) {
  const Node& node = context.graph[id];
  if (context.is_stored[id]) return Access{context.buffers.of(id), node.dtype, element, guards};
  const auto* blocks = node.as<prim::Dequantise>();
  if (blocks == nullptr) return std::nullopt;
  return Access{context.buffers.of(behind_reshapes(context.graph, node.args[0])), node.dtype, element, guards,
                blocks->format};
}

// One try at a kernel over a fixed space. After `stop`, every function returns a dummy until the try is over.
class Lowering {
 public:
  Lowering(const LoweringContext& context, const Space& space, const std::vector<NodeId>& roots)
      : context_(context), graph_(context.graph), nest_{space} {
    for (const NodeId id : roots) members_.push_back({id});
  }

  void lower_from(NodeId anchor) {
    const std::vector<Shape> groups = groups_of(graph_, graph_[anchor]);
    std::vector<Index> parts;
    for (size_t group = 0; group < groups.size(); ++group) parts.push_back(spread(group, groups[group]));
    if (stopped_) return;
    place(*member(anchor), graph_[anchor].is<prim::Contract>() ? bind_product(graph_[anchor], parts) : parts[0]);
    // A root that the others do not need takes its index from one that it needs.
    for (bool progressed = true; progressed && !stopped_;) {
      progressed = false;
      for (Member& root : members_) {
        if (!root.value.is_none() || stopped_) continue;
        inferred_.clear();
        if (const std::optional<Index> index = infer_from_args(root.id)) progressed = !place(root, *index).is_none();
      }
    }
    if (std::ranges::any_of(members_, [](const Member& root) { return root.value.is_none(); })) stop();
  }

  void lower_part(NodeId whole, NodeId part, size_t axis, int64_t start) {
    Index index = spread(0, graph_[part].shape);
    const ValueId value = pull(part, index, {});
    if (stopped_) return;
    index[axis].offset += start;
    nest_.body.stores.push_back({access_to(whole, space().flatten(index, graph_[whole].shape)), value});
    nest_.nodes.push_back(whole);
  }

  Space& space() { return nest_.space; }

  Attempt<LoopNest> finish() && {
    if (stopped_) return {std::nullopt, blocker_};
    return {std::move(nest_)};
  }

 private:
  struct Member {
    NodeId id;
    Index index{};
    Affine flat{};
    ValueId value{};
  };

  struct Inlined {
    Index index;
    Guards guards;
    ValueId value;
  };

  ValueId stop(NodeId blocker = kNoNode) {
    if (!stopped_) blocker_ = blocker;
    stopped_ = true;
    return {};
  }

  Member* member(NodeId id) {
    const auto found = std::ranges::find(members_, id, &Member::id);
    return found == members_.end() ? nullptr : &*found;
  }

  bool is_row_kernel() const { return nest_.space.groups() == kInnerGroup + 1; }

  Index spread(size_t group, const Shape& shape) {
    std::optional<Index> index = space().spread(group, shape);
    if (!index) stop();
    return index.value_or(Index{});
  }

  Index bind_product(const Node& product, const std::vector<Index>& parts) {
    const auto joined = [&](std::initializer_list<size_t> groups) {
      Index index;
      for (const size_t group : groups) index.insert(index.end(), parts[group].begin(), parts[group].end());
      return index;
    };
    for (size_t side = 0; side < 2 && !stopped_; ++side) {
      const Attempt<Access> operand =
          resolve_access(context_, space(), product.args[side], joined({0, 1 + side, kDepthGroup}),
                         takes_guards(context_.target, product));
      if (operand.result && member(context_.buffers.node_in(operand.result->buffer)) == nullptr) {
        nest_.operands.push_back(*operand.result);
      } else {
        stop(operand.blocker);
      }
    }
    nest_.may_quantise = product.as<prim::Contract>()->may_quantise;
    return joined({0, 1, 2});
  }

  ValueId emit(Instruction instruction) {
    if (stopped_) return {};
    const std::vector<Instruction>& code = nest_.body.code;
    const auto found = std::ranges::find(code, instruction);
    return found != code.end() ? ValueId(found - code.begin()) : nest_.body.add(std::move(instruction));
  }

  ValueId emit_constant(DType dtype, Scalar value) {
    return emit({inst::Constant{value.cast_to(dtype)}, compute_type(dtype)});
  }

  ValueId emit_narrow(ValueId value, DType dtype) {
    if (stopped_ || !is_narrow(dtype) || nest_.body.code[value].is_rounded_to(dtype)) return value;
    return emit({inst::Narrow{dtype}, compute_type(dtype), {value}});
  }

  Access access_to(NodeId id, const Affine& element, const Guards& guards = {}) {
    return {context_.buffers.of(id), graph_[id].dtype, element, guards};
  }

  // Computes a root at `index`, which must meet each of its elements once.
  ValueId place(Member& root, const Index& index) {
    if (stopped_) return {};
    const Node& node = graph_[root.id];
    root.index = index;
    root.flat = space().flatten(index, node.shape);
    const size_t unsummed = space().start_of(std::max<size_t>(space().groups() - 1, 1));
    const bool fills_rows =
        is_row_kernel() && !node.is<prim::Reduce>() && space().covers(root.flat, node.size(), space().extents().size());
    if (!fills_rows && !space().covers(root.flat, node.size(), unsummed)) return stop();
    // Users in this kernel see the value as it is stored, like those in any other.
    root.value = emit_narrow(compute(root.id, index, {}), node.dtype);
    nest_.body.stores.push_back({access_to(root.id, root.flat), root.value});
    return root.value;
  }

  ValueId pull(NodeId id, const Index& index, const Guards& guards) {
    if (stopped_) return {};
    const Node& node = graph_[id];
    const NodeId base = behind_reshapes(graph_, id);
    if (Member* root = member(base)) {
      if (!guards.empty()) return stop();
      if (!root->value.is_none()) return root->flat == space().flatten(index, node.shape) ? root->value : stop();
      const std::optional<Index> own = space().reshape(index, node.shape, graph_[base].shape);
      return own ? place(*root, *own) : stop();
    }
    if (context_.is_stored[base]) {
      return emit({inst::Load{access_to(base, space().flatten(index, node.shape), guards)}, compute_type(node.dtype)});
    }
    if (graph_[base].is<prim::Dequantise>()) return decode(base, space().flatten(index, node.shape), guards);
    for (const Inlined& earlier : inlined_[id]) {
      if (earlier.index == index && earlier.guards == guards) return earlier.value;
    }
    const ValueId value = compute(id, index, guards);
    inlined_[id].push_back({index, guards, value});
    return value;
  }

  ValueId decode(NodeId blocks, const Affine& element, const Guards& guards) {
    const NodeId bytes = behind_reshapes(graph_, graph_[blocks].args[0]);
    if (member(bytes) != nullptr) return stop();
    Access access = access_to(bytes, element, guards);
    access.format = graph_[blocks].as<prim::Dequantise>()->format;
    return emit({inst::Load{as_loaded(access)}, DType::F32});
  }

  ValueId compute(NodeId id, const Index& index, const Guards& guards) {
    const Node& node = graph_[id];
    const DType type = compute_type(node.dtype);
    nest_.nodes.push_back(id);
    const auto argument = [&] { return pull(node.args[0], index, guards); };
    return visit_cases(
        node.primitive, [&](const prim::Fill& fill) { return emit_constant(node.dtype, fill.value); },
        [&](const prim::Iota&) {
          return emit({inst::Index{index[0]}, type});
        },
        [&](const prim::Map& map) {
          Instruction instruction{inst::Apply{map.function}, type};
          for (const NodeId arg : node.args) instruction.args.push_back(pull(arg, index, guards));
          return emit(std::move(instruction));
        },
        [&](const prim::Convert&) { return compute_convert(node, argument()); },
        [&](const prim::Dequantise&) { return decode(id, space().flatten(index, node.shape), guards); },
        [&](const prim::Reduce&) { return compute_reduce(node, index); },
        [&](const OneOf<prim::Reshape, prim::Materialize, prim::Captured> auto&) {
          const NodeId base = behind_reshapes(graph_, id);
          const std::optional<Index> inner = space().reshape(index, node.shape, graph_[base].shape);
          return inner ? pull(base, *inner, guards) : stop(base);
        },
        [&](const prim::View&) { return compute_view(node, index, guards); },
        [&](const prim::CheckIndex& check) {
          return emit({inst::Check{check.limit, id}, type, {argument()}});
        },
        [&](const prim::Cancel&) {
          return emit({inst::Check{1, id}, type, {argument()}});
        },
        [&](const prim::Gather&) { return compute_gather(node, index, guards); },
        [&](const prim::Contract&) {
          return emit({inst::Accumulator{}, type});
        },
        [&](const OneOf<prim::Alias, prim::Decomposable> auto&) { return argument(); },
        [&](const OnlyLoaded auto&) -> ValueId {
          fail_system("internal error: {} can only be loaded, but is not stored", name_of(node.primitive));
        });
  }

  ValueId compute_view(const Node& node, const Index& index, const Guards& outer) {
    Guards guards = outer;
    const Index inner = space().through_view(graph_, node, index, guards);
    const ValueId value = pull(node.args[0], inner, guards);
    if (stopped_ || guards.size() == outer.size()) return value;
    const Scalar fill = node.as<prim::View>()->fill;
    if (nest_.body.code[value].is<inst::Load>() && fill == Scalar{}) return value;
    guards.erase(guards.begin(), guards.begin() + std::ssize(outer));
    const ValueId inside = emit({inst::Inside{guards}, DType::Bool});
    return emit(
        {inst::Apply{Function::Where}, compute_type(node.dtype), {inside, value, emit_constant(node.dtype, fill)}});
  }

  ValueId compute_convert(const Node& node, ValueId value) {
    const DType type = compute_type(node.dtype);
    if (type != compute_type(graph_[node.args[0]].dtype)) value = emit({inst::Convert{}, type, {value}});
    return node.as<prim::Convert>()->rounds || !is_float(node.dtype) ? emit_narrow(value, node.dtype) : value;
  }

  ValueId compute_reduce(const Node& node, Index index) {
    const prim::Reduce& reduction = *node.as<prim::Reduce>();
    const Shape sizes = sizes_along(graph_[node.args[0]].shape, reduction.axes);
    if (!is_row_kernel() || element_count(sizes) != space().size_of_group(kInnerGroup)) return stop();
    const Index inner = spread(kInnerGroup, sizes);
    for (size_t i = 0; i < inner.size(); ++i) index[reduction.axes[i]] = inner[i];
    return emit({inst::Reduce{reduction.function}, node.dtype, {pull(node.args[0], index, {})}});
  }

  ValueId compute_gather(const Node& node, Index index, const Guards& guards) {
    const NodeId table = behind_reshapes(graph_, node.args[0]);
    if (member(table) != nullptr) return stop();
    const ValueId position = pull(node.args[1], index, guards);
    index[1] = Affine::constant(space().extents().size(), 0);
    const auto access = access_in_memory(context_, table, space().flatten(index, graph_[node.args[0]].shape), guards);
    if (!access || member(context_.buffers.node_in(access->buffer)) != nullptr) return stop();
    return emit({inst::Gather{as_loaded(*access), node.shape[2]}, compute_type(node.dtype), {position}});
  }

  // The index at which `id` would meet a placed root where that root is computed. It is a guess, which `place` checks.
  std::optional<Index> infer(NodeId id) {
    if (const Member* root = member(id)) return root->value.is_none() ? std::nullopt : std::optional(root->index);
    if (context_.is_stored[id] || stopped_) return std::nullopt;
    if (const auto found = inferred_.find(id); found != inferred_.end()) return found->second;
    std::optional<Index> index = infer_from_args(id);
    if (space().wants_split()) stop();
    return inferred_[id] = std::move(index);
  }

  std::optional<Index> infer_from_args(NodeId id) {
    const Node& node = graph_[id];
    if (node.is<prim::Dequantise>()) return std::nullopt;
    for (const NodeId arg : std::span(node.args).subspan(traits_of(node).reads == Reads::Table ? 1 : 0)) {
      std::optional<Index> index = infer(arg);
      if (!index) continue;
      if (shares_memory(node)) return space().reshape(*index, graph_[arg].shape, node.shape);
      if (node.is<prim::View>()) return invert_view(node, *index);
      if (const auto* reduction = node.as<prim::Reduce>()) {
        for (const size_t axis : reduction->axes) (*index)[axis] = Affine::constant(space().extents().size(), 0);
      }
      return index;
    }
    return std::nullopt;
  }

  // Transposes invert, and so does a broadcast of one value for each row across that row.
  std::optional<Index> invert_view(const Node& node, const Index& inner) {
    const std::vector<Affine>& axes = node.as<prim::View>()->axes;
    Index index(node.shape.size(), Affine::constant(space().extents().size(), 0));
    Axes repeated;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      const auto source = std::ranges::find(axes, Affine::along(index.size(), axis));
      if (source != axes.end()) index[axis] = inner[source - axes.begin()];
      if (source == axes.end() && node.shape[axis] != 1) repeated.push_back(axis);
    }
    if (repeated.empty()) return index;
    const Shape sizes = sizes_along(node.shape, repeated);
    if (!is_row_kernel() || element_count(sizes) != space().size_of_group(kInnerGroup)) return std::nullopt;
    const std::optional<Index> along_row = space().spread(kInnerGroup, sizes);
    if (!along_row) return std::nullopt;
    for (size_t i = 0; i < repeated.size(); ++i) index[repeated[i]] = (*along_row)[i];
    return index;
  }

  const LoweringContext& context_;
  const Graph& graph_;
  LoopNest nest_;
  std::vector<Member> members_;
  std::unordered_map<NodeId, std::vector<Inlined>> inlined_;
  std::unordered_map<NodeId, std::optional<Index>> inferred_;
  bool stopped_ = false;
  NodeId blocker_ = kNoNode;
};

template <class Lower>
Attempt<LoopNest> with_splits(const LoweringContext& context, Space space, const std::vector<NodeId>& roots,
                              Lower lower) {
  while (true) {
    Lowering lowering(context, space, roots);
    lower(lowering);
    if (!lowering.space().wants_split()) return std::move(lowering).finish();
    space = lowering.space();
    space.split();
  }
}

}  // namespace

Attempt<LoopNest> lower_roots(const LoweringContext& context, const std::vector<NodeId>& roots) {
  const Graph& graph = context.graph;
  const auto summing = std::ranges::find_if(
      roots, [&](NodeId id) { return graph[id].is<prim::Contract>() || graph[id].is<prim::Reduce>(); });
  const NodeId anchor = summing != roots.end() ? *summing : roots.back();
  return with_splits(context, Space(groups_of(graph, graph[anchor])), roots,
                     [&](Lowering& lowering) { lowering.lower_from(anchor); });
}

Attempt<LoopNest> lower_part(const LoweringContext& context, NodeId whole, NodeId part, size_t axis, int64_t start) {
  return with_splits(context, Space({context.graph[part].shape}), {},
                     [&](Lowering& lowering) { lowering.lower_part(whole, part, axis, start); });
}

Attempt<Access> resolve_access(const LoweringContext& context, Space& space, NodeId id, Index index, bool may_guard) {
  const Graph& graph = context.graph;
  Guards guards;
  while (true) {
    const Node& node = graph[id];
    const NodeId base = behind_reshapes(graph, id);
    if (auto access = access_in_memory(context, base, space.flatten(index, node.shape), guards))
      return {std::move(access)};
    const auto* view = graph[base].as<prim::View>();
    const std::optional<Index> own = space.reshape(index, node.shape, graph[base].shape);
    if (view == nullptr || !own) return {std::nullopt, base};
    const size_t guarded = guards.size();
    index = space.through_view(graph, graph[base], *own, guards);
    if (guards.size() > guarded && !(may_guard && view->fill.real == 0)) return {std::nullopt, base};
    id = graph[base].args[0];
  }
}

}  // namespace gradc::compiler
