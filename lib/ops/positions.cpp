// Ops that encode a position or a class in a vector.
#include <cmath>

#include "ops/composites.h"
#include "ops/families.h"
#include "ops/limits.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

using enum AttributeType;

int64_t pairs_in(Value x) {
  require_rank(x, "x", 1);
  if (x.dim(-1) % 2 != 0) fail("x has shape {}, but its last axis must hold whole pairs", format_shape(x.shape()));
  return x.dim(-1) / 2;
}

// Shaped to broadcast against `x`, with size 1 in the last axis.
Value rope_positions(OpCall& call) {
  const Value x = call[0];
  const size_t axis = call.axis(x);
  if (axis == x.rank() - 1) fail("attribute 'axis' is that of the positions, which cannot be the last");
  const Value given = call[1];
  if (!given) return positions_along(x, axis);
  require_rank(given, "positions", 1, axis > 0 ? 2 : 1);
  require_shape(given, "positions", given.rank() == 1 ? Shape{x.shape()[axis]} : Shape{x.dim(0), x.shape()[axis]});
  Shape shape(x.rank(), 1);
  shape[0] = given.rank() == 2 ? x.dim(0) : 1;
  shape[axis] = x.shape()[axis];
  return reshape(given, shape);
}

Value build_rope(OpCall& call) {
  const Value x = call[0];
  require_rank(x, "x", 2);
  const double base = call.number("base");
  if (!(base > 0)) fail("attribute 'base' must be positive, not {}", base);
  const DType dtype = compute_type(x.dtype());
  const int64_t pairs = pairs_in(x);
  require_table(pairs, "frequencies");
  Tensor frequencies(dtype, {pairs});
  for (int64_t i = 0; i < pairs; ++i) {
    frequencies.set(i, Scalar::of_real(std::pow(base, -static_cast<double>(i) / static_cast<double>(pairs))));
  }
  const Value angles = convert(rope_positions(call), dtype) * constant(call.graph(), frequencies);
  return rotate_pairs(x, cos(angles), sin(angles), call.flag("interleaved"));
}

Value build_one_hot(OpCall& call) {
  const int64_t classes = call.integers("classes", 1, 1)[0];
  const Value index = unsqueeze(widen(call[0]), call[0].rank());
  const Value checked = make_node(prim::CheckIndex{classes}, {index}, index.dtype(), index.shape());
  const DType narrowest = classes > INT32_MAX ? DType::I64 : DType::I32;
  return cast(equal(convert(checked, narrowest), iota(index.graph(), narrowest, classes)),
              parse_dtype(call.text("dtype")));
}

}  // namespace

Value rotate_pairs(Value x, Value cosines, Value sines, bool interleaved) {
  // With each pair along an axis of its own, a partner is a flip away, and the whole is one map.
  const size_t across = interleaved ? x.rank() : x.rank() - 1;
  Shape shape = x.shape();
  shape.back() = pairs_in(x);
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(across), 2);
  const Value pairs = reshape(widen(x), shape);
  const auto per_pair = [&](Value angles) { return unsqueeze(angles, angles.rank() - (interleaved ? 0 : 1)); };
  const Value signs = convert(2 * positions_along(pairs, across) - 1, pairs.dtype());
  return reshape(pairs * per_pair(cosines) + flip(pairs, across) * (signs * per_pair(sines)), x.shape());
}

std::vector<Op> encoding_ops() {
  return {
      {"rope",
       "x, positions?:index",
       {{"base", Number, "10000"}, {"axis", Integer, "-2"}, {"interleaved", Flag, "false"}},
       Typing::Float,
       "Rotary position embedding: turns pair i of the last axis by position * base^(-2i / depth). Positions run "
       "along the axis, from 0 unless given as [steps] or [batch, steps].",
       build_rope},
      {"one_hot",
       "indices:index",
       {{"classes", Integer, "", true}, {"dtype", Text, "\"i64\""}},
       Typing::AsBuilt,
       "A new last axis, with 1 at each index and 0 elsewhere. An index out of range fails the call.",
       build_one_hot},
  };
}

}  // namespace gradc
