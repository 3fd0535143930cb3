#include "against/pairing.h"

#include <algorithm>
#include <set>

namespace gradc::against {
namespace {

// Unlike Tensor::converted, it takes any number.
Tensor cast_elements(const Tensor& tensor, DType dtype) {
  if (is_float(dtype) || dtype == tensor.dtype()) return tensor.converted(dtype);
  Tensor result(dtype, tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) result.set(i, tensor.at(i));
  return result;
}

}  // namespace

const Match* Pairing::match_of(NamedId id) const {
  const auto found = matches_.find(id);
  return found != matches_.end() ? &found->second : nullptr;
}

std::vector<NamedId> Pairing::matched() const {
  std::vector<NamedId> ids;
  for (const auto& entry : matches_) ids.push_back(entry.first);
  std::ranges::stable_sort(ids, {}, [&](NamedId id) { return network[id].unit; });
  return ids;
}

Tensor Pairing::stand_in(NamedId id, const Likeness& likeness) const {
  return cast_elements(likeness.ordering.to_ours(dump[likeness.id].value, network[id].shape), network[id].dtype);
}

bool Pairing::stands_in(NamedId id) const {
  const Match* match = match_of(id);
  return match != nullptr && match->theirs.size() == network[id].size();
}

std::vector<UnitId> Pairing::add(NamedId id, Match::By by, const Likeness& likeness) {
  const Tensor& theirs = dump[likeness.id].value;
  Match& match = matches_[id] = {by, likeness, theirs};
  dump.set_used(likeness.id, true);
  if (!stands_in(id)) return {};
  match.theirs = likeness.ordering.to_ours(theirs, network[id].shape);
  return forced.replace(id, cast_elements(match.theirs, network[id].dtype));
}

std::vector<UnitId> Pairing::remove(NamedId id) {
  dump.set_used(matches_.at(id).likeness.id, false);
  matches_.erase(id);
  return forced.replace(id, std::nullopt);
}

std::vector<UnitId> Pairing::region_of(NamedId id) const {
  std::set<UnitId> region;
  for (std::vector<NamedId> waiting = {id}; !waiting.empty();) {
    const UnitId unit = network[waiting.back()].unit;
    waiting.pop_back();
    if (unit.is_none() || network.unit(unit).reads_only_shapes() || !region.insert(unit).second) continue;
    std::ranges::copy_if(network.unit(unit).inputs, std::back_inserter(waiting),
                         [&](NamedId input) { return !stands_in(input); });
  }
  return {region.begin(), region.end()};
}

std::vector<NamedId> Pairing::inputs_of(const std::vector<UnitId>& region) const {
  std::set<NamedId> inputs;
  for (const UnitId unit : region) {
    for (const NamedId input : network.unit(unit).inputs) {
      if (stands_in(input) || network[input].unit.is_none()) inputs.insert(input);
    }
  }
  return {inputs.begin(), inputs.end()};
}

std::vector<bool> Pairing::covered_units() const {
  std::vector<bool> is_covered(network.units().size());
  for (size_t id = is_covered.size(); id-- > 0;) {
    const Unit& unit = network.units()[id];
    if (std::ranges::any_of(unit.outputs, [&](NamedId output) { return matches_.contains(output); }))
      is_covered[id] = true;
    if (!is_covered[id] || unit.reads_only_shapes()) continue;
    for (const NamedId input : unit.inputs) {
      // A gradient says little of the forward pass.
      const UnitId maker = network[input].unit;
      if (!maker.is_none() && network.unit(maker).is_backward == unit.is_backward) is_covered[maker] = true;
    }
  }
  return is_covered;
}

}  // namespace gradc::against
