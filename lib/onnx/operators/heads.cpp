#include "onnx/operators/heads.h"

#include "ops/composites.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc::onnx {

Value split_into_heads(Value x, int64_t heads) {
  require_rank(x, "a tensor of heads", 3, 3);
  if (x.dim(2) % heads != 0) fail("{} features do not divide among {} heads", x.dim(2), heads);
  return move_axis(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 2, 1);
}

Value join_heads(Value x) { return reshape(move_axis(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)}); }

Value rotate_front(Value x, Value cosines, Value sines, bool interleaved) {
  const int64_t depth = x.dim(3);
  const int64_t turned = 2 * cosines.dim(-1);
  if (turned > depth) fail("it cannot rotate {} of {} features", turned, depth);
  const Value rotated = rotate_pairs(slice(x, 3, 0, turned), unsqueeze(cosines, 1), unsqueeze(sines, 1), interleaved);
  return concat({widen(rotated), widen(slice(x, 3, turned, depth - turned))}, 3);
}

}  // namespace gradc::onnx
