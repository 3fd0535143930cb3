// The rules that each primitive places on its arguments, shape and dtype.
#include <algorithm>

#include "graph/loops.h"
#include "support/error.h"

namespace gradc {
namespace {

struct NodeCheck {
  const Program& program;
  const Node& node;

  const Node& arg(size_t index) const { return program.graph[node.args.at(index)]; }
  bool keeps_dtype() const { return arg(0).dtype == node.dtype; }
  bool keeps_type() const { return keeps_dtype() && arg(0).shape == node.shape; }
  static bool is_index(const Node& index) { return index.dtype == DType::I32 || index.dtype == DType::I64; }

  bool operator()(const prim::Input& input) const {
    const Slot& slot = program.slots.at(input.slot);
    return slot.dtype == node.dtype && slot.shape == node.shape;
  }
  bool operator()(const prim::Constant& constant) const {
    return constant.value.dtype() == node.dtype && constant.value.shape() == node.shape;
  }
  bool operator()(const prim::Fill& /*fill*/) const { return node.args.empty(); }
  bool operator()(const prim::Iota& /*iota*/) const { return node.shape.size() == 1 && is_index(node); }
  bool operator()(const prim::Map& map) const {
    if (std::ssize(node.args) != arity(map.function)) return false;
    const DType operands = arg(node.args.size() - 1).dtype;
    for (size_t i = 0; i < node.args.size(); ++i) {
      const DType wanted = map.function == Function::Where && i == 0 ? DType::Bool : operands;
      if (arg(i).shape != node.shape || arg(i).dtype != wanted) return false;
    }
    return !is_narrow(operands) && is_defined_on(map.function, operands) &&
           node.dtype == (is_comparison(map.function) ? DType::Bool : operands);
  }
  bool operator()(const prim::Convert& /*convert*/) const { return arg(0).shape == node.shape; }
  bool operator()(const prim::Dequantise& blocks) const {
    return arg(0).dtype == DType::U8 && compute_type(node.dtype) == DType::F32 &&
           arg(0).shape == shape_of_bytes(blocks.format, node.shape);
  }
  bool operator()(const prim::UpdateSlice& update) const {
    using enum prim::UpdateSlice::Operand;
    Shape shape = arg(kUpdate).shape;
    const int64_t count = std::exchange(shape.at(update.axis), node.shape.at(update.axis));
    return keeps_dtype() && arg(kBase).dtype == node.dtype && arg(kBase).shape == node.shape && shape == node.shape &&
           count <= shape[update.axis] && arg(kStart).dtype == DType::I64 && arg(kStart).shape.empty();
  }
  bool operator()(const prim::Reduce& reduce) const {
    Shape shape = arg(0).shape;
    for (const size_t axis : reduce.axes) shape.at(axis) = 1;
    return keeps_dtype() && shape == node.shape && !is_narrow(node.dtype) && node.dtype != DType::Bool &&
           std::ranges::is_sorted(reduce.axes);
  }
  bool operator()(const prim::Cumulative& /*totals*/) const { return keeps_type() && node.shape.size() == 3; }
  bool operator()(const prim::Reshape& /*reshape*/) const { return keeps_dtype() && arg(0).size() == node.size(); }
  bool operator()(const prim::Materialize& /*materialize*/) const { return keeps_type(); }
  bool operator()(const prim::View& view) const {
    return keeps_dtype() && view.axes.size() == arg(0).shape.size() &&
           std::ranges::all_of(view.axes, [&](const Affine& axis) { return axis.strides.size() == node.shape.size(); });
  }
  bool operator()(const prim::Concat& concat) const {
    int64_t total = 0;
    for (size_t i = 0; i < node.args.size(); ++i) {
      Shape shape = arg(i).shape;
      total += std::exchange(shape.at(concat.axis), node.shape.at(concat.axis));
      if (shape != node.shape || arg(i).dtype != node.dtype) return false;
    }
    return total == node.shape[concat.axis];
  }
  bool operator()(const prim::CheckIndex& /*check*/) const { return keeps_type() && is_index(node); }
  bool operator()(const prim::Cancel& /*cancel*/) const { return keeps_type() && node.dtype == DType::I32; }
  bool operator()(const prim::Gather& /*gather*/) const {
    return keeps_dtype() && is_index(arg(1)) && arg(1).shape == node.shape && same_outer_and_inner();
  }
  bool operator()(const prim::Scatter& /*scatter*/) const {
    return keeps_dtype() && is_index(arg(1)) && arg(1).shape == arg(0).shape && same_outer_and_inner();
  }
  bool operator()(const prim::Top& /*top*/) const {
    return node.dtype == DType::I64 && same_outer_and_inner() && node.shape[1] <= arg(0).shape[1];
  }
  bool operator()(const prim::Eliminate& /*elimination*/) const {
    return keeps_type() && node.shape.size() == 3 && keeps_wide_float();
  }
  bool operator()(const prim::Substitute& /*triangle*/) const {
    const Shape& x = node.shape;
    return x.size() == 3 && x[1] <= prim::Substitute::kMostRows && arg(0).shape == Shape{x[0], x[1], x[1]} &&
           arg(1).shape == x && arg(1).dtype == node.dtype && keeps_wide_float();
  }
  bool operator()(const prim::Fourier& how) const {
    const auto fits = [&](const Shape& signal) {
      return signal.size() == 4 && signal[1] <= how.length && (signal[3] == 1 || signal[3] == 2);
    };
    const Shape& x = arg(0).shape;
    return keeps_wide_float() && fits(x) && fits(node.shape) && x[0] == node.shape[0] && x[2] == node.shape[2];
  }
  bool operator()(const prim::Contract& contract) const {
    const Shape& a = arg(0).shape;
    const Shape& b = arg(1).shape;
    const auto batch = static_cast<ptrdiff_t>(contract.batch_axes);
    const auto depth = static_cast<ptrdiff_t>(contract.depth_axes);
    const bool have_one_type = is_float(node.dtype) ? arg(0).dtype == arg(1).dtype : is_integer(node.dtype);
    return have_one_type && node.dtype == compute_type(arg(0).dtype) && node.dtype == compute_type(arg(1).dtype) &&
           std::ssize(node.shape) == std::ssize(a) + std::ssize(b) - batch - 2 * depth &&
           std::equal(a.begin(), a.begin() + batch, b.begin()) && std::equal(a.end() - depth, a.end(), b.end() - depth);
  }
  bool operator()(const prim::Attention& /*attention*/) const { return keeps_dtype() && node.shape.size() == 4; }
  bool operator()(const prim::AttentionBack& /*back*/) const { return node.args.size() >= prim::AttentionBack::kMask; }
  bool operator()(const prim::Result& result) const {
    return result.index > 0 && result.index < traits_of(arg(0)).results;
  }
  bool operator()(const prim::Decomposable& /*fused*/) const { return keeps_type(); }
  bool operator()(const prim::Alias& /*alias*/) const { return keeps_type(); }
  bool operator()(const prim::Loop& loop) const {
    return !loop.is_counted || (arg(0).dtype == DType::I32 && arg(0).size() == 1);
  }
  bool operator()(const prim::Carried& /*carried*/) const { return keeps_type() && arg(1).is<prim::Loop>(); }
  bool operator()(const prim::Captured& /*captured*/) const { return keeps_type() && arg(1).is<prim::Loop>(); }
  bool operator()(const prim::Element& /*element*/) const { return keeps_dtype() && has_rows(arg(0), node, arg(1)); }
  bool operator()(const prim::LoopEnd& end) const {
    const auto fits = [&](CarriedPair pair) {
      const Node& carried = program.graph[pair.carried];
      const Node& next = program.graph[pair.next];
      return carried.is<prim::Carried>() && carried.dtype == next.dtype && carried.shape == next.shape;
    };
    const auto* loop = arg(0).as<prim::Loop>();
    return loop != nullptr && std::ranges::all_of(carried_by(node), fits) &&
           (!end.has_condition || (loop->is_counted && arg(1).dtype == DType::Bool && arg(1).size() == 1));
  }
  bool operator()(const prim::Last& /*last*/) const {
    return keeps_type() && arg(0).is<prim::Carried>() && arg(1).is<prim::LoopEnd>();
  }
  bool operator()(const prim::Stack& /*stack*/) const {
    return keeps_dtype() && arg(1).is<prim::LoopEnd>() && has_rows(node, arg(0), program.graph[arg(1).args[0]]);
  }

  static bool has_rows(const Node& all, const Node& row, const Node& loop) {
    return loop.is<prim::Loop>() && !all.shape.empty() && all.shape[0] == loop.as<prim::Loop>()->steps &&
           all.size() >= all.shape[0] * row.size();
  }
  bool keeps_wide_float() const { return keeps_dtype() && is_float(node.dtype) && !is_narrow(node.dtype); }
  bool same_outer_and_inner() const {
    const Shape& other = arg(0).shape;
    return other.size() == 3 && node.shape.size() == 3 && other[0] == node.shape[0] && other[2] == node.shape[2];
  }
};

}  // namespace

void verify_program(const Program& program) {
  for (NodeId id = 0; id < program.graph.size(); ++id) {
    const Node& node = program.graph[id];
    const bool ordered = std::ranges::all_of(node.args, [&](NodeId arg) { return arg >= 0 && arg < id; });
    if (!ordered || !std::visit(NodeCheck{program, node}, node.primitive)) {
      fail_system("internal error: %{} = {} {} in {} is malformed", id, format_type(node.dtype, node.shape),
                  name_of(node.primitive), program.graph.describe(node.origin));
    }
  }
  for (const Commit& commit : program.commits) {
    const Node& value = program.graph[commit.value];
    const Slot& slot = program.slots.at(commit.slot);
    ensure(value.dtype == slot.dtype && value.shape == slot.shape, "a committed value has its slot's type");
  }
}

}  // namespace gradc
