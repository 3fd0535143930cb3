#include "against/matching.h"

#include <algorithm>
#include <span>

#include "against/bridging.h"
#include "against/claims.h"
#include "against/measure.h"
#include "against/witnesses.h"

namespace gradc::against {
namespace {

constexpr int64_t kFewestTelling = 16;  // Fewer elements than this may be alike by chance.
constexpr size_t kLongGap = 128;        // Of values with no match, after which the walk may have lost its way.

class Walk {
 public:
  Walk(Pairing& pairing, UnitId first, bool are_they_quantised)
      : pairing_(pairing),
        network_(pairing.network),
        dump_(pairing.dump),
        claims_(pairing, first),
        witnesses_(pairing, claims_),
        bridging_(pairing, claims_, witnesses_),
        is_quantised_(network_.is_quantised() || are_they_quantised) {}

  void run() {
    do {
      walk();
    } while (!claims_.is_backward && (bridging_.narrow_a_region() || bridging_.bridge_to_outputs()));
    if (claims_.is_backward) return;
    for (const NamedId id : pairing_.matched()) reconsider_inputs(id);
    match_the_rest();
  }

 private:
  void walk() {
    size_t gap = 0;
    size_t long_gap = kLongGap;
    for (UnitId unit = claims_.first; unit < network_.end(); unit = after(unit)) {
      for (const NamedId id : network_.unit(unit).outputs) {
        if (!claims_.is_searched(unit) && pairing_.match_of(id) == nullptr) consider(id);
        if (claims_.is_telling(id)) gap = pairing_.match_of(id) != nullptr ? 0 : gap + 1;
      }
      const bool was_searched = claims_.is_searched(unit);
      claims_.set_searched(unit);
      if (claims_.is_backward || was_searched || gap < long_gap) continue;
      if (bridging_.bridge_before(after(unit))) {
        unit = UnitId(claims_.first.number() - 1);
        gap = 0;
      } else {
        long_gap *= 4;
      }
    }
  }

  void consider(NamedId id) {
    const NamedValue& value = network_[id];
    const Unit& unit = network_.unit(value.unit);
    const std::optional<DumpedId> name = claims_.reserved_for(id);
    const bool has_name = name && dump_[*name].value.size() == value.size();
    if (!has_name &&
        (value.is_part || !unit.is_live || std::ranges::none_of(dump_.of_size(value.size()), claims_.free_filter())))
      return;
    const Tensor ours = pairing_.forced.computed(id);
    if (ours.shape() != value.shape) return;
    if (has_name) return consider_by_name(id, ours, *name);
    const std::optional<Likeness> near =
        dump_.nearest(ours, claims_.free_filter(), claims_.is_backward ? kAlike : kRelated);
    if (!near || !is_believed(id, *near)) return;
    // With a fault here, one of their partial results may be nearer to ours than their whole one is.
    if (near->distance > claims_.close_distance() && !is_quantised_) {
      const std::optional<Sighting> edited = witnesses_.sight_after_edit(id, {id});
      if (edited && edited->likeness.id != near->id) return bridging_.accept_by_effect(*edited);
    }
    claims_.accept(witnesses_.last_holder(id, *near), Match::By::Content, *near);
  }

  // An optimiser or a quantiser may hand a name on to a neighbour, as when it drops a ReLU.
  void consider_by_name(NamedId id, const Tensor& ours, DumpedId theirs) {
    const Likeness named = likeness_by_name(id, ours, theirs);
    if (network_[id].is_output || named.distance < kAlike || dump_[theirs].is_uniform || ours.size() < kFewestTelling)
      return claims_.accept(id, claims_.ground_of_reserving(id), named);
    const bool is_rough = is_quantised_ && named.distance > kRelated;
    const double limit = named.distance * (is_rough ? 0.75 : 1 / kMuchNearer);
    const std::optional<Likeness> other =
        dump_.nearest(ours, claims_.free_filter(), is_rough ? limit : std::min(limit, kAlike));
    const std::optional<NamedId> rival = witnesses_.rival_of(id, named, limit);
    if (!rival && !other) return claims_.accept(id, Match::By::Name, named);
    claims_.pass_name_on(id, rival);
    if (other && (!rival || is_believed(id, *other))) claims_.accept(id, Match::By::Content, *other);
  }

  Likeness likeness_by_name(NamedId id, const Tensor& ours, DumpedId theirs) {
    const Shape& their_shape = dump_[theirs].value.shape();
    const Likeness best = dump_.likeness(ours, theirs);
    // An output in another order is wrong, however its runtime holds other values.
    const bool is_fixed = network_[id].is_output && squeezed(their_shape) == squeezed(ours.shape());
    if (!is_fixed && best.distance < kRelated) return best;
    Likeness evident{theirs, evident_orderings(ours.shape(), their_shape, false)[0]};
    evident.distance = dump_.distance(ours, evident);
    return evident;
  }

  bool is_believed(NamedId id, const Likeness& likeness) {
    const NamedValue& value = network_[id];
    if (likeness.distance < kSame && (value.varies || value.size() >= kFewestTelling)) {
      const Tensor theirs = likeness.ordering.to_ours(dump_[likeness.id].value, value.shape);
      if (difference_of(pairing_.forced.computed(id), theirs).strict_error() < kSame) return true;
    }
    if (!is_float(value.dtype) || !value.varies)
      return claims_.is_telling(id) && likeness.distance < kAlike && is_confirmed(id, likeness);
    if (value.size() < kFewestTelling)
      return likeness.distance < kAlike / 10 && !witnesses_.rival_of(id, likeness, likeness.distance);
    // Moving elements cannot make a value roughly right.
    if (network_.unit(value.unit).only_moves && likeness.distance > kAlike && !is_quantised_) return false;
    if (witnesses_.rival_of(id, likeness, likeness.distance)) return false;
    if (likeness.distance < claims_.rounding_distance(likeness.id) || claims_.is_backward) return true;
    // The values after it have the last word.
    const auto [with, without] = witnesses_.witnessed(id, likeness);
    if (likeness.distance > kAlike && std::min(with, without) < kRelated) return with < without;
    return without * 2 >= with && likeness.distance < 2 * kAlike;
  }

  bool is_confirmed(NamedId id, const Likeness& likeness) {
    if (network_[id].size() < kFewestTelling || witnesses_.rival_of(id, likeness, likeness.distance)) return false;
    const auto [with, without] = witnesses_.witnessed(id, likeness);
    return with < without;
  }

  // Of two values of theirs that are both like one of ours, as before and after a batch norm that does little, the
  // nearer need not be it. It is the one that the next value was computed from.
  void reconsider_inputs(NamedId id) {
    const Match& match = *pairing_.match_of(id);
    const double error = difference_of(pairing_.forced.computed(id), match.theirs).error;
    if (error < kSame / 2) return;
    for (const NamedId input : pairing_.inputs_of(pairing_.region_of(id))) {
      const Match* earlier = pairing_.match_of(input);
      if (earlier == nullptr || claims_.reserved_for(input) == earlier->likeness.id || !is_float(network_[input].dtype))
        continue;
      const std::vector<Likeness> others = dump_.near(earlier->theirs, claims_.free_filter(), kAlike);
      for (const Likeness& other : std::span(others).first(std::min(others.size(), kMostWitnesses))) {
        Evaluation trial = Evaluation::over(pairing_.forced);
        trial.replace(input, pairing_.stand_in(input, other));
        if (difference_of(trial.computed(id), match.theirs).error * kMuchNearer >= error) continue;
        const Match::By by = earlier->by;
        pairing_.remove(input);
        return claims_.accept(input, by, other);
      }
    }
  }

  // Where the walk ended short of an output, what is left must not pass unseen.
  void match_the_rest() {
    const std::vector<bool> is_covered = pairing_.covered_units();
    for (const auto& [id, theirs] : claims_.reserved()) {
      const bool is_of_a_kind =
          dump_[theirs].value.shape().size() == network_[id].shape.size() || network_[id].is_output;
      const bool is_vouched_for = is_covered[network_[id].unit] && !leads_to_doubt(id);
      if (pairing_.match_of(id) == nullptr && is_of_a_kind && !is_vouched_for)
        pairing_.add(id, Match::By::Name, {theirs, {}, kUnrelated});
    }
    const std::vector<NamedId> matched = pairing_.matched();
    if (std::ranges::none_of(matched, [&](NamedId id) { return !network_[id].unit.is_none(); })) return;
    for (const NamedId id : NamedId::below(network_.values().size())) {
      const NamedValue& value = network_[id];
      if (!value.is_output || value.unit.is_none() || pairing_.match_of(id) != nullptr || is_covered[value.unit])
        continue;
      std::vector<DumpedId> left = claims_.free_values_for(value);
      std::erase_if(left,
                    [&](DumpedId other) { return squeezed(dump_[other].value.shape()) != squeezed(value.shape); });
      if (!left.empty()) claims_.accept(id, Match::By::Shape, {left.back(), {}, kUnrelated});
    }
    if (const auto results = claims_.last_results())
      pairing_.add(results->first, Match::By::Role, {results->second, {}, kUnrelated});
  }

  bool leads_to_doubt(NamedId id) const {
    return std::ranges::any_of(witnesses_.witnesses_of(id), [&](NamedId witness) {
      const Match* match = pairing_.match_of(witness);
      return match != nullptr && match->likeness.distance > kAlike;
    });
  }

  Pairing& pairing_;
  Network& network_;
  Dump& dump_;
  Claims claims_;
  Witnesses witnesses_;
  Bridging bridging_;
  bool is_quantised_;  // Either side.
};

}  // namespace

void match_values(Pairing& pairing, UnitId first, bool are_they_quantised) {
  Walk(pairing, first, are_they_quantised).run();
}

}  // namespace gradc::against
