// The gradient rule of each primitive. At ties, kinks and zeros they give what PyTorch gives.
#pragma once

#include <vector>

#include "autodiff/gradients.h"

namespace gradc::autodiff {

// A gradient for each of the request's inputs. A missing or empty one is zero.
std::vector<Value> input_gradients(const GradientRequest& request);

// Sums each element of `gradient` into the place of `shape` that a view with `axes` read it from. Each axis of the
// view moves at most one of `axes`, and at most two move the same one, as a window's position and offset do.
Value view_adjoint(Value gradient, const std::vector<Affine>& axes, const Shape& shape);

// From the gradients of what leaves a loop, those of the values that go into it. Only nodes that vary get one.
std::vector<Seed> loop_gradients(Value end, const std::vector<Seed>& exits, const std::function<bool(NodeId)>& varies,
                                 bool differentiable);

// The sum of `term` over the passes of the open loop. The result builds it, once the loop is finished.
// `stacked_anyway` is the elements that each pass adds to the gradients of sequences.
std::function<Value()> sum_over_passes(LoopBuilder& loop, Value term, int64_t stacked_anyway);

// The sum of `terms`. Those of many small slices or takes are joined first, so that the cost is that of the pieces.
Value add_gradients(const std::vector<Value>& terms);

}  // namespace gradc::autodiff
