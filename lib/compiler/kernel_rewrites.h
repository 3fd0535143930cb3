// Rewrites of a contraction into other kernels that compute the same. Each back end chooses when they pay.
#pragma once

#include "device/kernel.h"

namespace gradc::compiler {

// With b in the part of a, and so the columns in that of the rows.
ContractionKernel with_operands_swapped(ContractionKernel kernel);

// A row for each result.
RowKernel as_row_kernel(const ContractionKernel& kernel);

// The epilogue, on the totals of `partial_sums`, which are contiguous [splits, batch, rows, columns].
RowKernel sum_of_splits(const ContractionKernel& kernel, BufferId partial_sums, int64_t splits);

struct PaddedCopy {
  MapKernel kernel;
  Access access;  // To the copy, over the contraction's space.
};

// Copies an operand to `target`, with its lines along `axis` contiguous and padded with zeros to a multiple of `lanes`.
PaddedCopy padded_copy(Access operand, const Shape& space, size_t axis, int lanes, BufferId target);

}  // namespace gradc::compiler
