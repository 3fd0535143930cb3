#include "backends/cpu/kernels/byte_panels.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace gradc::cpu {
namespace {

constexpr int64_t kDepthAtOnce = 256;
constexpr int64_t kSpillBytes = Spill::kColumns * kStepBytes;

// 255 times this is the most that 16 bits hold.
bool may_saturate(const int8_t* pair) { return static_cast<uint16_t>(pair[0] + pair[1] + 128) > 256; }

bool needs_spill(const int8_t* weights) {
  uint16_t pairs = 0;
  for (int64_t i = 0; i < kSpillBytes; i += 2) pairs += may_saturate(weights + i) ? 1 : 0;
  return pairs != 0;
}

// One step of neighbouring columns, from the four lines that hold it.
void interleave_lines(const int8_t* source, const int64_t* lines, int64_t columns, int8_t* target) {
  for (int64_t first = 0; first < columns; first += Spill::kColumns) {
    std::array<std::array<int8_t, Spill::kColumns>, kStepBytes> from{};
    for (int64_t k = 0; k < kStepBytes; ++k) std::memcpy(from[k].data(), source + lines[k] + first, Spill::kColumns);
    for (int64_t column = 0; column < Spill::kColumns; ++column, target += kStepBytes) {
      target[0] = from[0][column], target[1] = from[1][column], target[2] = from[2][column],
      target[3] = from[3][column];
    }
  }
}

}  // namespace

std::shared_ptr<BytePanels> BytePanels::of(const Factor& b, Machine& machine) {
  if (!b.is_weight) return std::make_shared<BytePanels>(b, machine);
  auto& copies = HostStorage::at(b.location).byte_panels;
  std::erase_if(copies, [](const std::weak_ptr<BytePanels>& copy) { return copy.expired(); });
  for (const std::weak_ptr<BytePanels>& copy : copies) {
    if (auto panels = copy.lock(); panels->b_.reads_as(b)) return panels;
  }
  auto panels = std::make_shared<BytePanels>(b, machine);
  copies.push_back(panels);
  return panels;
}

BytePanels::BytePanels(const Factor& b, Machine& machine)
    : b_(b),
      weight_(b.is_weight ? &HostStorage::at(b.location) : nullptr),
      address_(b.buffer),
      machine_(machine),
      width_(machine.byte_products.panel_width),
      steps_(ceil_div(b.depth.size(), kStepBytes)),
      batch_(b.batch.moves() ? b.batch.size() : 1),
      across_(ceil_div(b.lanes.size(), width_)),
      // With more than about a third of its half steps spilled, a panel is faster in 16 bits.
      most_spills_(b.is_weight && machine.byte_products.uses_spills ? ceil_div(2 * steps_, 3) : 0),
      panels_(batch_ * across_),
      weights_(std::ssize(panels_) * panel_bytes()),
      spills_(std::ssize(panels_) * most_spills_ * static_cast<int64_t>(sizeof(Spill))) {
  if (b.is_weight) b_.buffer = Address<>(&address_);
  machine.pool.reserve_scratch((width_ + kDepthAtOnce) * 8);
}

void BytePanels::refresh() {
  if (weight_ != nullptr && std::exchange(version_, weight_->version) == weight_->version) return;
  const int64_t tasks = machine_.pool.tasks_for(static_cast<double>(weights_.size()) / 2);
  machine_.pool.run(std::ssize(panels_), tasks, [&](int64_t first, int64_t end, std::byte* scratch) {
    for (int64_t index = first; index < end; ++index) {
      pack(index, scratch);
      if (most_spills_ > 0) spill(index);
    }
  });
}

void BytePanels::pack(int64_t index, std::byte* scratch) {
  const int64_t first = index % across_ * width_;
  const int64_t count = std::min(width_, b_.lanes.size() - first);
  const int64_t depth = b_.depth.size();
  const auto columns = b_.lanes.offsets(first, count, as<int64_t>(scratch));
  const bool has_lines = b_.lanes.stride() == 1 && b_.lanes.is_one_run(first, count) && count % Spill::kColumns == 0;
  const bool has_steps = b_.depth.stride() == 1 && b_.depth.run_length() % kStepBytes == 0;
  const auto* source = as<int8_t>(b_.data(index / across_));
  int8_t* target = weights_of(index);
  panels_[index] = {target};
  if (count < width_ || depth % kStepBytes != 0) std::memset(target, 0, panel_bytes());
  for (int64_t start = 0; start < depth; start += kDepthAtOnce) {
    const auto lines = b_.depth.offsets(start, std::min(kDepthAtOnce, depth - start), as<int64_t>(scratch) + width_);
    for (int64_t line = 0; line < std::ssize(lines); line += kStepBytes, target += width_ * kStepBytes) {
      const int64_t bytes = std::min(kStepBytes, std::ssize(lines) - line);
      if (has_steps) {
        for (int64_t j = 0; j < count; ++j)
          std::memcpy(target + j * kStepBytes, source + lines[line] + columns[j], kStepBytes);
      } else if (has_lines && bytes == kStepBytes) {
        interleave_lines(source + columns[0], &lines[line], count, target);
      } else {
        for (int64_t k = 0; k < bytes; ++k) {
          const int8_t* from = source + lines[line + k];
          for (int64_t j = 0; j < count; ++j) target[j * kStepBytes + k] = from[columns[j]];
        }
      }
    }
  }
}

void BytePanels::spill(int64_t index) {
  int8_t* weights = weights_of(index);
  Spill* const first = as<Spill>(spills_.data()) + index * most_spills_;
  Spill* end = first;
  std::array<std::span<Spill>, 2> halves;
  for (int64_t half = 0; half < 2; ++half) {
    Spill* const start = end;
    for (int64_t step = 0; step < steps_; ++step) {
      if (!needs_spill(weights + (2 * step + half) * kSpillBytes)) continue;
      if (end - first == most_spills_) return;
      *end++ = {{}, step};
    }
    halves[half] = {start, end};
  }
  for (int64_t half = 0; half < 2; ++half) {
    for (Spill& spilled : halves[half]) {
      int8_t* pairs = weights + (2 * spilled.step + half) * kSpillBytes;
      for (int64_t i = 0; i < kSpillBytes; i += 2) {
        if (may_saturate(pairs + i)) std::swap(spilled.weights[i + 1], pairs[i + 1]);
      }
    }
  }
  panels_[index] = {weights, true, {halves[0], halves[1]}};
}

}  // namespace gradc::cpu
