// Dropout. The mask is a hash of integers, so it is the same on every device and under any fusion.
#include <cmath>

#include "graph/views.h"
#include "ops/families.h"
#include "ops/layers.h"
#include "ops/op_call.h"
#include "support/error.h"
#include "support/fingerprint.h"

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

Value build_dropout(OpCall& call) {
  const double p = call.number("p");
  if (!(p >= 0 && p <= 1)) fail("attribute 'p' is a probability from 0 to 1, not {}", p);
  if (p == 0 || !call.environment().training()) return call[0];
  return dropout(call[0], dropout_mask(call.environment(), call.name(), call[0].shape(), p), p);
}

}  // namespace

Value dropout_mask(Environment& environment, std::string_view name, const Shape& shape, double p) {
  const Value key = hash(hash(environment.random_counter(), environment.seed()), fingerprint(name));
  const Value bits = reshape(hash_positions(key, element_count(shape)), shape);
  return (bits & (kLevels - 1)) >= std::round(p * kLevels);
}

Value dropout(Value x, Value mask, double p) { return where(mask, x * (p < 1 ? 1 / (1 - p) : 0), 0); }

std::vector<Op> dropout_ops() {
  return {{"dropout",
           "x",
           {{"p", AttributeType::Number, "0.5"}},
           Typing::Float,
           "In training, zeroes each element with probability p, anew on each call, and divides the rest by 1 - p.",
           build_dropout}};
}

}  // namespace gradc
