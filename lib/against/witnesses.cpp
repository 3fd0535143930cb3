#include "against/witnesses.h"

#include <algorithm>
#include <map>
#include <set>

#include "against/suspects.h"

namespace gradc::against {
namespace {

constexpr size_t kMostRivals = 32;
constexpr size_t kMostLookAhead = 48;

}  // namespace

std::vector<NamedId> Witnesses::witnesses_of(NamedId id) const {
  std::vector<NamedId> witnesses;
  std::map<NamedId, bool> is_mixed = {{id, false}};
  std::set<UnitId> waiting(network_[id].readers.begin(), network_[id].readers.end());
  for (size_t seen = 0, sure = 0; !waiting.empty() && seen < kMostLookAhead && sure < kMostWitnesses;) {
    const Unit& unit = network_.unit(waiting.extract(waiting.begin()).value());
    if (!unit.is_live || unit.reads_only_shapes() || unit.is_backward != claims_.is_backward) continue;
    const auto mixes = [&](NamedId input) {
      const auto found = is_mixed.find(input);
      return found != is_mixed.end() ? found->second : network_[input].varies && is_float(network_[input].dtype);
    };
    const auto is_learned = [&](const std::string& name) {
      return network_.model().tensor(name).role != Role::Constant;
    };
    const bool has_mixed = std::ranges::any_of(unit.inputs, mixes) || std::ranges::any_of(unit.weights, is_learned);
    for (const NamedId output : unit.outputs) {
      const bool is_matched = pairing_.match_of(output) != nullptr;
      seen += claims_.is_telling(output) ? 1 : 0;
      if (is_matched || claims_.reserved_for(output) ||
          ((has_mixed || network_[output].is_output) && claims_.is_telling(output))) {
        witnesses.push_back(output);
        sure += is_matched || claims_.reserved_for(output) || !unit.weights.empty() ? 1 : 0;
      }
      if (is_matched) continue;
      is_mixed[output] = has_mixed;
      waiting.insert(network_[output].readers.begin(), network_[output].readers.end());
    }
  }
  return witnesses;
}

Sighting Witnesses::sight(Evaluation& evaluation, const std::vector<NamedId>& witnesses,
                          std::optional<DumpedId> taken) {
  Sighting nearest;
  for (const NamedId id : witnesses) {
    const Match* match = pairing_.match_of(id);
    const std::optional<DumpedId> name = claims_.reserved_for(id);
    const auto admits = [&](DumpedId other) {
      if (match != nullptr) return other == match->likeness.id;
      return other != taken && (claims_.is_free(other) || name == other);
    };
    // A match that was good already would speak for any change that does not reach it.
    if (match != nullptr && match->likeness.distance < claims_.close_distance()) continue;
    if (std::ranges::none_of(dump_.of_size(network_[id].size()), admits)) continue;
    if (const auto near = dump_.nearest(evaluation.computed(id), admits, std::min(nearest.likeness.distance, kRelated)))
      nearest = {id, *near};
    if (nearest.likeness.distance < kSame * 5) break;
  }
  return nearest;
}

double Witnesses::nearest_with(NamedId id, const Likeness& likeness, const std::vector<NamedId>& witnesses) {
  Evaluation trial = Evaluation::over(pairing_.forced);
  trial.replace(id, pairing_.stand_in(id, likeness));
  return sight(trial, witnesses, likeness.id).likeness.distance;
}

std::pair<double, double> Witnesses::witnessed(NamedId id, const Likeness& likeness) {
  const std::vector<NamedId> witnesses = witnesses_of(id);
  return {nearest_with(id, likeness, witnesses), sight(pairing_.forced, witnesses, likeness.id).likeness.distance};
}

std::optional<Sighting> Witnesses::sight_after_edit(NamedId id, const std::vector<NamedId>& witnesses) {
  const UnitId unit = network_[id].unit;
  const double limit =
      std::min(claims_.close_distance(), sight(pairing_.forced, witnesses).likeness.distance / kMuchNearer);
  for (const Suspect& suspect : suspects_of(network_, network_.unit(unit), {})) {
    if (suspect.setting || suspect.edited_unit || work_ >= kMostSearchWork / 2) continue;
    const int64_t before = network_.work();
    UnitEditor editor(network_.unit(unit));
    suspect.edit(editor, 0);
    Evaluation trial = Evaluation::over(pairing_.forced);
    trial.edit(unit, std::move(editor.unit));
    const Sighting found = sight(trial, witnesses);
    work_ += network_.work() - before;
    if (found.likeness.distance >= limit) continue;
    const Sighting itself = sight(trial, {id});
    return itself.likeness.distance < limit ? itself : found;
  }
  return std::nullopt;
}

std::optional<NamedId> Witnesses::rival_of(NamedId id, const Likeness& likeness, double limit) {
  const NamedValue& value = network_[id];
  const std::vector<double> samples = samples_of(pairing_.plain.computed(id));
  size_t tried = 0;
  for (UnitId unit = after(value.unit); unit < network_.end() && tried < kMostRivals; unit = after(unit)) {
    for (const NamedId later : network_.unit(unit).outputs) {
      if (network_[later].size() != value.size() || !claims_.is_telling(later)) continue;
      ++tried;
      if (claims_.reserved_for(later) || pairing_.match_of(later) != nullptr) continue;
      const double apart = distance_between(samples, samples_of(pairing_.plain.computed(later)));
      if (apart < std::min(3 * likeness.distance, likeness.distance + kAlike) &&
          dump_.distance(pairing_.forced.computed(later), likeness) < limit)
        return later;
    }
  }
  return std::nullopt;
}

NamedId Witnesses::last_holder(NamedId id, const Likeness& likeness) {
  const std::vector<UnitId>& readers = network_[id].readers;
  if (likeness.distance < kAlike || readers.size() != 1) return id;
  const NamedId next = network_.unit(readers[0]).outputs[0];
  if (network_[next].shape != network_[id].shape || !claims_.is_telling(next) || claims_.reserved_for(next) ||
      pairing_.match_of(next) != nullptr)
    return id;
  Evaluation trial = Evaluation::over(pairing_.forced);
  trial.replace(id, pairing_.stand_in(id, likeness));
  return dump_.distance(trial.computed(next), likeness) == 0 ? next : id;
}

}  // namespace gradc::against
