#include "compiler/passes.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "compiler/matching_runs.h"
#include "compiler/rewrite.h"
#include "graph/views.h"

namespace gradc::compiler {
namespace {

constexpr int64_t kLargestTerm = 255 * 255;

bool is_byte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }

bool applies(Value x, Function function) {
  const auto* map = x.node().as<prim::Map>();
  return map != nullptr && map->function == function;
}

bool is_padding(Value x) { return x.node().is<prim::View>() && view_pads(x.graph(), x.node()); }

// Whether it is a conversion that need change no value.
bool keeps_values(Value x) {
  const auto* conversion = x.node().as<prim::Convert>();
  if (conversion == nullptr) return false;
  const DType from = x.arg(0).dtype();
  if (is_float(from)) return is_float(x.dtype()) && !conversion->rounds;
  return is_byte(from) && (x.dtype() == DType::I32 || x.dtype() == DType::F32);
}

// Moves `x` down to what it is a view of. Returns the views, the innermost first.
std::vector<Value> take_views(Value& x) {
  std::vector<Value> views;
  for (; is_view(x.node()) || keeps_values(x); x = x.arg(0)) {
    if (is_view(x.node())) views.push_back(x);
  }
  std::ranges::reverse(views);
  return views;
}

// Compact values have a size of 1 along each axis that they do not vary on. These take one through a view of the
// whole that it stands for.

Value compact_view(Value compact, Value step) {
  std::vector<Affine> axes = step.node().as<prim::View>()->axes;
  Shape shape(step.rank(), 1);
  for (size_t source = 0; source < axes.size(); ++source) {
    if (compact.shape()[source] == 1) axes[source] = Affine::constant(step.rank(), 0);
    if (!axes[source].stays_below(compact.shape()[source], step.shape())) return {};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (axes[source].strides[axis] != 0) shape[axis] = step.shape()[axis];
    }
  }
  return view(compact, shape, axes);
}

// Where one of the axes that a reshape merges or splits varies, they all do.
Value compact_reshape(Value compact, const Shape& from, const Shape& to) {
  Shape spread = compact.shape();
  Shape shape(to.size(), 1);
  for (const auto& [sources, targets] : matching_runs(from, to)) {
    if (std::ranges::all_of(sources, [&](size_t axis) { return compact.shape()[axis] == 1; })) continue;
    for (const size_t axis : sources) spread[axis] = from[axis];
    for (const size_t axis : targets) shape[axis] = to[axis];
  }
  return reshape(broadcast(compact, spread), shape);
}

// Nothing if an axis that it varies on is padded.
Value compact_through(Value compact, const std::vector<Value>& views) {
  for (const Value step : views) {
    if (!compact) break;
    compact = step.node().is<prim::View>() ? compact_view(compact, step)
                                           : compact_reshape(compact, step.arg(0).shape(), step.shape());
  }
  return compact;
}

// A scale or a zero point, without the broadcasts and conversions that it went through.
Value compacted(Value x) {
  Value source = x;
  const std::vector<Value> views = take_views(source);
  if (std::ranges::any_of(views, is_padding)) return {};
  std::optional<Scalar> number;
  if (const auto* filled = source.node().as<prim::Fill>()) number = filled->value;
  if (const auto* stored = source.node().as<prim::Constant>()) {
    number = stored->value.at(0);
    for (int64_t i = 1; number && i < source.size(); ++i) {
      if (stored->value.at(i) != *number) number.reset();
    }
  }
  return number ? fill(x.graph(), source.dtype(), Shape(x.rank(), 1), *number) : compact_through(source, views);
}

std::optional<int64_t> known_integer(Value x) {
  while (x.node().is<prim::Reshape>() || (x.node().is<prim::View>() && !is_padding(x))) x = x.arg(0);
  const auto* filled = x.node().as<prim::Fill>();
  return filled != nullptr ? std::optional(filled->value.integer) : std::nullopt;
}

Value integer_like(Value x, int64_t number) {
  return fill(x.graph(), DType::I32, Shape(x.rank(), 1), Scalar::of_integer(number));
}

// An operand that is views of (bytes - zero) * scale, padded with zeros.
struct QuantisedOperand {
  Value bytes;
  std::vector<Value> views;
  // Compact, with the operand's axes. The zero is within the range of the bytes, and integers have no scale.
  Value zero;
  Value scale;
};

bool can_be_zero_of(Value bytes, Value zero) {
  const std::optional<int64_t> number = known_integer(zero);
  if (!number) return zero.dtype() == bytes.dtype();
  return *number >= lowest_integer(bytes.dtype()) && *number <= highest_integer(bytes.dtype());
}

std::optional<QuantisedOperand> as_quantised(Value operand, size_t depth_axes) {
  Value x = operand;
  QuantisedOperand found{{}, take_views(x), integer_like(operand, 0), {}};
  const auto pads_with_zeros = [](Value step) { return step.node().as<prim::View>()->fill.real == 0; };
  const auto for_whole_sums = [&](Value numbers) {
    const Value compact = compact_through(compacted(numbers), found.views);
    return compact && element_count(std::span(compact.shape()).last(depth_axes)) == 1 ? compact : Value();
  };
  if (applies(x, Function::Mul) && x.dtype() == DType::F32) {
    if (found.scale = for_whole_sums(x.arg(1)); !found.scale) return std::nullopt;
    x = x.arg(0);
  }
  if (x.node().is<prim::Convert>() && x.dtype() == DType::F32) x = x.arg(0);
  if (applies(x, Function::Sub) && !is_float(x.dtype())) {
    if (found.zero = for_whole_sums(x.arg(1)); !found.zero) return std::nullopt;
    x = x.arg(0);
  }
  found.bytes = keeps_values(x) ? x.arg(0) : x;
  if (!is_byte(found.bytes.dtype()) || !can_be_zero_of(found.bytes, found.zero)) return std::nullopt;
  for (const Value step : found.views) {
    if (is_padding(step) && (found.zero.size() > 1 || !pads_with_zeros(step))) return std::nullopt;
  }
  return found;
}

// The views again, over `x`. They pad with `outside`, which is one i32.
Value through_views(Value x, const std::vector<Value>& views, Value outside) {
  const std::optional<int64_t> number = known_integer(outside);
  for (const Value step : views) {
    const auto* moved = step.node().as<prim::View>();
    if (moved == nullptr) {
      std::vector<Value> args = {x};
      if (step.node().is<prim::Captured>()) args.push_back(step.arg(1));
      x = make_node(step.node().primitive, args, x.dtype(), step.shape());
    } else if (number || !is_padding(step)) {
      x = view(x, step.shape(), moved->axes, Scalar::of_integer(is_padding(step) ? *number : 0));
    } else {
      const Value inside = fill(x.graph(), DType::Bool, x.shape(), Scalar::of_integer(1));
      x = convert(
          where(view(inside, step.shape(), moved->axes), view(x, step.shape(), moved->axes), reshape(outside, {})),
          x.dtype());
    }
  }
  return x;
}

// In the range of `dtype`, which is the other kind of byte.
Value shifted_to(DType dtype, Value bytes) {
  const auto scope = bytes.graph().with_origin(bytes.node().origin);
  return cast(bytes + static_cast<double>(lowest_integer(dtype) - lowest_integer(bytes.dtype())), dtype);
}

// Moves the bytes and their zero together, which leaves their difference as it was.
void shift_to(DType dtype, QuantisedOperand& operand) {
  const int64_t shift = lowest_integer(dtype) - lowest_integer(operand.bytes.dtype());
  const std::optional<int64_t> zero = known_integer(operand.zero);
  operand.zero = zero ? integer_like(operand.zero, *zero + shift) : operand.zero + static_cast<double>(shift);
  if (shift != 0) operand.bytes = shifted_to(dtype, operand.bytes);
}

Axes last_axes(Value x, size_t count) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), x.rank() - count);
  return axes;
}

class IntegerProduct {
 public:
  IntegerProduct(const Node& node, const std::vector<Value>& args)
      : node_(node), how_(*node.as<prim::Contract>()), args_{args[0], args[1]}, depth_(how_.terms(args[0].shape())) {}

  // Nothing for a product of floats that stays as it is.
  Value build() const {
    if (node_.dtype == DType::F32 || node_.dtype == DType::I32) {
      const auto a = as_quantised(args_[0], how_.depth_axes);
      const auto b = a ? as_quantised(args_[1], how_.depth_axes) : std::nullopt;
      if (const Value product = b ? of_quantised({*a, *b}) : Value()) return product;
    }
    if (is_float(node_.dtype)) return {};
    const Value terms = beside_partner(0, args_[0]) * beside_partner(1, args_[1]);
    return reshape(sum(terms, last_axes(terms, how_.depth_axes)), node_.shape);
  }

 private:
  using Operands = std::array<QuantisedOperand, 2>;

  size_t own_axes(size_t side) const { return args_[side].rank() - how_.batch_axes - how_.depth_axes; }
  int64_t own_size(size_t side) const {
    return element_count(std::span(args_[side].shape()).subspan(how_.batch_axes, own_axes(side)));
  }

  // From one operand's axes to [batch..., rows..., columns..., depth...].
  Value beside_partner(size_t side, Value x) const {
    Shape shape = x.shape();
    const size_t place = how_.batch_axes + (side == 0 ? own_axes(0) : 0);
    shape.insert(shape.begin() + static_cast<ptrdiff_t>(place), own_axes(1 - side), 1);
    return reshape(x, shape);
  }

  // From a compact value of one operand's to the result's axes.
  Value in_result(size_t side, Value x) const {
    const Value wide = beside_partner(side, x);
    return squeeze(wide, last_axes(wide, how_.depth_axes));
  }

  Value of_quantised(const Operands& operands) const {
    // Weights take the signed part, which back ends pack once.
    const auto is_constant = [&](size_t side) { return operands[side].bytes.node().is<prim::Constant>(); };
    const size_t weights = own_size(0) > 1 && (own_size(1) == 1 || is_constant(0)) && !is_constant(1) ? 0 : 1;
    const bool is_depthwise = own_size(1) == 1 && how_.batch_axes > 0 && how_.depth_axes > 1;
    if (is_depthwise || own_size(weights) == 1) return is_float(node_.dtype) ? Value() : in_floats(operands);
    if (!is_float(node_.dtype)) return of_bytes(operands, weights);
    if (depth_ > INT32_MAX / kLargestTerm) return {};

    const auto scale = [&](size_t side) {
      return convert(in_result(side, operands[side].scale ? operands[side].scale : integer_like(args_[side], 1)),
                     DType::F32);
    };
    return convert(of_bytes(operands, weights), DType::F32) * (scale(0) * scale(1));
  }

  // Dot products gain nothing on one column. Floats have kernels for that, and hold a short sum exactly.
  Value in_floats(const Operands& operands) const {
    if (depth_ > (int64_t{1} << 24) / kLargestTerm) return {};
    std::array<Value, 2> floats;
    for (size_t side = 0; side < 2; ++side) {
      Value centred = args_[side];
      take_views(centred);
      floats[side] = through_views(convert(centred, DType::F32), operands[side].views, integer_like(centred, 0));
    }
    return convert(contract(floats[0], floats[1], how_.batch_axes, how_.depth_axes), DType::I32);
  }

  // sum((x - xz) * (w - wz)) = sum(x * w) - wz * sum(x) - xz * (sum(w) - depth * wz)
  Value of_bytes(Operands operands, size_t w) const {
    const size_t x = 1 - w;
    std::array<Value, 2> bytes;
    for (size_t side = 0; side < 2; ++side) {
      shift_to(side == w ? DType::I8 : DType::U8, operands[side]);
      bytes[side] = through_views(operands[side].bytes, operands[side].views, operands[side].zero);
    }
    Value product = contract(bytes[x], bytes[w], how_.batch_axes, how_.depth_axes);
    if (w == 0) {
      Axes order = all_axes(product);
      const auto first = order.begin() + static_cast<ptrdiff_t>(how_.batch_axes);
      std::rotate(first, first + static_cast<ptrdiff_t>(own_axes(1)), order.end());
      product = permute(product, order);
    }

    const auto zero = [&](size_t side) { return in_result(side, operands[side].zero); };
    const auto total = [&](size_t side) {
      return in_result(side, sum(bytes[side], last_axes(bytes[side], how_.depth_axes)));
    };
    if (known_integer(operands[w].zero) != 0) product = product - zero(w) * total(x);
    if (known_integer(operands[x].zero) != 0)
      product = product - zero(x) * (total(w) - zero(w) * integer_like(product, depth_));
    return product;
  }

  const Node& node_;
  const prim::Contract& how_;
  std::array<Value, 2> args_;
  int64_t depth_;
};

// Where a product reads computed i8 as u8, other arithmetic does too, so that only one of the two is stored.
Program share_shifted_bytes(const Program& program) {
  const Graph& built = program.graph;
  std::vector<bool> is_shifted(built.size());
  std::vector<bool> is_part_of_shift(built.size());
  for (NodeId id = 0; id < built.size(); ++id) {
    if (!built[id].is<prim::Convert>() || built[id].dtype != DType::U8) continue;
    const Node& sum = built[built[id].args[0]];
    if (!sum.is<prim::Map>() || !built[sum.args[0]].is<prim::Convert>()) continue;
    const NodeId bytes = built[sum.args[0]].args[0];
    if (built[bytes].dtype != DType::I8 || !built[bytes].is<prim::Convert>()) continue;
    is_shifted[bytes] = is_part_of_shift[sum.args[0]] = true;
  }
  return rewrite(program, [&](Graph& graph, NodeId id, std::vector<Value> args) {
    if (built[id].is<prim::Convert>() && is_shifted[built[id].args[0]] && !is_part_of_shift[id] &&
        !is_narrow(built[id].dtype))
      args[0] = shifted_to(DType::U8, args[0]) - static_cast<double>(-lowest_integer(DType::I8));
    return rebuild(graph, built[id], args);
  });
}

}  // namespace

void use_integer_products(Program& program) {
  const Graph& built = program.graph;
  const auto is_wanted = [&](const Node& node) {
    if (node.is<prim::Convert>()) return is_byte(built[node.args[0]].dtype);
    return node.is<prim::Contract>() && !is_float(node.dtype);
  };
  if (!any_node(built, is_wanted)) return;
  program = simplify(share_shifted_bytes(rewrite(program, [&](Graph& graph, NodeId id, const std::vector<Value>& args) {
    const Value product = built[id].is<prim::Contract>() ? IntegerProduct(built[id], args).build() : Value();
    return product ? product : rebuild(graph, built[id], args);
  })));
}

}  // namespace gradc::compiler
