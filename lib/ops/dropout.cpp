// Dropout. The mask is a hash of integers, so it is the same on every device and under any fusion.
#include <cmath>

#include "ops/families.h"
#include "ops/op_call.h"
#include "ops/random.h"
#include "support/error.h"
#include "support/hashes.h"

namespace gradc {
namespace {

constexpr double kLevels = 1 << 24;  // Of the uniform number that is compared with p.

Value hash_halves(Value key, uint64_t bits) {
  return hash(hash(key, static_cast<int32_t>(bits)), static_cast<int32_t>(bits >> 32));
}

Value build_dropout(OpCall& call) {
  const Value x = call[0];
  Environment& environment = call.environment();
  const double p = call.number("p");
  if (!(p >= 0 && p <= 1)) fail("attribute 'p' is a probability from 0 to 1, not {}", p);
  if (p == 0 || !environment.training()) return x;
  const Value key =
      hash_halves(hash_halves(environment.random_counter(), environment.seed()), fingerprint(call.name()));
  const Value bits = hash_positions(key_for_pass(key), x.shape());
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
