#include "backends/cpu/kernels/strips.h"

#include <algorithm>
#include <array>

#include "support/mapped_pages.h"

namespace gradc::cpu {
namespace {

constexpr int64_t kStagger = 5 * kCacheLine;     // Keeps the streams out of each other's cache sets.
constexpr int64_t kAheadOfOneStream = 12 << 10;  // It has the first-level cache to itself.

// How many stretches of main memory a core should read side by side. Most processors serve several much faster than
// one. Zen 5 serves one the fastest, and Zen 4 is taken to be like it.
int64_t best_streams() {
#if defined(__x86_64__)
  if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f")) return 1;
#endif
  return StripSet::kMostStrips;
}

}  // namespace

Strips::Strips(const ProductPlan& plan, const Binding& binding, bool keeps)
    : b_(plan.b),
      machine_(binding.machine),
      storage_(HostStorage::at(b_.location)),
      traits_(traits_of(b_.format.value())),
      routines_(machine_.routines.blocks(traits_.format)),
      lanes_(plan.lanes),
      strip_bytes_(room_for(1, plan.depth)),
      streams_(best_streams()),
      stream_bytes_(ceil_div(plan.columns, streams_ * lanes_) * strip_bytes_ + kStagger) {
  find_kept();
  const int64_t bytes = kept_offset(std::min(ceil_div(plan.columns, lanes_), streams_) - 1) + stream_bytes_;
  if (!kept_ && keeps && b_.is_weight && bytes <= 2 * std::ssize(storage_.bytes)) {
    kept_ = std::make_shared<KeptStrips>(KeptStrips{b_, machine_.weights.allocate(bytes)});
    storage_.strips.push_back(kept_);
  }
  if (storage_.borrowed) refresh();  // Its contents are there already, so the first call need not wait for this.
}

// Strips are dealt out to the streams in turn, so that each stream goes on from one set to the next.
int64_t Strips::kept_offset(int64_t strip) const {
  return strip % streams_ * stream_bytes_ + strip / streams_ * strip_bytes_;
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
  const int64_t strips = ceil_div(b_.lanes.size(), lanes_);
  const int64_t piece = ceil_div(kPieceBytes, strip_bytes_);
  for (int64_t done = 0; done < strips; done += piece) {
    const int64_t count = std::min(piece, strips - done);
    const int64_t tasks = machine_.pool.tasks_for(static_cast<double>(count * strip_bytes_));
    machine_.pool.run(count, tasks, [&](int64_t first, int64_t end, std::byte* /*scratch*/) {
      for (int64_t strip = done + first; strip < done + end; ++strip)
        interleave(strip * lanes_, 0, depth, kept_->bytes.get() + kept_offset(strip));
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

std::span<const std::byte> Strips::stream_from(int64_t column) const {
  if (!kept_) return {};
  const int64_t strip = column / lanes_;
  return {kept_->bytes.get() + kept_offset(strip),
          static_cast<size_t>(stream_bytes_ - strip / streams_ * strip_bytes_)};
}

StripSet Strips::at(int64_t column, int64_t columns, int64_t depth, int64_t depths, std::byte* room) const {
  const int64_t first = column / lanes_;
  const int64_t count = std::min(ceil_div(columns, lanes_), StripSet::kMostStrips - first % StripSet::kMostStrips);
  if (kept_) {
    return {kept_->bytes.get() + kept_offset(first) + room_for(1, depth),
            kept_offset(1),
            count,
            depths,
            kept_offset(StripSet::kMostStrips),
            streams_ == 1 ? kAheadOfOneStream : StripSet::kUsualAhead};
  }
  const int64_t pitch = room_for(1, depths);
  for (int64_t strip = 0; strip < count; ++strip)
    interleave(column + strip * lanes_, depth, depths, room + strip * pitch);
  return {room, pitch, count, depths};
}

}  // namespace gradc::cpu
