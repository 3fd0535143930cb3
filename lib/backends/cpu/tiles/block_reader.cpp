#include "backends/cpu/tiles/block_reader.h"

#include <algorithm>

#include "backends/cpu/memory.h"
#include "backends/cpu/tiles/walk.h"

namespace gradc::cpu {
namespace {

int64_t first_run_of(std::span<const int64_t> offsets) {
  int64_t length = 1;
  while (length < std::ssize(offsets) && offsets[length] == offsets[0] + length) ++length;
  return length;
}

}  // namespace

void BlockReader::decode(int64_t block, int64_t count, float* target) const {
  decode_(blocks_ + block * traits_.bytes, count, target);
}

const float* BlockReader::decoded(int64_t block) {
  if (block != last_block_) decode(block, 1, last_elements_.data());
  last_block_ = block;
  return last_elements_.data();
}

void BlockReader::read(int64_t first, int64_t stride, int64_t count, float* target) {
  if (stride != 1) {
    for (int64_t i = 0; i < count; ++i) target[i] = at(first + i * stride);
    return;
  }
  const int64_t size = traits_.elements;
  for (int64_t done = 0; done < count;) {
    const int64_t block = (first + done) / size;
    const int64_t skipped = (first + done) % size;
    if (const int64_t whole = (count - done) / size; skipped == 0 && whole > 0) {
      decode(block, whole, target + done);
      done += whole * size;
    } else {
      const int64_t part = std::min(size - skipped, count - done);
      std::copy_n(decoded(block) + skipped, part, target + done);
      done += part;
    }
  }
}

void BlockReader::pack(int64_t first, Packing packing, std::byte* room) {
  const auto step_of = [](std::span<const int64_t> offsets) {
    return offsets.size() < 2 ? INT64_MAX : std::abs(offsets[1] - offsets[0]);
  };
  const bool is_along_lanes = step_of(packing.lane_offsets) < step_of(packing.depth_offsets);
  std::span<const int64_t>& along = is_along_lanes ? packing.lane_offsets : packing.depth_offsets;
  std::span<const int64_t>& across = is_along_lanes ? packing.depth_offsets : packing.lane_offsets;
  std::byte* elements = room + (along.size() + across.size()) * sizeof(int64_t);
  for (int64_t done = 0, run = 0; done < std::ssize(along); done += run) {
    run = first_run_of(along.subspan(done));
    // Lone elements are taken together, a line at a time, since they may share a block.
    const bool is_lone = run == 1;
    if (is_lone) run = std::ssize(along) - done;
    float* line = as<float>(elements) + done;
    for (const int64_t start : across) {
      if (!is_lone) read(first + start + along[done], 1, run, line);
      for (int64_t i = 0; is_lone && i < run; ++i) line[i] = at(first + start + along[done + i]);
      line += along.size();
    }
  }
  across = evenly_spaced(std::ssize(across), std::ssize(along), room + along.size_bytes());
  along = evenly_spaced(std::ssize(along), 1, room);
  packing.source = elements;
  routines_.product.pack(DType::F32, packing);
}

}  // namespace gradc::cpu
