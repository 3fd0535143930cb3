#include "backends/cpu/kernels/byte_panels.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace gradc::cpu {
namespace {

constexpr int64_t kDepthAtOnce = 256;
constexpr int64_t kSpillBytes = Spill::kColumns * kStepBytes;

constexpr int64_t kStepPitch = 2 * kSpillBytes;  // From one step of a half to the next.

// 255 times 128 is the most that 16 bits hold.
bool pair_saturates(const int8_t* pair) { return static_cast<uint16_t>(pair[0] + pair[1] + 128) > 256; }

// With the same pair of the step before.
bool two_pairs_saturate(const int8_t* pair) {
  const std::array<int16_t, 4> terms = {pair[0], pair[1], pair[-kStepPitch], pair[1 - kStepPitch]};
  const int total = terms[0] + terms[1] + terms[2] + terms[3];
  const int sizes = std::abs(terms[0]) + std::abs(terms[1]) + std::abs(terms[2]) + std::abs(terms[3]);
  return sizes + std::abs(total) > 256;  // Twice the larger of the sums of each sign.
}

// Moves weights to spills so that the rest can be added up `kTerms` at a time. It changes nothing, and returns false,
// if a half would need more than `most` further spills. Each has room for those after its own.
template <int kTerms>
bool spill_for(int8_t* weights, int64_t steps, int64_t most, std::array<std::span<Spill>, 2>& halves) {
  constexpr auto kSaturates = kTerms == 2 ? pair_saturates : two_pairs_saturate;
  std::array<std::span<Spill>, 2> added;
  for (int64_t half = 0; half < 2; ++half) {
    Spill* const first = halves[half].data() + halves[half].size();
    int64_t count = 0;
    for (int64_t step = kTerms / 2 - 1; step < steps; step += kTerms / 2) {
      const int8_t* pairs = weights + step * kStepPitch + half * kSpillBytes;
      uint16_t saturating = 0;
      for (int64_t i = 0; i < kSpillBytes; i += 2) saturating += kSaturates(pairs + i) ? 1 : 0;
      if (saturating == 0) continue;
      if (count == most) return false;
      first[count++] = {{}, step};
    }
    added[half] = {first, first + count};
  }
  for (int64_t half = 0; half < 2; ++half) {
    for (Spill& spill : added[half]) {
      int8_t* pairs = weights + spill.step * kStepPitch + half * kSpillBytes;
      for (int64_t i = 0; i < kSpillBytes; i += 2) {
        if (!kSaturates(pairs + i)) continue;
        std::swap(spill.weights[i + 1], pairs[i + 1]);
        if (kTerms == 4) std::swap(spill.weights[i], pairs[i]);
      }
    }
    halves[half] = {halves[half].data(), halves[half].size() + added[half].size()};
  }
  return true;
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
      // With more of its steps spilled than this, a panel is faster in 16 bits.
      most_spills_(b.is_weight && machine.byte_products.widen != nullptr ? ceil_div(2 * steps_, 5) : 0),
      panels_(batch_ * across_),
      weights_(std::ssize(panels_) * panel_bytes()),
      spills_(2 * std::ssize(panels_) * most_spills_ * static_cast<int64_t>(sizeof(Spill))) {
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
  Spill* const room = as<Spill>(spills_.data()) + 2 * index * most_spills_;
  std::array halves = {std::span(room, 0U), std::span(room + most_spills_, 0U)};
  if (!spill_for<2>(weights, steps_, most_spills_, halves)) return;
  // Adding two steps at once saves an eighth of the time.
  const int64_t left = most_spills_ - std::max(std::ssize(halves[0]), std::ssize(halves[1]));
  const bool joins_steps = spill_for<4>(weights, steps_, std::min(left, steps_ / 9), halves);
  panels_[index] = {weights, joins_steps ? 4 : 2, {halves[0], halves[1]}};
}

}  // namespace gradc::cpu
