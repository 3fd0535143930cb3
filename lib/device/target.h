// All that the compiler knows about a device.
#pragma once

#include <cstdint>
#include <functional>

#include "tensor/dtype.h"

namespace gradc {

struct ScatterKernel;

struct AttentionShape {
  DType dtype;
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t value_depth;
  bool masked;
  bool backward;  // Whether the gradient's kernel is wanted as well.
  bool bounded = false;
};

struct Target {
  // The device evaluates the graph as it was built, so the plan has buffers but no kernels.
  bool interprets_graph = false;

  int64_t alignment = 64;                    // Of each buffer, in bytes.
  int64_t largest_block = int64_t{1} << 46;  // The arena is cut into allocations of at most this size.

  // Whether independent kernels should share a wave. Otherwise each kernel is its own, and the arena is smaller.
  bool overlaps_kernels = false;

  // Whether each thread takes the same share of every value, and keeps it in a cache of its own.
  bool threads_cache_their_parts = false;

  // A longer reduction is done in stages.
  int64_t longest_row = int64_t{1} << 15;
  // So is one that would leave the device idle: with fewer rows than this, and longer than `shortest_split_row`.
  int64_t rows_to_fill = 16;
  int64_t shortest_split_row = int64_t{1} << 13;
  int64_t columns_side_by_side = 1;  // How many neighbouring sums down columns count as one row.
  int64_t fewest_columns = 1;        // With fewer, long sums down columns take several rows side by side.

  // In a `prod` of up to this many f32s, the device itself keeps the partial products in range.
  int64_t longest_prod_in_range = 0;

  // Whether any contraction's operands may have guards. Otherwise only a depthwise convolution's may.
  bool guards_in_contractions = false;

  // A product of blocks with a vector up to this long may compute that vector itself. See ContractionKernel.
  int64_t longest_prologue = 0;

  // Whether this scatter may be given a base.
  std::function<bool(const ScatterKernel&)> takes_base = [](const ScatterKernel&) { return false; };

  // Whether the device has a kernel for prim::Fourier. Otherwise that runs as its decomposition.
  bool has_fourier = false;

  // Whether the device has a kernel for this attention. Otherwise it runs as its decomposition.
  std::function<bool(const AttentionShape&)> has_attention = [](const AttentionShape&) { return false; };
};

}  // namespace gradc
