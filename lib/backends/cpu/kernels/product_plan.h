// How to run a contraction: which operand fills the vectors, what is packed, and how the work is cut up.
//
// One operand, `a`, is broadcast element by element and can be read where it lies, through tables of offsets. The
// other, `b`, is read as vectors from packed panels. Either of the kernel's operands may take either part. A
// convolution usually broadcasts its windows against kept panels of its filters, and so needs no im2col.
#pragma once

#include "backends/cpu/machine.h"
#include "backends/cpu/tiles/tile_access.h"

namespace gradc::cpu {

struct Factor {
  Location location;  // Of the whole buffer, where the operand is a part of one.
  Address<> buffer;
  DType dtype = DType::F32;
  int64_t offset = 0;
  Walk batch;
  Walk lanes;  // Along the rows for `a`, and the columns for `b`.
  Walk depth;
  std::optional<BlockFormat> format{};  // With one, it can only be packed.
  bool is_weight = false;

  // Supplies the packing's source. Blocks need BlockReader's room.
  void pack(const Routines& routines, int64_t batch_index, Packing packing, std::byte* room) const;
  const std::byte* data(int64_t batch_index) const {
    return buffer + (offset + batch.at(batch_index)) * size_of(dtype);
  }
  bool reads_as(const Factor& other) const {
    return location.offset == other.location.offset && dtype == other.dtype && offset == other.offset &&
           batch == other.batch && lanes == other.lanes && depth == other.depth && format == other.format;
  }
};

enum class Feed : uint8_t {
  InPlace,
  Streamed,  // In place, a few long rows at a time, for a `b` whose elements are each used only a few times.
  Dotted,    // In place, as dot products, for such a `b` that is contiguous along the depth.
  Packed,    // By each task, for itself.
  Kept,      // Packed once, and again only when the weight changes.
  Decoded,   // By each task, from Strips.
};

// What a task computes at one time: a tile of the result, over one split of the depth.
struct ProductBlock {
  int64_t batch;
  int64_t split;
  Tile tile;
};

struct ProductPlan {
  Factor a;
  Factor b;
  Feed a_feed = Feed::InPlace;
  Feed b_feed = Feed::Packed;
  DType type = DType::F32;  // Of the sums.
  int64_t lanes = 1;        // In a vector.
  int64_t panel_width = 1;

  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;

  Body epilogue;
  // Of the epilogue. Its rows are the batch and the product's rows, or if it is transposed, the product's columns.
  Grid grid;
  bool is_transposed = false;

  // These three fix the order of each sum, and so depend on nothing but the sizes. A sum is made of `splits` parts,
  // which different threads may compute, and each of those of blocks.
  int64_t depth_block = 1;
  int64_t splits = 1;
  int64_t taps = 1;              // A block takes every `taps`th step of its depth, and then starts again from the next.
  bool transforms_taps = false;  // Whether panels hold Winograd's planes in place of the taps.

  int64_t task_rows = 1;
  int64_t task_columns = 1;  // Whole panels.
  double cycles = 0;         // An estimate, for one thread.

  // Neighbouring blocks, which one thread takes, share rows of the result as they do in the kernels before and after.
  ProductBlock block_at(int64_t index) const;

  int64_t blocks() const { return batch * splits * ceil_div(rows, task_rows) * ceil_div(columns, task_columns); }
  ProductBlock first_block_of(int thread, const Pool& pool) const {
    return block_at(blocks() * thread / pool.threads());
  }

  // Each task calls `start(scratch)`, and then `work(block, the next block, scratch)` for each of its blocks.
  template <class Start, class Work>
  void for_each_block(Pool& pool, const Start& start, const Work& work) const {
    const int64_t blocks = this->blocks();
    const int64_t tasks = pool.tasks_for(cycles);
    pool.run(blocks, tasks > 1 && blocks <= 4 * tasks ? blocks : tasks,
             [&](int64_t first, int64_t end, std::byte* scratch) {
               start(scratch);
               ProductBlock block = block_at(first);
               for (int64_t index = first + 1; index <= end; ++index) {
                 const ProductBlock next = index < blocks ? block_at(index) : block;
                 work(block, next, scratch);
                 block = next;
               }
             });
  }
};

// Whether both operands can be read as they are, in long runs along the depth.
bool suits_dot_products(const ContractionKernel& kernel);

// All but how the work is cut up, with the kernel's `a` as the plan's.
ProductPlan plan_operands(const ContractionKernel& kernel, const Binding& binding);

ProductPlan plan_product(const ContractionKernel& kernel, const Binding& binding);

}  // namespace gradc::cpu
