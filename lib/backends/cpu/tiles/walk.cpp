#include "backends/cpu/tiles/walk.h"

#include <algorithm>
#include <numeric>

namespace gradc::cpu {

Axes axes_in(AxisRange range) {
  Axes axes(range.end - range.first);
  std::iota(axes.begin(), axes.end(), range.first);
  return axes;
}

Axes joined(Axes first, const Axes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

int64_t size_along(const Shape& space, const Axes& axes) {
  int64_t size = 1;
  for (const size_t axis : axes) size *= space[axis];
  return size;
}

Walk::Walk(const Shape& space, const Axes& axes, const Affine& affine, bool merges_axes) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const Axis next{space[*axis], affine.strides[*axis]};
    Axis& last = slower_.empty() ? fastest_ : slower_.back();
    if (last.size == 1) {
      last = next;
    } else if (merges_axes && next.stride == last.size * last.stride) {
      last.size *= next.size;
    } else {
      slower_.push_back(next);
    }
  }
}

int64_t Walk::size() const {
  int64_t size = fastest_.size;
  for (const Axis& axis : slower_) size *= axis.size;
  return size;
}

bool Walk::moves() const {
  return stride() != 0 || std::ranges::any_of(slower_, [](const Axis& axis) { return axis.stride != 0; });
}

int64_t Walk::start_of_run(int64_t run) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis + 1 < slower_.size(); ++axis) {
    offset += run % slower_[axis].size * slower_[axis].stride;
    run /= slower_[axis].size;
  }
  return offset + run * slower_.back().stride;
}

// Calls `visit(offset, indices done, length)` until it returns false. It divides only when the second axis wraps.
template <class Visit>
void Walk::for_each_run(int64_t first, int64_t count, Visit visit) const {
  if (is_one_run()) return static_cast<void>(visit(first * stride(), 0, count));
  const Axis fastest = fastest_;
  const Axis second = slower_.front();
  int64_t run = first / fastest.size;
  int64_t skipped = first % fastest.size;
  int64_t until_wrap = second.size - run % second.size;
  int64_t start = start_of_run(run);
  for (int64_t done = 0; done < count; skipped = 0) {
    const int64_t length = std::min(fastest.size - skipped, count - done);
    if (!visit(start + skipped * fastest.stride, done, length)) return;
    done += length;
    ++run;
    start += second.stride;
    if (--until_wrap == 0) {
      until_wrap = second.size;
      start = start_of_run(run);
    }
  }
}

std::span<int64_t> Walk::offsets(int64_t first, int64_t count, int64_t* room) const {
  for_each_run(first, count, [room, step = stride()](int64_t offset, int64_t done, int64_t length) {
    for (int64_t i = 0; i < length; ++i) room[done + i] = offset + i * step;
    return true;
  });
  return {room, static_cast<size_t>(count)};
}

std::span<Run> Walk::runs(int64_t origin, int64_t first, int64_t end, std::span<Run> room) const {
  size_t used = 0;
  for_each_run(origin + first, end - first, [&](int64_t offset, int64_t done, int64_t length) {
    room[used++] = {offset, static_cast<int32_t>(first + done), static_cast<int32_t>(length)};
    return used < room.size();
  });
  return room.first(used);
}

}  // namespace gradc::cpu
