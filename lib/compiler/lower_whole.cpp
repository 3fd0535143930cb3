#include "compiler/lower_whole.h"

#include <algorithm>

#include "compiler/rewrite.h"

namespace gradc {
namespace {

class WholeLowering {
 public:
  WholeLowering(const LoweringContext& context, NodeId id, const std::vector<NodeId>& results)
      : context_(context), graph_(context.graph), id_(id), node_(graph_[id]), results_(results) {}

  Attempt<Kernel> run() && {
    Kernel kernel{.work = MapKernel{}, .nodes = results_};
    kernel.nodes.insert(kernel.nodes.begin(), id_);
    const Shape& shape = graph_[node_.args[0]].shape;
    if (node_.is<prim::Scan>()) {
      kernel.work = ScanKernel{shape[0], shape[1], shape[2], node_.dtype, behind_reshapes(graph_, node_.args[0]), id_};
    } else if (node_.is<prim::Scatter>()) {
      kernel.work = ScatterKernel{shape[0], shape[1], shape[2], node_.shape[1], strided(0), strided(1), id_};
    } else if (const auto* forward = node_.as<prim::Attention>()) {
      kernel.work = attention(*forward, 3, contiguous(id_, node_.dtype, node_.shape), result(1));
    } else {
      kernel.work = attention_back();
    }
    if (blocker_ != kNoNode) return {std::nullopt, blocker_};
    return {std::move(kernel)};
  }

 private:
  static Access contiguous(BufferId buffer, DType dtype, const Shape& shape) {
    return {buffer, dtype, {0, contiguous_strides(shape)}};
  }

  std::optional<NodeId> result(size_t index) const {
    const auto found =
        std::ranges::find(results_, index, [&](NodeId id) { return graph_[id].as<prim::Result>()->index; });
    return found == results_.end() ? std::nullopt : std::optional(*found);
  }

  // An argument over its own axes, those of size 1 included.
  Access strided(size_t argument, bool dense_rows = false) {
    const NodeId id = node_.args[argument];
    const Shape& shape = graph_[id].shape;
    Space space({shape});
    const Attempt<Access> attempt =
        resolve_access(context_, space, id, space.spread(0, shape).value_or(Index{}), false);
    if (!attempt.result) {
      blocker_ = attempt.blocker;
      return {};
    }
    Access access = *attempt.result;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1)
        access.element.strides.insert(access.element.strides.begin() + static_cast<ptrdiff_t>(axis), 0);
    }
    if (dense_rows && shape.back() > 1 && access.element.strides.back() != 1) blocker_ = behind_reshapes(graph_, id);
    return access;
  }

  std::optional<Access> if_given(size_t argument) {
    return argument < node_.args.size() ? std::optional(strided(argument)) : std::nullopt;
  }

  AttentionKernel attention(const prim::Attention& how, size_t mask, Access output, std::optional<BufferId> totals) {
    const Shape& q = graph_[node_.args[0]].shape;
    const Shape& v = graph_[node_.args[2]].shape;
    return {.batch = q[0],
            .heads = q[2],
            .queries = q[1],
            .keys = v[1],
            .depth = q[3],
            .value_depth = v[3],
            .scale = how.scale,
            .causal = how.causal,
            .softmax = how.softmax,
            .q = strided(0, true),
            .k = strided(1, true),
            .v = strided(2, true),
            .mask = if_given(mask),
            .keep = if_given(mask + 1),
            .output = std::move(output),
            .log_sum_exp = totals};
  }

  AttentionBackKernel attention_back() {
    const auto gradient = [&](size_t index) {
      return contiguous(index == 0 ? id_ : result(index).value_or(kNoNode), DType::F32,
                        graph_[node_.args[index]].shape);
    };
    return {attention(node_.as<prim::AttentionBack>()->forward, 6, strided(3, true), node_.args[5]), strided(4, true),
            gradient(0), gradient(1), gradient(2)};
  }

  const LoweringContext& context_;
  const Graph& graph_;
  NodeId id_;
  const Node& node_;
  const std::vector<NodeId>& results_;
  NodeId blocker_ = kNoNode;
};

}  // namespace

bool is_whole_kernel(const Node& node) {
  return node.is<prim::Scan>() || node.is<prim::Scatter>() || node.is<prim::Attention>() ||
         node.is<prim::AttentionBack>();
}

Attempt<Kernel> lower_whole(const LoweringContext& context, NodeId id, const std::vector<NodeId>& results) {
  return WholeLowering(context, id, results).run();
}

}  // namespace gradc
