// Scaled dot-product attention.
#pragma once

#include <optional>

#include "graph/value.h"

namespace gradc {

struct AttentionOptions {
  std::optional<double> scale{};  // 1 / sqrt(depth) when absent.
  bool causal = false;
  Value keep{};  // Empty or bool. Where it is false, a score is the mask alone.
  AttentionSoftmax softmax = AttentionSoftmax::Safe;
  bool broadcasts = false;  // Whether the mask and keep may widen the scores, along any axis.
};
// q[..., queries, depth], k[..., keys, depth], v[..., keys, value_depth]. `mask` is empty, bool (true attends) or
// added. It and `keep` broadcast to [..., queries, keys].
Value attention(Value q, Value k, Value v, Value mask, const AttentionOptions& options);

}  // namespace gradc
