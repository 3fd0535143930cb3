#include "against/bridging.h"

#include <algorithm>
#include <functional>

namespace gradc::against {
namespace {

constexpr size_t kMostOpenValues = 32;

}  // namespace

bool Bridging::bridge_to_outputs() {
  for (const NamedId id : NamedId::below(network_.values().size())) {
    if (network_[id].is_output && pairing_.match_of(id) == nullptr) return bridge_before(network_.end());
  }
  return false;
}

bool Bridging::narrow_a_region() {
  const double close = claims_.close_distance();
  for (const NamedId id : pairing_.matched()) {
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

std::vector<NamedId> Bridging::open_values(const std::vector<UnitId>& units) const {
  std::vector<NamedId> values;
  for (const UnitId unit : units) {
    for (const NamedId id : network_.unit(unit).outputs) {
      if (values.size() < kMostOpenValues && claims_.is_telling(id) && network_[id].varies &&
          pairing_.match_of(id) == nullptr)
        values.push_back(id);
    }
  }
  return values;
}

std::vector<NamedId> Bridging::uncovered_values(UnitId end) const {
  const std::vector<bool> is_covered = pairing_.covered_units();
  std::vector<UnitId> units;
  for (UnitId unit = claims_.first; unit < end; unit = after(unit)) {
    if (!is_covered[unit]) units.push_back(unit);
  }
  return open_values(units);
}

std::vector<Likeness> Bridging::guesses_for(NamedId id) const {
  const NamedValue& value = network_[id];
  DumpedId last(0);
  bool is_any_transposed = false;
  std::vector<std::pair<Shape, Ordering>> known_orderings;
  for (const NamedId other : pairing_.matched()) {
    const Likeness& likeness = pairing_.match_of(other)->likeness;
    if (network_[other].unit < value.unit) last = likeness.id;
    is_any_transposed |= likeness.ordering.kind == Ordering::Kind::Transposed;
    const std::pair known(dump_[likeness.id].value.shape(), likeness.ordering);
    if (network_[other].shape == value.shape && std::ranges::count(known_orderings, known) == 0)
      known_orderings.push_back(known);
  }
  std::vector<DumpedId> by_place = claims_.free_values_for(value);
  std::ranges::stable_sort(by_place, {}, [&](DumpedId other) {
    const int32_t ahead = other.number() - last.number();
    return ahead > 0 ? ahead : -4 * ahead;
  });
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
    std::vector<Ordering> orderings = evident_orderings(value.shape, shape, is_any_transposed);
    for (const auto& [their_shape, ordering] : known_orderings) {
      if (their_shape == shape && std::ranges::count(orderings, ordering) == 0) orderings.push_back(ordering);
    }
    for (Ordering& ordering : orderings) guesses.push_back({other, std::move(ordering), kUnrelated});
  }
  return guesses;
}

bool Bridging::bridge(const std::vector<NamedId>& open) {
  struct Gap {
    NamedId id;
    std::vector<Likeness> guesses;
    std::vector<NamedId> witnesses;
  };
  for (const NamedId id : open) {
    const std::optional<Sighting> found = witnesses_.sight_after_edit(id, witnesses_.witnesses_of(id));
    if (!found) continue;
    is_narrowed_.insert(found->id);
    if (pairing_.match_of(found->id) != nullptr) return false;
    accept_by_effect(*found);
    return true;
  }
  std::vector<Gap> gaps;
  size_t rounds = 0;
  for (const NamedId id : open) {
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

void Bridging::forget_doubtful_after(NamedId id) {
  const double close = claims_.close_distance();
  const std::vector<NamedId> witnesses = witnesses_.witnesses_of(id);
  for (const NamedId later : pairing_.matched()) {
    const Match& match = *pairing_.match_of(later);
    if (network_[later].unit <= network_[id].unit || match.likeness.distance < close) continue;
    if (match.by != Match::By::Content && (match.by == Match::By::Effect || std::ranges::count(witnesses, later) == 0))
      continue;
    claims_.withdraw(later);
  }
}

}  // namespace gradc::against
