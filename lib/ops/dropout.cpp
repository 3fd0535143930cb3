// Dropout. The mask is a hash of integers, so it is the same on every device and under any fusion.
#include <cmath>

#include "graph/views.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"
#include "support/hashes.h"

namespace gradc {
namespace {

constexpr double kLevels = 1 << 24;  // Of the uniform number that is compared with p.
constexpr double kWordRange = 0x1p32;

Value hash(Operand a, Operand b) { return apply(Function::Hash, {a, b}); }

Value hash(Value key, uint64_t bits) {
  return hash(hash(key, Operand(static_cast<int32_t>(bits))), Operand(static_cast<int32_t>(bits >> 32)));
}

Value hash_positions(Value key, int64_t count) {
  if (count <= INT32_MAX) return hash(key, iota(key.graph(), DType::I32, count));
  const Value positions = iota(key.graph(), DType::I64, count);
  return hash(hash(key, convert(positions / kWordRange, DType::I32)), convert(positions, DType::I32));
}

// The mask depends only on the seed, the node's name, the position, and how many calls have drawn random numbers
// before.
Value build_dropout(OpCall& call) {
  const Value x = call[0];
  Environment& environment = call.environment();
  const double p = call.number("p");
  if (!(p >= 0 && p <= 1)) fail("attribute 'p' is a probability from 0 to 1, not {}", p);
  if (p == 0 || !environment.training()) return x;
  const Value key = hash(hash(environment.random_counter(), environment.seed()), fingerprint(call.name()));
  const Value bits = reshape(hash_positions(key, x.size()), x.shape());
  const Value is_kept = (bits & (kLevels - 1)) >= std::round(p * kLevels);
  return where(is_kept, x * (p < 1 ? 1 / (1 - p) : 0), 0);
}

}  // namespace

std::vector<Op> dropout_ops() {
  return {{"dropout",
           "x",
           {{"p", AttributeType::Number, "0.5"}},
           Typing::Float,
           "In training, zeroes each element with probability p, anew on each call, and divides the rest by 1 - p.",
           build_dropout}};
}

}  // namespace gradc
