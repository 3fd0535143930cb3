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

const Match* Pairing::match_of(ValueId id) const {
  const auto found = matches_.find(id);
  return found != matches_.end() ? &found->second : nullptr;
}

std::vector<ValueId> Pairing::matched() const {
  std::vector<ValueId> ids;
  for (const auto& entry : matches_) ids.push_back(entry.first);
  std::ranges::stable_sort(ids, {}, [&](ValueId id) { return network[id].unit + 1; });
  return ids;
}

Tensor Pairing::stand_in(ValueId id, const Likeness& likeness) const {
  return cast_elements(likeness.layout.to_ours(dump[likeness.id].value, network[id].shape), network[id].dtype);
}

bool Pairing::stands_in(ValueId id) const {
  const Match* match = match_of(id);
  return match != nullptr && match->theirs.size() == network[id].size();
}

std::vector<UnitId> Pairing::add(ValueId id, Match::By by, const Likeness& likeness) {
  const Tensor& theirs = dump[likeness.id].value;
  Match& match = matches_[id] = {by, likeness, theirs};
  dump.set_used(likeness.id, true);
  if (!stands_in(id)) return {};
  match.theirs = likeness.layout.to_ours(theirs, network[id].shape);
  return forced.replace(id, cast_elements(match.theirs, network[id].dtype));
}

std::vector<UnitId> Pairing::remove(ValueId id) {
  dump.set_used(matches_.at(id).likeness.id, false);
  matches_.erase(id);
  return forced.replace(id, std::nullopt);
}

std::vector<UnitId> Pairing::region_of(ValueId id) const {
  std::set<UnitId> region;
  for (std::vector<ValueId> waiting = {id}; !waiting.empty();) {
    const UnitId unit = network[waiting.back()].unit;
    waiting.pop_back();
    if (unit == kNoUnit || network.unit(unit).reads_only_shapes() || !region.insert(unit).second) continue;
    std::ranges::copy_if(network.unit(unit).inputs, std::back_inserter(waiting),
                         [&](ValueId input) { return !stands_in(input); });
  }
  return {region.begin(), region.end()};
}

std::vector<ValueId> Pairing::inputs_of(const std::vector<UnitId>& region) const {
  std::set<ValueId> inputs;
  for (const UnitId unit : region) {
    for (const ValueId input : network.unit(unit).inputs) {
      if (stands_in(input) || network[input].unit == kNoUnit) inputs.insert(input);
    }
  }
  return {inputs.begin(), inputs.end()};
}

std::vector<bool> Pairing::covered_units() const {
  std::vector<bool> is_covered(network.units().size());
  for (UnitId id = is_covered.size(); id-- > 0;) {
    const Unit& unit = network.unit(id);
    if (std::ranges::any_of(unit.outputs, [&](ValueId output) { return matches_.contains(output); }))
      is_covered[id] = true;
    if (!is_covered[id] || unit.reads_only_shapes()) continue;
    for (const ValueId input : unit.inputs) {
      // A gradient says little of the forward pass.
      const UnitId maker = network[input].unit;
      if (maker != kNoUnit && network.unit(maker).is_backward == unit.is_backward) is_covered[maker] = true;
    }
  }
  return is_covered;
}

}  // namespace gradc::against
