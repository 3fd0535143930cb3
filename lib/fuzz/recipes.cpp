#include "fuzz/recipes.h"

#include <algorithm>
#include <numeric>
#include <sstream>
#include <utility>

namespace gradc::fuzz {
namespace {

using Name = const std::string&;

int64_t any_axis(GraphMaker& maker, const Made& x) { return maker.dice.between(-x.rank(), x.rank() - 1); }
int64_t& along(Shape& shape, int64_t axis) { return shape[resolve_axis(axis, shape.size())]; }
Shape leading(const Made& x, int64_t dropped) { return {x.shape().begin(), x.shape().end() - dropped}; }

Shape with(Shape shape, std::initializer_list<int64_t> sizes) {
  shape.insert(shape.end(), sizes);
  return shape;
}

Json like(GraphMaker& maker, const Made& x, const Shape& shape) { return maker.operand(x.dtype(), shape).name; }
Json maybe_like(GraphMaker& maker, const Made& x, const Shape& shape) {
  return maker.dice.one_in(3) ? Json() : like(maker, x, shape);
}

Json partner(GraphMaker& maker, const Made& x) {
  if (!maker.dice.one_in(4)) return like(maker, x, maker.broadcastable(x.shape()));
  return is_float(x.dtype()) ? maker.dice.pick<double>({-2, -1, -0.5, 0, 0.25, 1, 2, 3}) : maker.dice.between(0, 3);
}

Json::Array small_list(GraphMaker& maker, int64_t count, int64_t low, int64_t high) {
  Json::Array list;
  while (std::ssize(list) < count) list.emplace_back(maker.dice.between(low, high));
  return list;
}

Made unary(GraphMaker& maker, Name op, const Made& x) {
  Json::Object attributes;
  if (op == "cast") attributes = {{"dtype", name_of(maker.dice.pick(all_dtypes()))}};
  if (op == "clamp") attributes = {{"min", maker.dice.one_in(3) ? Json() : Json(0)}, {"max", 1}};
  if (op == "gelu") attributes = {{"approximate", maker.dice.one_in(2) ? "tanh" : "none"}};
  if (op == "leaky_relu") attributes = {{"slope", 0.2}};
  if (op == "elu") attributes = {{"alpha", 1.5}};
  return maker.node(op, {x.name}, attributes);
}

Json above_one(GraphMaker& maker, const Json& x) { return maker.node("add", {maker.node("abs", {x}).name, 1}).name; }

// For functions that need a positive argument, or have a pole at zero.
Made positive_unary(GraphMaker& maker, Name op, const Made& x) { return maker.node(op, {above_one(maker, x.name)}); }

Made binary(GraphMaker& maker, Name op, const Made& x) {
  Json::Array args = {x.name, partner(maker, x)};
  if (maker.dice.one_in(2)) std::swap(args[0], args[1]);
  if (op == "div" && args[1].is_string()) args[1] = above_one(maker, args[1]);
  // Away from the origin, and from the cut where the angle jumps.
  if (op == "atan2") args[1] = args[1].is_string() ? above_one(maker, args[1]) : Json(2);
  // Whether a negative base has a power at all would depend on how the exponent was rounded.
  if (op == "pow" && args[1].is_string()) args[0] = args[0].is_string() ? above_one(maker, args[0]) : Json(2);
  if (op == "where") args.insert(args.begin(), maker.operand(DType::Bool, maker.broadcastable(x.shape())).name);
  return maker.node(op, args);
}

// Between the poles.
Made tangent(GraphMaker& maker, Name op, const Made& x) { return maker.node(op, {maker.node("sin", {x.name}).name}); }

// Whole numbers would lie on the steps, so the divisor of floats is no round number.
Made floored(GraphMaker& maker, Name op, const Made& x) {
  Json divisor = above_one(maker, like(maker, x, maker.broadcastable(x.shape())));
  if (is_float(x.dtype())) divisor = maker.node("mul", {divisor, maker.dice.one_in(2) ? 0.37 : -0.73}).name;
  return maker.node(op, {x.name, divisor});
}

Made reduction(GraphMaker& maker, Name op, const Made& x) {
  Json::Array axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (maker.dice.one_in(2)) axes.emplace_back(maker.dice.one_in(2) ? axis : axis - x.rank());
  }
  Json::Object attributes = {{"keepdims", maker.dice.one_in(2)}};
  if (!axes.empty()) attributes.emplace_back("axes", axes);
  if (op == "var") attributes.emplace_back("correction", maker.dice.between(0, 1));
  return maker.node(op, {x.name}, attributes);
}

Made along_axis(GraphMaker& maker, Name op, const Made& x) {
  return maker.node(op, {x.name}, {{"axis", any_axis(maker, x)}});
}

Made reshape(GraphMaker& maker, Name op, const Made& x) {
  Shape shape(maker.dice.between(1, 4), 1);
  int64_t rest = x.value.size();
  for (int64_t factor = 2; factor <= rest; ++factor) {
    for (; rest % factor == 0; rest /= factor) shape[maker.dice.bits() % shape.size()] *= factor;
  }
  shape[0] *= rest;
  if (maker.dice.one_in(3)) shape.back() = -1;
  return maker.node(op, {x.name}, {{"shape", list_of(shape)}});
}

Made transpose(GraphMaker& maker, Name op, const Made& x) {
  if (maker.dice.one_in(3)) return maker.node(op, {x.name});
  Shape perm(x.rank());
  std::iota(perm.begin(), perm.end(), 0);
  for (int64_t i = 1; i < x.rank(); ++i) std::swap(perm[i], perm[maker.dice.between(0, i)]);
  return maker.node(op, {x.name}, {{"perm", list_of(perm)}});
}

Made broadcast(GraphMaker& maker, Name op, const Made& x) {
  Shape shape = x.shape();
  for (int64_t& size : shape) size = size == 1 ? maker.size() : size;
  if (maker.dice.one_in(2)) shape.insert(shape.begin(), maker.dice.between(1, 3));
  return maker.node(op, {x.name}, {{"shape", list_of(shape)}});
}

Made slice(GraphMaker& maker, Name op, const Made& x) {
  const int64_t axis = any_axis(maker, x);
  const int64_t size = x.shape()[resolve_axis(axis, x.rank())];
  const int64_t step = maker.dice.pick<int64_t>({1, 1, 1, 2, 3, -1, -2});
  const int64_t low = maker.dice.between(0, size / 2);
  const int64_t high = maker.dice.between(size / 2, size + 1);
  return maker.node(op, {x.name},
                    {{"axis", axis},
                     {"start", step > 0 ? low : high},
                     {"stop", maker.dice.one_in(3) ? Json() : Json(step > 0 ? high : low - size - 1)},
                     {"step", step}});
}

Made concat(GraphMaker& maker, Name op, const Made& x) {
  const int64_t axis = any_axis(maker, x);
  Json::Array args = {x.name};
  for (int64_t parts = maker.dice.between(0, 3); parts > 0; --parts) {
    Shape shape = x.shape();
    if (maker.dice.one_in(2)) along(shape, axis) = maker.dice.between(0, 5);
    args.push_back(like(maker, x, shape));
  }
  return maker.node(op, args, {{"axis", axis}});
}

Made pad(GraphMaker& maker, Name op, const Made& x) {
  Json::Array pads;
  for (const int64_t size : x.shape())
    pads.emplace_back(small_list(maker, 2, size > 2 ? -1 : 0, maker.dice.between(0, 2)));
  return maker.node(op, {x.name}, {{"pads", pads}, {"value", maker.dice.between(0, 1)}});
}

Made take(GraphMaker& maker, Name op, const Made& x) {
  const int64_t axis = any_axis(maker, x);
  Shape shape = x.shape();
  const int64_t size = std::exchange(along(shape, axis), maker.dice.between(1, 9));
  for (int64_t& extent : shape) extent = maker.dice.one_in(5) ? 1 : extent;
  const Made indices = maker.indices(op == "take" ? maker.shape(0, 2) : shape, -size, size);
  return maker.node(op, {x.name, indices.name}, {{"axis", axis}});
}

Made stack(GraphMaker& maker, Name op, const Made& x) {
  Json::Array args = {x.name};
  for (int64_t parts = maker.dice.between(0, 2); parts > 0; --parts) args.push_back(like(maker, x, x.shape()));
  return maker.node(op, args, {{"axis", maker.dice.between(-x.rank() - 1, x.rank())}});
}

Made split(GraphMaker& maker, Name op, const Made& x) {
  const int64_t axis = any_axis(maker, x);
  const int64_t size = x.shape()[resolve_axis(axis, x.rank())];
  const int64_t first = maker.dice.between(1, size + 1);
  return maker.node(op, {x.name},
                    {{"sizes", first < size / 2 ? list_of({first, size - first}) : Json(first)}, {"axis", axis}});
}

Made roll(GraphMaker& maker, Name op, const Made& x) {
  if (maker.dice.one_in(4)) return maker.node(op, {x.name}, {{"shifts", maker.dice.between(-9, 9)}});
  return maker.node(op, {x.name},
                    {{"shifts", small_list(maker, 2, -9, 9)}, {"axis", small_list(maker, 2, -1, x.rank() - 1)}});
}

Made triangle(GraphMaker& maker, Name op, const Made& x) {
  return maker.node(op, {x.name}, {{"diagonal", maker.dice.between(-3, 3)}});
}

Made ranking(GraphMaker& maker, Name op, const Made& x) {
  const int64_t axis = any_axis(maker, x);
  Json::Object attributes = {{"axis", axis}, {op == "top_k" ? "largest" : "descending", maker.dice.one_in(2)}};
  if (op == "top_k")
    attributes.emplace_back("k", ceil_div(x.shape()[resolve_axis(axis, x.rank())], maker.dice.between(1, 4)));
  return maker.node(op, {x.name}, attributes);
}

Made scatter(GraphMaker& maker, Name op, const Made& x) {
  const int64_t axis = any_axis(maker, x);
  Shape shape = x.shape();
  const int64_t size = std::exchange(along(shape, axis), maker.dice.between(1, 9));
  const Made indices = maker.indices(maker.dice.one_in(3) ? shape : Shape{along(shape, axis)}, -size, size);
  // Updates of their own cannot tie with x.
  const Made updates = maker.node("add", {like(maker, x, shape), 1});
  return maker.node(op, {x.name, indices.name, updates.name},
                    {{"axis", axis}, {"reduce", maker.dice.pick<std::string>({"none", "add", "mul", "max", "min"})}});
}

Made update_slice(GraphMaker& maker, Name op, const Made& x) {
  const int64_t axis = maker.dice.between(0, x.rank() - 1);
  Shape shape = x.shape();
  shape[axis] = ceil_div(shape[axis], maker.dice.between(1, 4));
  const Shape starts = axis > 0 && maker.dice.one_in(2) ? Shape{shape[0]} : Shape{};
  const Made start = maker.indices(starts, 0, x.shape()[axis] - shape[axis] + 1);
  return maker.node(op, {x.name, like(maker, x, shape), start.name}, {{"axis", axis}});
}

Made arange(GraphMaker& maker, Name op, const Made& x) {
  const int64_t start = maker.dice.between(0, 3);
  const double step = is_float(x.dtype()) ? maker.dice.pick<double>({0.25, -0.5, 1}) : 1;
  const double end = static_cast<double>(start) + step * static_cast<double>(x.shape().back());
  return maker.node("mul",
                    {x.name, maker.node(op, {start, end}, {{"step", step}, {"dtype", name_of(x.dtype())}}).name});
}

Made einsum(GraphMaker& maker, Name op, const Made& x) {
  const int64_t depth = x.shape().back();
  const int64_t columns = maker.size();
  const auto apply = [&](const char* equation, const Json::Array& args) {
    return maker.node(op, args, {{"equation", equation}});
  };
  switch (maker.dice.between(0, 3)) {
    case 0: return apply("...i,ji->j...", {x.name, like(maker, x, {columns, depth})});
    case 1: return apply("...i,ii", {x.name, like(maker, x, {depth, depth})});
    case 2: return apply("...i,...i,j->...j", {x.name, like(maker, x, x.shape()), like(maker, x, {columns})});
    default: return apply("...i,jij->...ij", {x.name, like(maker, x, {2, depth, 2})});
  }
}

Made resize(GraphMaker& maker, Name op, const Made& x) {
  const auto mode = maker.dice.pick<std::string>({"nearest", "nearest-exact", "linear", "cubic"});
  Json::Object attributes = {{"mode", is_float(x.dtype()) ? mode : "nearest"}};
  if (maker.dice.one_in(2)) {
    attributes.emplace_back("size", small_list(maker, x.rank() - 2, 1, 9));
  } else {
    attributes.emplace_back("scale_factor", maker.dice.pick<double>({0.5, 1.5, 2, 2.3}));
  }
  if (maker.dice.one_in(2)) attributes.emplace_back(maker.dice.one_in(2) ? "align_corners" : "antialias", true);
  return maker.node(op, {x.name}, attributes);
}

Made product(GraphMaker& maker, Name op, const Made& x) {
  const int64_t depth = x.shape().back();
  const int64_t columns = maker.size();
  if (op == "linear")
    return maker.node(op, {x.name, like(maker, x, {columns, depth}), maybe_like(maker, x, {columns})});
  if (maker.dice.one_in(8)) return maker.node(op, {x.name, like(maker, x, {depth})});
  Shape batch = maker.broadcastable(leading(x, std::min<int64_t>(x.rank(), 2)));
  if (maker.dice.one_in(5)) batch.insert(batch.begin(), 2);
  return maker.node(op, {x.name, like(maker, x, with(batch, {depth, columns}))});
}

Made convolution(GraphMaker& maker, Name op, const Made& x) {
  const int64_t axes = x.rank() - 2;
  const int64_t channels = x.shape()[1];
  const int64_t groups = maker.dice.one_in(2) ? 1 : std::gcd(channels, maker.dice.between(2, 6));
  const int64_t filters = maker.dice.pick<int64_t>({1, 2, 3, 8, 17});
  const bool transposed = op.starts_with("conv_transpose");
  Shape kernel = transposed ? Shape{channels, filters} : Shape{filters * groups, channels / groups};
  while (std::ssize(kernel) < x.rank()) kernel.push_back(maker.dice.between(1, 3));
  Json::Object attributes = {{"stride", small_list(maker, axes, 1, maker.dice.between(1, 3))},
                             {"padding", small_list(maker, axes, 0, 2)},
                             {"dilation", small_list(maker, axes, 1, maker.dice.between(1, 2))},
                             {"groups", groups}};
  if (transposed) attributes.emplace_back("output_padding", maker.dice.one_in(4) ? 1 : 0);
  return maker.node(op, {x.name, like(maker, x, kernel), maybe_like(maker, x, {filters * groups})}, attributes);
}

Made pooling(GraphMaker& maker, Name op, const Made& x) {
  return maker.node(op, {x.name},
                    {{"kernel", small_list(maker, 2, 1, 3)},
                     {"stride", maker.dice.one_in(2) ? Json() : small_list(maker, 2, 1, 3)},
                     {"padding", maker.dice.between(0, 1)}});
}

Made norm(GraphMaker& maker, Name op, const Made& x) {
  // A large eps keeps a row of nearly equal values from magnifying its rounding.
  const Json::Object eps = {{"eps", 0.01}};
  const Shape width = {x.shape().back()};
  if (op == "norm_back") return maker.node(op, {like(maker, x, x.shape()), x.name}, eps);
  if (op == "rms_norm") return maker.node(op, {x.name, maybe_like(maker, x, width)}, eps);
  return maker.node(op, {x.name, maybe_like(maker, x, width), maybe_like(maker, x, width)}, eps);
}

Made channel_norm(GraphMaker& maker, Name op, const Made& x) {
  const Shape channels = {x.shape()[1]};
  Json::Array args = {x.name};
  Json::Object attributes = {{"eps", 0.01}};
  if (op == "group_norm") {
    attributes.emplace_back("groups", std::gcd(channels[0], maker.dice.between(1, 6)));
  } else if (maker.dice.one_in(2)) {
    args.resize(3);
  } else {
    args.push_back(like(maker, x, channels));
    args.emplace_back(positive_unary(maker, "sqrt", maker.operand(x.dtype(), channels)).name);
  }
  args.push_back(maybe_like(maker, x, channels));
  args.push_back(maybe_like(maker, x, channels));
  return maker.node(op, args, attributes);
}

Made rope(GraphMaker& maker, Name op, const Made& x) {
  const Made even = x.shape().back() % 2 == 0 ? x : maker.node("concat", {x.name, x.name}, {{"axis", -1}});
  const int64_t axis = maker.dice.between(0, x.rank() - 2);
  Shape positions = {x.shape()[axis]};
  if (axis > 0 && maker.dice.one_in(2)) positions.insert(positions.begin(), x.shape()[0]);
  return maker.node(op, {even.name, maker.dice.one_in(2) ? Json() : maker.indices(positions, 0, 20).name},
                    {{"axis", axis}, {"interleaved", maker.dice.one_in(2)}});
}

Made one_hot(GraphMaker& maker, Name op, const Made& x) {
  const int64_t classes = x.shape().back();
  const Made hot = maker.node(op, {maker.indices(leading(x, 1), 0, classes).name},
                              {{"classes", classes}, {"dtype", name_of(x.dtype())}});
  return maker.node("mul", {x.name, hot.name});
}

Made recurrent(GraphMaker& maker, Name op, const Made& x) {
  const bool batch_first = maker.dice.one_in(2);
  const int64_t width = maker.dice.between(1, 5);
  const int64_t gates = (op == "lstm" ? 4 : 3) * width;
  const Shape state = {x.shape()[batch_first ? 0 : 1], width};
  // A few steps show every path, and each further one is more kernels to compile.
  const Made steps = maker.node("slice", {x.name}, {{"axis", batch_first ? 1 : 0}, {"stop", 3}});
  Json::Array args = {steps.name,
                      like(maker, x, {gates, x.shape()[2]}),
                      like(maker, x, {gates, width}),
                      maybe_like(maker, x, {gates}),
                      maybe_like(maker, x, {gates}),
                      maybe_like(maker, x, state)};
  if (op == "lstm") args.push_back(maybe_like(maker, x, state));
  return maker.node(op, args, {{"batch_first", batch_first}, {"reverse", maker.dice.one_in(2)}});
}

Made attention(GraphMaker& maker, Name op, const Made& q) {
  const int64_t queries = q.shape()[q.rank() - 2];
  const int64_t depth = q.shape().back();
  const int64_t keys = maker.dice.one_in(2) ? queries : maker.size();
  Shape batch = maker.dice.one_in(4) ? maker.broadcastable(leading(q, 2)) : leading(q, 2);
  if (!batch.empty() && maker.dice.one_in(2)) batch.back() /= std::gcd(batch.back(), maker.dice.between(2, 3));
  Json::Array args = {q.name, like(maker, q, with(batch, {keys, depth})),
                      like(maker, q, with(batch, {keys, maker.dice.one_in(3) ? maker.size() : depth}))};
  const bool masked = maker.dice.one_in(3);
  if (masked) {
    const Shape shape = with(maker.broadcastable(leading(q, 2)), {maker.dice.one_in(3) ? 1 : queries, keys});
    args.emplace_back(maker.operand(maker.dice.one_in(2) ? DType::Bool : q.dtype(), shape).name);
    if (maker.dice.one_in(3)) args.emplace_back(maker.operand(DType::Bool, {queries, keys}).name);
  }
  if (maker.dice.one_in(4)) {
    args.resize(5);
    args.emplace_back(
        maker.indices(q.rank() > 2 && maker.dice.one_in(2) ? Shape{q.shape()[0]} : Shape{}, 0, keys + 1).name);
  }
  const bool is_causal = !masked && maker.dice.one_in(2);
  return maker.node(op, args,
                    {{"causal", is_causal},
                     {"window", is_causal && maker.dice.one_in(3) ? Json(maker.dice.between(1, 9)) : Json()},
                     {"softcap", maker.dice.one_in(8) ? Json(1.5) : Json()},
                     {"scale", maker.dice.one_in(3) ? Json(0.3) : Json()},
                     {"softmax", maker.dice.one_in(3) ? Json(masked ? "guarded" : "plain") : Json()}});
}

Made loss(GraphMaker& maker, Name op, const Made& x) {
  if (op == "huber") return maker.node(op, {x.name, like(maker, x, x.shape())}, {{"delta", 0.7}});
  if (op != "cross_entropy") return maker.node(op, {x.name, like(maker, x, x.shape())});
  const bool ignores = maker.dice.one_in(2);
  return maker.node(op, {x.name, maker.indices(leading(x, 1), ignores ? -1 : 0, x.shape().back()).name},
                    {{"ignore_index", ignores ? -1 : -100}});
}

// The gradient of a function of x, with respect to x or to something earlier.
Made gradient(GraphMaker& maker, Name op, const Made& x) {
  const Made with_respect_to = maker.dice.one_in(2) ? x : maker.dice.pick(maker.values());
  return maker.node(op, {maker.node("mean", {maker.node("sin", {x.name}).name}).name, with_respect_to.name});
}

}  // namespace

const std::vector<Recipe>& recipes() {
  static const std::vector<Recipe> table = [] {
    const std::vector<Recipe> groups = {
        {"neg abs sign square exp expm1 sin cos tanh erf floor ceil round not stop_gradient cast clamp", 0, 5, unary},
        {"identity relu sigmoid silu softplus gelu leaky_relu elu dropout", 0, 5, unary},
        {"sqrt rsqrt reciprocal log log1p lgamma", 0, 5, positive_unary},
        {"tan", 0, 5, tangent},
        {"mod floor_div", 0, 5, floored},
        {"add sub mul div pow atan2 maximum minimum eq ne lt le gt ge and or where", 0, 5, binary},
        {"sum mean max min prod logsumexp var", 0, 5, reduction},
        {"argmax argmin cumsum cumprod softmax log_softmax squeeze unsqueeze", 1, 5, along_axis},
        {"reshape", 0, 5, reshape},
        {"transpose", 2, 5, transpose},
        {"broadcast", 0, 4, broadcast},
        {"slice", 1, 5, slice},
        {"concat", 1, 5, concat},
        {"pad", 1, 4, pad},
        {"take take_along", 1, 3, take},
        {"stack", 0, 4, stack},
        {"split", 1, 5, split},
        {"roll", 1, 5, roll},
        {"tril triu", 2, 5, triangle},
        {"top_k sort argsort", 1, 4, ranking},
        {"scatter", 1, 3, scatter},
        {"update_slice", 1, 4, update_slice},
        {"arange", 1, 3, arange},
        {"einsum", 1, 3, einsum},
        {"resize", 3, 5, resize},
        {"conv3d", 5, 5, convolution},
        {"matmul linear", 1, 4, product},
        {"conv1d conv_transpose1d", 3, 3, convolution},
        {"conv2d conv_transpose2d", 4, 4, convolution},
        {"max_pool2d avg_pool2d", 3, 4, pooling},
        {"layer_norm rms_norm norm_back", 1, 4, norm},
        {"batch_norm group_norm", 2, 4, channel_norm},
        {"attention", 2, 4, attention},
        {"rope", 2, 4, rope},
        {"one_hot", 1, 3, one_hot},
        {"lstm gru", 3, 3, recurrent},
        {"mse huber cross_entropy bce_with_logits", 1, 3, loss},
        {"grad", 0, 5, gradient},
    };
    std::vector<Recipe> each;
    for (const Recipe& group : groups) {
      std::istringstream names(group.op);
      for (std::string name; names >> name;) each.push_back({name, group.lowest_rank, group.highest_rank, group.apply});
    }
    for (const auto part : {numerical_recipes, control_recipes, decoder_recipes})
      std::ranges::move(part(), std::back_inserter(each));
    return each;
  }();
  return table;
}

}  // namespace gradc::fuzz
