#include "device/cursor.h"

#include <algorithm>

namespace gradc {
namespace {

template <class T>
T read_control(LoopControls& controls, BufferId buffer) {
  T value{};
  controls.read(buffer, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

}  // namespace

LoopId PlanCursor::advance(LoopControls& controls) {
  const Kernel& kernel = plan_.kernels[kernel_++];
  if (!kernel.is_loop_marker()) return {};
  bool goes_on = true;
  if (const auto* begin = std::get_if<LoopBegin>(&kernel.work)) {
    const int64_t steps = begin->settings.steps;
    open_.push_back(begin->loop);
    made_[begin->loop] = 0;
    counts_[begin->loop] =
        begin->count ? std::min<int64_t>(read_control<int32_t>(controls, *begin->count), steps) : steps;
  } else {
    const LoopEnd& end = std::get<LoopEnd>(kernel.work);
    ++made_[end.loop];
    goes_on = !end.go_on || read_control<uint8_t>(controls, *end.go_on) != 0;
  }
  const LoopId loop = open_.back();
  goes_on &= made_[loop] < counts_[loop];
  kernel_ = (goes_on ? plan_.loops[loop].begin : plan_.loops[loop].end) + 1;
  if (goes_on) return loop;
  open_.pop_back();
  const auto passes = static_cast<int32_t>(made_[loop]);
  if (const auto& buffer = plan_.end_of(loop).passes) controls.write(*buffer, std::as_bytes(std::span(&passes, 1)));
  return loop;
}

Passes PlanCursor::passes() const {
  Passes passes;
  for (const LoopId loop : open_) {
    const LoopBegin& begin = plan_.begin_of(loop);
    add_pass(passes, begin.settings, made_[loop], counts_[loop]);
    if (begin.lowest_pass > 0) passes.back() += begin.lowest_pass;
  }
  return passes;
}

}  // namespace gradc
