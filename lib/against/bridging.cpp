#include "against/bridging.h"

#include <algorithm>
#include <functional>

namespace gradc::against {
namespace {

constexpr size_t kMostOpenValues = 32;

}  // namespace

bool Bridging::bridge_to_outputs() {
  for (ValueId id = 0; id < network_.values().size(); ++id) {
    if (network_[id].is_output && pairing_.match_of(id) == nullptr) return bridge_before(network_.units().size());
  }
  return false;
}

bool Bridging::narrow_a_region() {
  const double close = claims_.close_distance();
  for (const ValueId id : pairing_.matched()) {
    const Match& match = *pairing_.match_of(id);
    if (match.likeness.distance < close || dump_[match.likeness.id].is_uniform || is_narrowed_.contains(id)) continue;
    if (bridge(open_values(pairing_.region_of(id)))) return true;
    is_narrowed_.insert(id);
  }
  return false;
}

void Bridging::accept_by_effect(Sighting sighting) {
  forget_doubtful_after(sighting.id);
  sighting.likeness.distance = kUnrelated;
  claims_.accept(sighting.id, Match::By::Effect, sighting.likeness);
}

std::vector<ValueId> Bridging::open_values(const std::vector<UnitId>& units) const {
  std::vector<ValueId> values;
  for (const UnitId unit : units) {
    for (const ValueId id : network_.unit(unit).outputs) {
      if (values.size() < kMostOpenValues && claims_.is_telling(id) && network_[id].varies &&
          pairing_.match_of(id) == nullptr)
        values.push_back(id);
    }
  }
  return values;
}

std::vector<ValueId> Bridging::uncovered_values(UnitId end) const {
  const std::vector<bool> is_covered = pairing_.covered_units();
  std::vector<UnitId> units;
  for (UnitId unit = claims_.first; unit < end; ++unit) {
    if (!is_covered[unit]) units.push_back(unit);
  }
  return open_values(units);
}

std::vector<Likeness> Bridging::guesses_for(ValueId id) const {
  const NamedValue& value = network_[id];
  DumpedId last = 0;
  bool is_any_transposed = false;
  std::vector<std::pair<Shape, Layout>> known_layouts;
  for (const ValueId other : pairing_.matched()) {
    const Likeness& likeness = pairing_.match_of(other)->likeness;
    if (network_[other].unit + 1 <= value.unit) last = likeness.id;
    is_any_transposed |= likeness.layout.kind == Layout::Kind::Transposed;
    const std::pair known(dump_[likeness.id].value.shape(), likeness.layout);
    if (network_[other].shape == value.shape && std::ranges::count(known_layouts, known) == 0)
      known_layouts.push_back(known);
  }
  std::vector<DumpedId> by_place = claims_.free_values_for(value);
  std::ranges::stable_sort(by_place, {},
                           [&](DumpedId other) { return other > last ? other - last : 4 * (last - other); });
  std::vector<DumpedId> by_name = by_place;
  std::ranges::stable_sort(by_name, std::greater(), [&](DumpedId other) {
    return std::ranges::mismatch(dump_[other].name, dump_[last].name).in1 - dump_[other].name.begin();
  });
  std::vector<Likeness> guesses;
  std::set<DumpedId> seen;
  for (size_t i = 0; i < 2 * by_place.size(); ++i) {
    const DumpedId other = (i % 2 == 0 ? by_place : by_name)[i / 2];
    if (!seen.insert(other).second) continue;
    const Shape& shape = dump_[other].value.shape();
    std::vector<Layout> layouts = evident_layouts(value.shape, shape, is_any_transposed);
    for (const auto& [their_shape, layout] : known_layouts) {
      if (their_shape == shape && std::ranges::count(layouts, layout) == 0) layouts.push_back(layout);
    }
    for (Layout& layout : layouts) guesses.push_back({other, std::move(layout), kUnrelated});
  }
  return guesses;
}

bool Bridging::bridge(const std::vector<ValueId>& open) {
  struct Gap {
    ValueId id;
    std::vector<Likeness> guesses;
    std::vector<ValueId> witnesses;
  };
  for (const ValueId id : open) {
    const std::optional<Sighting> found = witnesses_.sight_after_edit(id, witnesses_.witnesses_of(id));
    if (!found) continue;
    is_narrowed_.insert(found->id);
    if (pairing_.match_of(found->id) != nullptr) return false;
    accept_by_effect(*found);
    return true;
  }
  std::vector<Gap> gaps;
  size_t rounds = 0;
  for (const ValueId id : open) {
    if (witnesses_.work() >= kMostSearchWork) return false;
    rounds = std::max(rounds, gaps.emplace_back(Gap{id, guesses_for(id), witnesses_.witnesses_of(id)}).guesses.size());
  }
  const int64_t most_work = witnesses_.work() + (kMostSearchWork - witnesses_.work()) / 2;
  const double close = claims_.close_distance();
  for (size_t round = 0; round < rounds; ++round) {
    for (const auto& [id, guesses, witnesses] : gaps) {
      if (round >= guesses.size() || witnesses_.work() >= most_work) continue;
      const int64_t before = network_.work();
      const double with = witnesses_.nearest_with(id, guesses[round], witnesses);
      witnesses_.charge(network_.work() - before);
      if (with >= close ||
          with * kMuchNearer >= witnesses_.sight(pairing_.forced, witnesses, guesses[round].id).likeness.distance)
        continue;
      accept_by_effect({witnesses_.last_holder(id, guesses[round]), guesses[round]});
      return true;
    }
  }
  return false;
}

void Bridging::forget_doubtful_after(ValueId id) {
  const double close = claims_.close_distance();
  const std::vector<ValueId> witnesses = witnesses_.witnesses_of(id);
  for (const ValueId later : pairing_.matched()) {
    const Match& match = *pairing_.match_of(later);
    if (network_[later].unit <= network_[id].unit || match.likeness.distance < close) continue;
    if (match.by != Match::By::Content && (match.by == Match::By::Effect || std::ranges::count(witnesses, later) == 0))
      continue;
    claims_.withdraw(later);
  }
}

}  // namespace gradc::against
