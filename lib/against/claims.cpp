#include "against/claims.h"

#include <algorithm>
#include <iterator>

namespace gradc::against {

Claims::Claims(Pairing& pairing, UnitId first_unit)
    : first(first_unit),
      is_backward(first < pairing.network.end() && pairing.network.unit(first).is_backward),
      pairing_(pairing),
      network_(pairing.network),
      dump_(pairing.dump),
      is_searched_(network_.units().size()),
      is_reserved_(dump_.size()) {
  for (const DumpedId id : DumpedId::below(dump_.size())) coarsest_ = std::max(coarsest_, rounding_distance(id));
  reserve_names();
  const auto results = last_results();
  if (!results || dump_[results->second].value.size() != network_[results->first].size()) return;
  by_role_ = results->first;
  named_.insert(*results);
  is_reserved_[results->second] = true;
}

bool Claims::is_free(DumpedId id) const {
  return !dump_[id].is_used && !is_reserved_[id] && dump_[id].is_gradient() == is_backward;
}

std::vector<DumpedId> Claims::free_values_for(const NamedValue& value) const {
  std::vector<DumpedId> ids;
  std::ranges::copy_if(dump_.of_size(value.size()), std::back_inserter(ids), [&](DumpedId id) {
    return is_free(id) && is_float(dump_[id].value.dtype()) == is_float(value.dtype);
  });
  return ids;
}

bool Claims::is_telling(NamedId id) const {
  const NamedValue& value = network_[id];
  const Unit& unit = network_.unit(value.unit);
  return is_float(value.dtype) && unit.is_live && !unit.only_moves && !value.is_part && unit.is_backward == is_backward;
}

std::optional<DumpedId> Claims::find_by_name(const NamedValue& value) const {
  if (value.is_part) return std::nullopt;
  // The gradient of a value goes by the name that they have for the value.
  const auto forward = value.gradient_of.empty() ? std::nullopt : network_.find(value.gradient_of);
  if (!forward) return dump_.find(value.name);
  if (const Match* match = pairing_.match_of(*forward))
    return dump_.find(std::string(kGradientPrefix) + dump_[match->likeness.id].name);
  return dump_.find(value.gradient_of) ? std::nullopt : dump_.find(value.name);
}

void Claims::reserve_names() {
  // Exact names have the first claim.
  for (const bool exactly : {true, false}) {
    for (UnitId unit = first; unit < network_.end(); unit = after(unit)) {
      for (const NamedId id : network_.unit(unit).outputs) {
        const std::optional<DumpedId> found = find_by_name(network_[id]);
        if (!found || !is_free(*found) || named_.contains(id) || (exactly && dump_[*found].name != network_[id].name))
          continue;
        named_[id] = *found;
        is_reserved_[*found] = true;
      }
    }
  }
}

std::optional<DumpedId> Claims::reserved_for(NamedId id) const {
  const auto found = named_.find(id);
  return found != named_.end() ? std::optional(found->second) : std::nullopt;
}

void Claims::pass_name_on(NamedId from, std::optional<NamedId> to) {
  const DumpedId theirs = named_.extract(from).mapped();
  is_reserved_[theirs] = to.has_value();
  if (to) named_[*to] = theirs;
}

std::optional<std::pair<NamedId, DumpedId>> Claims::last_results() const {
  std::vector<NamedId> ours;
  std::vector<DumpedId> theirs;
  for (const NamedId id : NamedId::below(network_.values().size())) {
    if (network_[id].is_output) ours.push_back(id);
  }
  for (const DumpedId id : DumpedId::below(dump_.size())) {
    if (dump_[id].is_result) theirs.push_back(id);
  }
  if (ours.size() != theirs.size()) return std::nullopt;
  std::erase_if(ours, [&](NamedId id) { return named_.contains(id) || pairing_.match_of(id) != nullptr; });
  std::erase_if(theirs, [&](DumpedId id) { return !is_free(id); });
  return ours.size() == 1 && theirs.size() == 1 ? std::optional(std::pair(ours[0], theirs[0])) : std::nullopt;
}

void Claims::accept(NamedId id, Match::By by, const Likeness& likeness) {
  for (const UnitId unit : pairing_.add(id, by, likeness)) is_searched_[unit] = false;
  if (is_float(network_[id].dtype) && likeness.distance < kRelated) distances_.push_back(likeness.distance);
  // Its copies would pass for other values that are near this one.
  for (const Likeness& copy : dump_.near(pairing_.match_of(id)->theirs, free_filter(), kSame / 100))
    dump_.set_used(copy.id, true);
}

void Claims::withdraw(NamedId id) {
  for (const UnitId unit : pairing_.remove(id)) is_searched_[unit] = false;
  is_searched_[network_[id].unit] = false;
}

double Claims::rounding_distance(DumpedId id) const {
  const DType dtype = dump_[id].value.dtype();
  return dtype == DType::BF16 ? 0.02 : dtype == DType::F16 ? 0.003 : 1e-5;
}

double Claims::close_distance() const {
  double usual = 0;
  if (distances_.size() >= 4) {
    std::vector<double> sorted(distances_.end() - std::min<ptrdiff_t>(std::ssize(distances_), 64), distances_.end());
    std::ranges::sort(sorted);
    usual = sorted[sorted.size() / 2];
  }
  return std::min(std::max(4 * usual, 5 * coarsest_), 2 * kAlike);
}

}  // namespace gradc::against
