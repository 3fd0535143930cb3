// The blocks of a product's `b` as strips. See BlockRoutines.
#pragma once

#include <memory>

#include "backends/cpu/kernels/product_plan.h"

namespace gradc::cpu {

// A weight's strips, which stay with its storage. They are no larger than its blocks, and take their place in memory if
// those lie in a mapped file.
struct KeptStrips {
  Factor factor;
  std::shared_ptr<std::byte> bytes;
  uint64_t version = 0;
};

// For a plan of which compiler::multiplies_blocks holds.
class Strips {
 public:
  // With `keeps`, a weight is interleaved once. Otherwise each use does so, unless another product has kept it.
  Strips(const ProductPlan& plan, const Binding& binding, bool keeps);

  // Before each run.
  void refresh();

  // The first set of strips in these columns. They start at a strip, and the depth at a block.
  StripSet at(int64_t column, int64_t columns, int64_t depth, int64_t depths, std::byte* room) const;
  // The kept strips that are read in one stream with those of `column`, from there on.
  std::span<const std::byte> stream_from(int64_t column) const;
  int64_t room_for(int64_t columns, int64_t depths) const { return round_up(columns, lanes_) * bytes_of(depths); }
  int64_t streamed_columns() const { return streams_ * lanes_; }  // As many as are best read side by side.
  const BlockRoutines& routines() const { return routines_; }

 private:
  int64_t bytes_of(int64_t elements) const { return elements / traits_.elements * traits_.bytes; }
  void interleave(int64_t column, int64_t depth, int64_t depths, std::byte* strip) const;
  int64_t kept_offset(int64_t strip) const;
  void find_kept();
  void fill_kept();

  Factor b_;
  Machine& machine_;
  HostStorage& storage_;
  const BlockTraits& traits_;
  BlockRoutines routines_;
  int64_t lanes_;
  int64_t strip_bytes_;
  int64_t streams_;
  int64_t stream_bytes_;
  std::shared_ptr<KeptStrips> kept_;
};

}  // namespace gradc::cpu
