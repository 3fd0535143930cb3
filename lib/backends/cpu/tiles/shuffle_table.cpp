#include "backends/cpu/tiles/shuffle_table.h"

#include <algorithm>
#include <map>

#include "tensor/shape.h"

namespace gradc::cpu {

std::optional<ShuffleTable> ShuffleTable::build(std::span<const int64_t> offsets, int64_t step, int64_t lanes) {
  const auto is_inside = [](int64_t offset) { return offset != Run::kOutside; };
  const auto is_far = [&](int64_t offset) { return is_inside(offset) && std::abs(offset) > INT32_MAX; };
  const auto first_inside = std::ranges::find_if(offsets, is_inside);
  if (first_inside == offsets.end() || std::ranges::any_of(offsets, is_far)) return std::nullopt;

  ShuffleTable table;
  table.lanes_ = lanes;
  table.step_ = step;
  std::map<std::vector<int32_t>, int32_t> known_patterns;
  std::vector<int64_t> wanted;
  std::vector<int32_t> pattern(lanes);
  int64_t source = *first_inside;  // A vector that is all outside loads from any place that is safe.
  for (int64_t column = 0; column < std::ssize(offsets); column += lanes) {
    table.starts_.push_back(static_cast<int32_t>(table.shuffles_.size()));
    wanted.assign(offsets.begin() + column, offsets.begin() + std::min(column + lanes, std::ssize(offsets)));
    for (bool is_first = true; is_first || std::ranges::any_of(wanted, is_inside); is_first = false) {
      const int64_t lowest =
          std::ranges::min(wanted, {}, [&](int64_t offset) { return is_inside(offset) ? offset : INT64_MAX; });
      if (is_inside(lowest)) source = lowest;
      std::ranges::fill(pattern, -1);
      for (size_t lane = 0; lane < wanted.size(); ++lane) {
        if (!is_inside(wanted[lane]) || wanted[lane] - source >= lanes) continue;
        pattern[lane] = static_cast<int32_t>(wanted[lane] - source);
        wanted[lane] = Run::kOutside;
      }
      const auto [known, is_new] = known_patterns.try_emplace(pattern, static_cast<int32_t>(table.patterns_.size()));
      if (is_new) table.patterns_.insert(table.patterns_.end(), pattern.begin(), pattern.end());
      table.shuffles_.push_back(
          {static_cast<int32_t>(source), static_cast<int32_t>(column), known->second, is_first ? 0 : -1});
    }
  }
  table.starts_.push_back(static_cast<int32_t>(table.shuffles_.size()));
  return table;
}

void ShuffleTable::load(const Routines& routines, std::byte* target, const std::byte* source, int64_t column,
                        int64_t columns) const {
  const int64_t period = std::ssize(starts_) - 1;
  int64_t first = column / lanes_ % period;
  source += column / lanes_ / period * step_ * 4;
  for (int64_t left = ceil_div(columns, lanes_); left > 0; first = 0, source += step_ * 4) {
    const int64_t count = std::min(left, period - first);
    routines.copy.shuffle(target - first * lanes_ * 4, source,
                          {&shuffles_[starts_[first]], shuffles_.data() + starts_[first + count]}, patterns_.data());
    target += count * lanes_ * 4;
    left -= count;
  }
}

}  // namespace gradc::cpu
