// Rewrites of a contraction into other kernels that compute the same.
#pragma once

#include "backends/vulkan/codegen/indexer.h"

namespace gradc::vulkan {

struct ProductAxes {
  explicit ProductAxes(const ContractionKernel& kernel);
  AxisGroup batch, rows, columns, depth;
};

// With the operands' parts swapped, if that makes the results run along the columns in memory.
ContractionKernel oriented(ContractionKernel kernel);

// A row for each result.
RowKernel as_rows(const ContractionKernel& kernel);

// The epilogue, on the totals of `partial_sums`, which are contiguous [splits, batch, rows, columns].
RowKernel finish_of(const ContractionKernel& kernel, BufferId partial_sums, int64_t splits);

struct PackedOperand {
  MapKernel packing;
  Access access;  // Over the contraction's space.
  int64_t bytes = 0;
};

// A copy of an operand whose lines along `axis` are padded with zeros to a multiple of `lanes`. Its buffer is left for
// the caller to set.
PackedOperand packed(const Access& operand, const Shape& space, size_t axis, int lanes);

}  // namespace gradc::vulkan
