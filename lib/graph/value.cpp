#include "graph/value.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "graph/views.h"
#include "support/error.h"

namespace gradc {
namespace {

Value widen_to_number(Value x) { return x.dtype() == DType::Bool ? convert(x, DType::I32) : widen(x); }

}  // namespace

std::vector<NodeId> ids_of(const std::vector<Value>& values) {
  std::vector<NodeId> ids(values.size());
  std::ranges::transform(values, ids.begin(), &Value::id);
  return ids;
}

Value make_node(Primitive primitive, const std::vector<Value>& args, DType dtype, Shape shape) {
  Graph& graph = args.front().graph();
  return {graph, graph.add(std::move(primitive), ids_of(args), dtype, std::move(shape))};
}

Value constant(Graph& graph, Tensor value) {
  const DType dtype = value.dtype();
  Shape shape = value.shape();
  return {graph, graph.add(prim::Constant{std::move(value)}, {}, dtype, std::move(shape))};
}

Value fill(Graph& graph, DType dtype, Shape shape, Scalar value) {
  // An f32 keeps its digits, for the reference's sake; kernels round it.
  return {graph,
          graph.add(prim::Fill{dtype == DType::F32 ? value : value.cast_to(dtype)}, {}, dtype, std::move(shape))};
}

Value iota(Graph& graph, DType dtype, int64_t count) { return {graph, graph.add(prim::Iota{}, {}, dtype, {count})}; }

Value number_like(Value partner, double value) {
  return fill(partner.graph(), compute_type(partner.dtype()), {}, Scalar::of_real(value));
}

Value zeros_like(Value x) { return fill(x.graph(), x.dtype(), x.shape(), {}); }

Value convert(Value x, DType dtype) {
  return x.dtype() == dtype ? x : make_node(prim::Convert{.rounds = false}, {x}, dtype, x.shape());
}

Value cast(Value x, DType dtype) { return make_node(prim::Convert{.rounds = true}, {x}, dtype, x.shape()); }

Value widen(Value x) { return convert(x, compute_type(x.dtype())); }

Value apply(Function function, const std::vector<Operand>& operands) {
  const size_t first = function == Function::Where ? 1 : 0;
  std::vector<Value> args(operands.size());
  Graph* graph = nullptr;
  std::optional<DType> dtype;
  Shape shape;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Value value = operands[i].value;
    if (!value) continue;
    graph = &value.graph();
    shape = broadcast_shapes(shape, value.shape());
    args[i] = is_defined_on(function, DType::Bool) ? widen(value) : widen_to_number(value);
    if (i < first) continue;
    if (dtype && dtype != args[i].dtype()) {
      fail("the operands of {} are {} and {}: cast one to the other's dtype", name_of(function), name_of(*dtype),
           name_of(value.dtype()));
    }
    dtype = args[i].dtype();
  }
  ensure(graph != nullptr, "a scalar function has a tensor operand");
  const DType type = dtype.value_or(DType::F32);
  for (size_t i = 0; i < args.size(); ++i) {
    args[i] = args[i] ? broadcast(args[i], shape) : fill(*graph, type, shape, Scalar::of_real(operands[i].number));
  }
  return make_node(prim::Map{function}, args, is_comparison(function) ? DType::Bool : type, shape);
}

Value reduce(Function function, Value x, Axes axes) {
  x = widen_to_number(x);
  if (axes.empty()) return x;
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const size_t axis : axes) shape[axis] = 1;
  return make_node(prim::Reduce{function, std::move(axes)}, {x}, x.dtype(), shape);
}

Value mean(Value x, const Axes& axes) { return sum(x, axes) / static_cast<double>(count_along(x, axes)); }

Axes all_axes(Value x) {
  Axes axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

int64_t count_along(Value x, const Axes& axes) {
  int64_t count = 1;
  for (const size_t axis : axes) count *= x.shape()[axis];
  return count;
}

Value cumulative(Function function, Value x, size_t axis) {
  const Value rows = around_axis(widen_to_number(x), axis);
  return reshape(make_node(prim::Cumulative{function}, {rows}, rows.dtype(), rows.shape()), x.shape());
}

Value contract(Value a, Value b, size_t batch_axes, size_t depth_axes) {
  const auto batch = static_cast<ptrdiff_t>(batch_axes);
  const auto depth = static_cast<ptrdiff_t>(depth_axes);
  Shape shape(a.shape().begin(), a.shape().end() - depth);
  shape.insert(shape.end(), b.shape().begin() + batch, b.shape().end() - depth);
  if (a.dtype() == DType::Bool) a = widen_to_number(a), b = widen_to_number(b);
  if (is_float(a.dtype()) && a.dtype() != b.dtype()) a = widen(a), b = widen(b);
  return make_node(prim::Contract{batch_axes, depth_axes}, {a, b}, compute_type(a.dtype()), shape);
}

Value with_gradient(Value value, const std::vector<Value>& inputs, prim::GradientRule rule) {
  std::vector<Value> args = {value};
  args.insert(args.end(), inputs.begin(), inputs.end());
  return make_node(prim::Alias{std::make_shared<const prim::GradientRule>(std::move(rule))}, args, value.dtype(),
                   value.shape());
}

Value stop_gradient(Value x) {
  return with_gradient(x, {}, [](const GradientRequest&) { return std::vector<Value>{}; });
}

Value unless(Value fails, std::string failure, Value x) {
  const Value count = reshape(sum(fails, all_axes(fails)), {});
  const Value checked = make_node(prim::CheckIndex{1, std::move(failure)}, {count}, DType::I32, {});
  return convert(where(equal(checked, 0), x, 0), x.dtype());
}

Value materialize(Value x) { return make_node(prim::Materialize{}, {x}, x.dtype(), x.shape()); }

Value alias(Value x) { return make_node(prim::Alias{}, {x}, x.dtype(), x.shape()); }

}  // namespace gradc
