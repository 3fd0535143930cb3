#include "backends/cpu/kernels/strips.h"

#include <algorithm>
#include <array>

#include "support/mapped_pages.h"

namespace gradc::cpu {

Strips::Strips(const ProductPlan& plan, const Binding& binding, bool keeps)
    : b_(plan.b),
      machine_(binding.machine),
      storage_(HostStorage::at(b_.location)),
      traits_(traits_of(b_.format.value())),
      routines_(machine_.routines.blocks(traits_.format)),
      lanes_(plan.lanes) {
  find_kept();
  const int64_t bytes = room_for(plan.columns, plan.depth);
  if (!kept_ && keeps && b_.is_weight && bytes <= 2 * std::ssize(storage_.bytes)) {
    kept_ = std::make_shared<KeptStrips>(KeptStrips{b_, machine_.weights.allocate(bytes)});
    storage_.strips.push_back(kept_);
  }
  if (storage_.borrowed) refresh();  // Its contents are there already, so the first call need not wait for this.
}

void Strips::find_kept() {
  if (kept_ || !b_.is_weight) return;
  for (const std::shared_ptr<KeptStrips>& kept : storage_.strips) {
    if (kept->factor.reads_as(b_)) kept_ = kept;
  }
}

void Strips::refresh() {
  find_kept();
  if (!kept_ || kept_->version == storage_.version) return;
  fill_kept();
  kept_->version = storage_.version;
}

// A piece at a time, so that a large weight is never in memory twice.
void Strips::fill_kept() {
  constexpr int64_t kPieceBytes = 4 << 20;
  const int64_t depth = b_.depth.size();
  const int64_t pitch = room_for(1, depth);
  const int64_t strips = ceil_div(b_.lanes.size(), lanes_);
  const int64_t piece = ceil_div(kPieceBytes, pitch);
  for (int64_t done = 0; done < strips; done += piece) {
    const int64_t count = std::min(piece, strips - done);
    const int64_t tasks = machine_.pool.tasks_for(static_cast<double>(count * pitch));
    machine_.pool.run(count, tasks, [&](int64_t first, int64_t end, std::byte* /*scratch*/) {
      for (int64_t strip = done + first; strip < done + end; ++strip)
        interleave(strip * lanes_, 0, depth, kept_->bytes.get() + strip * pitch);
    });
    if (storage_.borrowed) release_pages(storage_.bytes);
  }
}

// Lanes past the last column repeat it.
void Strips::interleave(int64_t column, int64_t depth, int64_t depths, std::byte* strip) const {
  std::array<int64_t, kCacheLine / 4> starts{};
  for (int64_t lane = 0; lane < lanes_; ++lane)
    starts[lane] = bytes_of(b_.offset + b_.lanes.at(std::min(column + lane, b_.lanes.size() - 1)) + depth);
  routines_.interleave(b_.buffer, starts.data(), depths, strip);
}

Strips::View Strips::at(int64_t column, int64_t columns, int64_t depth, int64_t depths, std::byte* room) const {
  if (kept_) {
    const int64_t row_bytes = bytes_of(b_.depth.size());
    return {kept_->bytes.get() + column * row_bytes + bytes_of(depth) * lanes_, row_bytes * lanes_};
  }
  const int64_t pitch = room_for(1, depths);
  for (int64_t strip = 0; strip * lanes_ < columns; ++strip)
    interleave(column + strip * lanes_, depth, depths, room + strip * pitch);
  return {room, pitch};
}

}  // namespace gradc::cpu
