// Reads any elements of a buffer that holds blocks.
#pragma once

#include <array>
#include <span>

#include "backends/cpu/simd/routines.h"
#include "tensor/block_format.h"

namespace gradc::cpu {

// It touches only the blocks that hold the elements, and is quick where those are neighbours.
class BlockReader {
 public:
  BlockReader(const Routines& routines, BlockFormat format, const std::byte* blocks)
      : routines_(routines), traits_(traits_of(format)), decode_(routines.blocks(format).decode), blocks_(blocks) {}

  float at(int64_t element) { return decoded(element / traits_.elements)[element % traits_.elements]; }
  void read(int64_t first, int64_t stride, int64_t count, float* target);
  // As ProductRoutines::pack, with offsets that count from the element `first`. The packing's source is not used.
  // `room` has a float for each element, and an i64 for each offset.
  void pack(int64_t first, Packing packing, std::byte* room);
  static constexpr int64_t room_to_pack(int64_t lanes, int64_t depth) {
    return lanes * depth * 4 + (lanes + depth) * 8;
  }

 private:
  void decode(int64_t block, int64_t count, float* target) const;
  const float* decoded(int64_t block);

  const Routines& routines_;
  const BlockTraits& traits_;
  decltype(BlockRoutines::decode) decode_;
  const std::byte* blocks_;
  int64_t last_block_ = -1;
  std::array<float, kLargestBlock> last_elements_;
};

}  // namespace gradc::cpu
