// Rewrites of a kernel into other kernels that compute the same. Each back end chooses when they pay.
#pragma once

#include "device/kernel.h"

namespace gradc::compiler {

// `body`, and then the epilogue with `sum` in place of its accumulator.
Body followed_by(Body body, ValueId sum, const Body& epilogue);

// With b in the part of a, and so the columns in that of the rows.
ContractionKernel with_operands_swapped(ContractionKernel kernel);

// A row for each result.
RowKernel as_row_kernel(const ContractionKernel& kernel);

// With the outer axes in the order that the first store has them in memory.
RowKernel with_rows_in_stored_order(RowKernel kernel);

// With a row's elements written out one after another. No store may move along the inner axes.
MapKernel with_rows_unrolled(const RowKernel& kernel);

// The epilogue, on the totals of `partial_sums`, which are contiguous [splits, batch, rows, columns].
RowKernel sum_of_splits(const ContractionKernel& kernel, BufferId partial_sums, int64_t splits);

struct PaddedCopy {
  std::vector<MapKernel> kernels;
  int64_t bytes = 0;
  Access access;  // To the copy, over the contraction's space.
};

// Copies an operand to `target`, with its lines along `group` contiguous and padded with zeros to a multiple of
// `lanes`.
PaddedCopy padded_copy(Access operand, const Shape& space, AxisRange group, int lanes, BufferId target);

// Whether each result is a sum over a small window of one channel, as in a depthwise convolution. The batch is then the
// channels, `a` the windows and `b` their weights.
bool is_channelwise(const ContractionKernel& kernel);

// Whether it is a plain matrix, or a vector, times rows of whole blocks: `b` alone has a format, and runs along the one
// depth axis from the start of a block, and there is no batch and no guard. The depth is a multiple of kShortestRun.
bool multiplies_blocks(const ContractionKernel& kernel);
constexpr int64_t kShortestRun = 32;

// How a window moves along one axis of an image.
struct Slide {
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t taps = 1;

  int64_t span_of(int64_t windows) const { return (windows - 1) * stride + (taps - 1) * dilation + 1; }
};

// Has the axis `position` of `windows` count the image's own elements, and `tap` stand still. Gives nothing, and may
// leave the access half changed, unless the two axes move along one line.
std::optional<Slide> merge_slide(Access& windows, const Shape& space, size_t position, size_t tap);

}  // namespace gradc::compiler
