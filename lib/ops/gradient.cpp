// A gradient as a node of the graph.
#include "autodiff/gradients.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

Value build_grad(OpCall& call) {
  const Value y = call[0];
  const Value x = call[1];
  if (y.size() != 1) fail("y must have one element, but has shape {}", format_shape(y.shape()));
  if (!is_float(y.dtype()) || !is_float(x.dtype())) {
    fail("y and x must be floating-point, not {} and {}", name_of(y.dtype()), name_of(x.dtype()));
  }
  return alias(convert(autodiff::gradients(y, number_like(y, 1), {x}, true)[0], x.dtype()));
}

}  // namespace

std::vector<Op> gradient_ops() {
  return {{"grad",
           "y:other, x:other",
           {},
           Typing::AsBuilt,
           "dy/dx for a one-element y and any x. It can be differentiated again.",
           build_grad}};
}

}  // namespace gradc
