// Scaled dot-product attention.
#pragma once

#include <optional>

#include "graph/value.h"

namespace gradc {

struct AttentionOptions {
  std::optional<double> scale{};  // 1 / sqrt(depth) when absent.
  bool causal = false;
  Value keep{};  // Empty or bool. Where it is false, a score is the mask alone.
  // Empty, or how many keys count: integers that line up with the first leading axes. The causal queries are the last
  // of those keys.
  Value key_length{};
  AttentionSoftmax softmax = AttentionSoftmax::Safe;
  bool broadcasts = false;  // Whether the mask and keep may widen the scores, along any axis.
  int64_t window = 0;       // Unless 0, a causal query sees only this many keys, its own included.
  double softcap = 0;       // Unless 0, a scaled score s becomes softcap * tanh(s / softcap).
};
// q[..., queries, depth], k[..., keys, depth], v[..., keys, value_depth]. `mask` is empty, bool (true attends) or
// added. It and `keep` broadcast to [..., queries, keys]. The last leading axis holds heads, of which
// k and v may have fewer than q. Each of theirs then serves several of its neighbouring ones.
Value attention(Value q, Value k, Value v, Value mask, const AttentionOptions& options);

}  // namespace gradc
