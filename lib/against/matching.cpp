#include "against/matching.h"

#include <algorithm>
#include <set>

#include "against/measure.h"
#include "against/suspects.h"

namespace gradc::against {
namespace {

// Distances.
constexpr double kSame = 2e-6;
constexpr double kAlike = 0.05;
constexpr double kRelated = 0.3;
constexpr double kMuchNearer = 4;

constexpr int64_t kFewestTelling = 16;  // Fewer elements than this may be alike by chance.
constexpr size_t kMostRivals = 32;
constexpr size_t kMostWitnesses = 4;
constexpr size_t kMostLookAhead = 48;
constexpr size_t kMostOpenValues = 32;
constexpr size_t kLongGap = 128;  // Of values with no match, after which the walk may have lost its way.

// A value of ours, and the one of theirs that it was found to be like.
struct Sighting {
  ValueId id = 0;
  Likeness likeness{.distance = kUnrelated};
};

class Walk {
 public:
  Walk(Pairing& pairing, UnitId first, bool are_they_quantised)
      : pairing_(pairing),
        network_(pairing.network),
        dump_(pairing.dump),
        first_(first),
        is_backward_(first < network_.units().size() && network_.unit(first).is_backward),
        is_quantised_(network_.is_quantised() || are_they_quantised),
        is_searched_(network_.units().size()),
        is_reserved_(dump_.size()) {
    for (DumpedId id = 0; id < dump_.size(); ++id) coarsest_ = std::max(coarsest_, rounding_distance(id));
  }

  void run() {
    reserve_names();
    do {
      walk();
    } while (!is_backward_ && (narrow_a_region() || bridge_to_outputs()));
    if (is_backward_) return;
    for (const ValueId id : pairing_.matched()) reconsider_inputs(id);
    match_the_rest();
  }

 private:
  bool is_free(DumpedId id) const {
    return !dump_[id].is_used && !is_reserved_[id] && dump_[id].is_gradient() == is_backward_;
  }

  std::vector<DumpedId> free_values_for(const NamedValue& value) const {
    std::vector<DumpedId> ids;
    std::ranges::copy_if(dump_.of_size(value.size()), std::back_inserter(ids), [&](DumpedId id) {
      return is_free(id) && is_float(dump_[id].value.dtype()) == is_float(value.dtype);
    });
    return ids;
  }

  // Whether it is worth computing, to see what it is like.
  bool is_telling(ValueId id) const {
    const NamedValue& value = network_[id];
    const Unit& unit = network_.unit(value.unit);
    return is_float(value.dtype) && unit.is_live && !unit.only_moves && !value.is_part &&
           unit.is_backward == is_backward_;
  }

  std::optional<DumpedId> find_by_name(const NamedValue& value) const {
    if (value.is_part) return std::nullopt;
    // The gradient of a value goes by the name that they have for the value.
    const auto forward = value.gradient_of.empty() ? std::nullopt : network_.find(value.gradient_of);
    if (!forward) return dump_.find(value.name);
    if (const Match* match = pairing_.match_of(*forward))
      return dump_.find(std::string(kGradientPrefix) + dump_[match->likeness.id].name);
    return dump_.find(value.gradient_of) ? std::nullopt : dump_.find(value.name);
  }

  void reserve_names() {
    // Exact names have the first claim.
    for (const bool exactly : {true, false}) {
      for (UnitId unit = first_; unit < network_.units().size(); ++unit) {
        for (const ValueId id : network_.unit(unit).outputs) {
          const std::optional<DumpedId> found = find_by_name(network_[id]);
          if (!found || !is_free(*found) || named_.contains(id) || (exactly && dump_[*found].name != network_[id].name))
            continue;
          named_[id] = *found;
          is_reserved_[*found] = true;
        }
      }
    }
  }

  void walk() {
    size_t gap = 0;
    size_t long_gap = kLongGap;
    for (UnitId unit = first_; unit < network_.units().size(); ++unit) {
      for (const ValueId id : network_.unit(unit).outputs) {
        if (!is_searched_[unit] && pairing_.match_of(id) == nullptr) consider(id);
        if (is_telling(id)) gap = pairing_.match_of(id) != nullptr ? 0 : gap + 1;
      }
      const bool was_searched = std::exchange(is_searched_[unit], 1) != 0;
      if (is_backward_ || was_searched || gap < long_gap) continue;
      if (bridge(uncovered_values(unit + 1))) {
        unit = first_ - 1;
        gap = 0;
      } else {
        long_gap *= 4;
      }
    }
  }

  void accept(ValueId id, Match::By by, const Likeness& likeness) {
    for (const UnitId unit : pairing_.add(id, by, likeness)) is_searched_[unit] = 0;
    if (is_float(network_[id].dtype) && likeness.distance < kRelated) distances_.push_back(likeness.distance);
    // Its copies would pass for other values that are near this one.
    const auto is_open = [&](DumpedId other) { return is_free(other); };
    for (const Likeness& copy : dump_.near(pairing_.match_of(id)->theirs, is_open, kSame / 100))
      dump_.set_used(copy.id, true);
  }

  void consider(ValueId id) {
    const NamedValue& value = network_[id];
    const Unit& unit = network_.unit(value.unit);
    const auto name = named_.find(id);
    const auto is_open = [&](DumpedId other) { return is_free(other); };
    const bool has_name = name != named_.end() && dump_[name->second].value.size() == value.size();
    if (!has_name && (value.is_part || !unit.is_live || std::ranges::none_of(dump_.of_size(value.size()), is_open)))
      return;
    const Tensor ours = pairing_.forced.computed(id);
    if (ours.shape() != value.shape) return;
    if (has_name) return consider_by_name(id, ours, name->second);
    const std::optional<Likeness> near = dump_.nearest(ours, is_open, is_backward_ ? kAlike : kRelated);
    if (!near || !is_believed(id, *near)) return;
    // With a fault here, one of their partial results may be nearer to ours than their whole one is.
    if (near->distance > close_distance() && !is_quantised_) {
      const std::optional<Sighting> edited = sight_after_edit(id, {id});
      if (edited && edited->likeness.id != near->id) return accept_by_effect(*edited);
    }
    accept(last_holder(id, *near), Match::By::Content, *near);
  }

  // An optimiser or a quantiser may hand a name on to a neighbour, as when it drops a ReLU.
  void consider_by_name(ValueId id, const Tensor& ours, DumpedId theirs) {
    const Likeness named = likeness_by_name(id, ours, theirs);
    if (network_[id].is_output || named.distance < kAlike || dump_[theirs].is_uniform || ours.size() < kFewestTelling)
      return accept(id, Match::By::Name, named);
    const bool is_rough = is_quantised_ && named.distance > kRelated;
    const double limit = named.distance * (is_rough ? 0.75 : 1 / kMuchNearer);
    const auto is_open = [&](DumpedId each) { return is_free(each); };
    const std::optional<Likeness> other = dump_.nearest(ours, is_open, is_rough ? limit : std::min(limit, kAlike));
    const std::optional<ValueId> rival = rival_of(id, named, limit);
    if (!rival && !other) return accept(id, Match::By::Name, named);
    named_.erase(id);
    is_reserved_[theirs] = rival.has_value();
    if (rival) named_[*rival] = theirs;
    if (other && (!rival || is_believed(id, *other))) accept(id, Match::By::Content, *other);
  }

  // A value that passes unchanged through the next node, as a ReLU's result does through a ReLU, is that node's.
  ValueId last_holder(ValueId id, const Likeness& likeness) {
    const std::vector<UnitId>& readers = network_[id].readers;
    if (likeness.distance < kAlike || readers.size() != 1) return id;
    const ValueId next = network_.unit(readers[0]).outputs[0];
    if (network_[next].shape != network_[id].shape || !is_telling(next) || named_.contains(next) ||
        pairing_.match_of(next) != nullptr)
      return id;
    Evaluation trial = Evaluation::over(pairing_.forced);
    trial.replace(id, pairing_.stand_in(id, likeness));
    return dump_.distance(trial.computed(next), likeness) == 0 ? next : id;
  }

  Likeness likeness_by_name(ValueId id, const Tensor& ours, DumpedId theirs) {
    const Shape& their_shape = dump_[theirs].value.shape();
    const Likeness best = dump_.likeness(ours, theirs);
    // An output in another order is wrong, however its runtime holds other values.
    const bool is_fixed = network_[id].is_output && squeezed(their_shape) == squeezed(ours.shape());
    if (!is_fixed && best.distance < kRelated) return best;
    Likeness evident{theirs, evident_layouts(ours.shape(), their_shape, false)[0]};
    evident.distance = dump_.distance(ours, evident);
    return evident;
  }

  bool is_believed(ValueId id, const Likeness& likeness) {
    const NamedValue& value = network_[id];
    if (likeness.distance < kSame && (value.varies || value.size() >= kFewestTelling)) {
      const Tensor theirs = likeness.layout.to_ours(dump_[likeness.id].value, value.shape);
      if (difference_of(pairing_.forced.computed(id), theirs).strict_error() < kSame) return true;
    }
    if (!is_float(value.dtype) || !value.varies)
      return is_telling(id) && likeness.distance < kAlike && is_confirmed(id, likeness);
    if (value.size() < kFewestTelling)
      return likeness.distance < kAlike / 10 && !rival_of(id, likeness, likeness.distance);
    // Moving elements cannot make a value roughly right.
    if (network_.unit(value.unit).only_moves && likeness.distance > kAlike && !is_quantised_) return false;
    if (rival_of(id, likeness, likeness.distance)) return false;
    if (likeness.distance < rounding_distance(likeness.id) || is_backward_) return true;
    // The values after it have the last word.
    const auto [with, without] = witnessed(id, likeness);
    if (likeness.distance > kAlike && std::min(with, without) < kRelated) return with < without;
    return without * 2 >= with && likeness.distance < 2 * kAlike;
  }

  bool is_confirmed(ValueId id, const Likeness& likeness) {
    if (network_[id].size() < kFewestTelling || rival_of(id, likeness, likeness.distance)) return false;
    const auto [with, without] = witnessed(id, likeness);
    return with < without;
  }

  double rounding_distance(DumpedId id) const {
    const DType dtype = dump_[id].value.dtype();
    return dtype == DType::BF16 ? 0.02 : dtype == DType::F16 ? 0.003 : 1e-5;
  }

  // A later value that is within `limit` of theirs, as a sum is when ours is only its larger term. Only one that is
  // near ours can be, which the model's own run tells at no cost.
  std::optional<ValueId> rival_of(ValueId id, const Likeness& likeness, double limit) {
    const NamedValue& value = network_[id];
    const std::vector<double> samples = samples_of(pairing_.plain.computed(id));
    size_t tried = 0;
    for (UnitId unit = value.unit + 1; unit < network_.units().size() && tried < kMostRivals; ++unit) {
      for (const ValueId later : network_.unit(unit).outputs) {
        if (network_[later].size() != value.size() || !is_telling(later)) continue;
        ++tried;
        if (named_.contains(later) || pairing_.match_of(later) != nullptr) continue;
        const double apart = distance_between(samples, samples_of(pairing_.plain.computed(later)));
        if (apart < std::min(3 * likeness.distance, likeness.distance + kAlike) &&
            dump_.distance(pairing_.forced.computed(later), likeness) < limit)
          return later;
      }
    }
    return std::nullopt;
  }

  // The first few values after `id` that could be among theirs. One that could be any of them must have mixed in
  // something else, since a function of one of their values alone may well be another of them.
  std::vector<ValueId> witnesses_of(ValueId id) const {
    std::vector<ValueId> witnesses;
    std::map<ValueId, bool> is_mixed = {{id, false}};
    std::set<UnitId> waiting(network_[id].readers.begin(), network_[id].readers.end());
    for (size_t seen = 0, sure = 0; !waiting.empty() && seen < kMostLookAhead && sure < kMostWitnesses;) {
      const Unit& unit = network_.unit(waiting.extract(waiting.begin()).value());
      if (!unit.is_live || unit.reads_only_shapes() || unit.is_backward != is_backward_) continue;
      const auto mixes = [&](ValueId input) {
        const auto found = is_mixed.find(input);
        return found != is_mixed.end() ? found->second : network_[input].varies && is_float(network_[input].dtype);
      };
      const auto is_learned = [&](const std::string& name) {
        return network_.model().tensor(name).role != Role::Constant;
      };
      const bool has_mixed = std::ranges::any_of(unit.inputs, mixes) || std::ranges::any_of(unit.weights, is_learned);
      for (const ValueId output : unit.outputs) {
        const bool is_matched = pairing_.match_of(output) != nullptr;
        seen += is_telling(output) ? 1 : 0;
        if (is_matched || named_.contains(output) ||
            ((has_mixed || network_[output].is_output) && is_telling(output))) {
          witnesses.push_back(output);
          sure += is_matched || named_.contains(output) || !unit.weights.empty() ? 1 : 0;
        }
        if (is_matched) continue;
        is_mixed[output] = has_mixed;
        waiting.insert(network_[output].readers.begin(), network_[output].readers.end());
      }
    }
    return witnesses;
  }

  // The witness that is nearest to a value of theirs, but for `taken`.
  Sighting sight(Evaluation& evaluation, const std::vector<ValueId>& witnesses, std::optional<DumpedId> taken = {}) {
    Sighting nearest;
    for (const ValueId id : witnesses) {
      const Match* match = pairing_.match_of(id);
      const auto name = named_.find(id);
      const auto admits = [&](DumpedId other) {
        if (match != nullptr) return other == match->likeness.id;
        return other != taken && (is_free(other) || (name != named_.end() && name->second == other));
      };
      // A match that was good already would speak for any change that does not reach it.
      if (match != nullptr && match->likeness.distance < close_distance()) continue;
      if (std::ranges::none_of(dump_.of_size(network_[id].size()), admits)) continue;
      if (const auto near =
              dump_.nearest(evaluation.computed(id), admits, std::min(nearest.likeness.distance, kRelated)))
        nearest = {id, *near};
      if (nearest.likeness.distance < kSame * 5) break;
    }
    return nearest;
  }

  double nearest_with(ValueId id, const Likeness& likeness, const std::vector<ValueId>& witnesses) {
    Evaluation trial = Evaluation::over(pairing_.forced);
    trial.replace(id, pairing_.stand_in(id, likeness));
    return sight(trial, witnesses, likeness.id).likeness.distance;
  }

  // A witness that comes out right once a usual mistake is made in `id`'s node.
  std::optional<Sighting> sight_after_edit(ValueId id, const std::vector<ValueId>& witnesses) {
    const UnitId unit = network_[id].unit;
    const double limit = std::min(close_distance(), sight(pairing_.forced, witnesses).likeness.distance / kMuchNearer);
    for (const Suspect& suspect : suspects_of(network_, network_.unit(unit), {})) {
      if (suspect.setting || suspect.edited_unit || search_work_ >= kMostSearchWork / 2) continue;
      const int64_t before = network_.work();
      UnitEditor editor(network_.unit(unit));
      suspect.edit(editor, 0);
      Evaluation trial = Evaluation::over(pairing_.forced);
      trial.edit(unit, std::move(editor.unit));
      const Sighting found = sight(trial, witnesses);
      search_work_ += network_.work() - before;
      if (found.likeness.distance >= limit) continue;
      const Sighting itself = sight(trial, {id});
      return itself.likeness.distance < limit ? itself : found;
    }
    return std::nullopt;
  }

  void accept_by_effect(Sighting sighting) {
    forget_doubtful_after(sighting.id);
    sighting.likeness.distance = kUnrelated;
    accept(sighting.id, Match::By::Effect, sighting.likeness);
  }

  std::pair<double, double> witnessed(ValueId id, const Likeness& likeness) {
    const std::vector<ValueId> witnesses = witnesses_of(id);
    return {nearest_with(id, likeness, witnesses), sight(pairing_.forced, witnesses, likeness.id).likeness.distance};
  }

  // What a distance is between these two sides where nothing is wrong, at the most.
  double close_distance() const {
    double usual = 0;
    if (distances_.size() >= 4) {
      std::vector<double> sorted(distances_.end() - std::min<ptrdiff_t>(std::ssize(distances_), 64), distances_.end());
      std::ranges::sort(sorted);
      usual = sorted[sorted.size() / 2];
    }

    return std::min(std::max(4 * usual, 5 * coarsest_), 2 * kAlike);
  }

  std::vector<ValueId> open_values(const std::vector<UnitId>& units) const {
    std::vector<ValueId> values;
    for (const UnitId unit : units) {
      for (const ValueId id : network_.unit(unit).outputs) {
        if (values.size() < kMostOpenValues && is_telling(id) && network_[id].varies &&
            pairing_.match_of(id) == nullptr)
          values.push_back(id);
      }
    }
    return values;
  }

  std::vector<ValueId> uncovered_values(UnitId end) const {
    const std::vector<bool> is_covered = pairing_.covered_units();
    std::vector<UnitId> units;
    for (UnitId unit = first_; unit < end; ++unit) {
      if (!is_covered[unit]) units.push_back(unit);
    }
    return open_values(units);
  }

  // The free values that could be `id`. Those near the last match come first, by their place or by their name.
  std::vector<Likeness> guesses_for(ValueId id) const {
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
    std::vector<DumpedId> by_place = free_values_for(value);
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

  // After a gross fault, their value is nothing like ours. A usual mistake may give it. Otherwise it is the one from
  // which later values come out right.
  bool bridge(const std::vector<ValueId>& open) {
    struct Gap {
      ValueId id;
      std::vector<Likeness> guesses;
      std::vector<ValueId> witnesses;
    };
    for (const ValueId id : open) {
      const std::optional<Sighting> found = sight_after_edit(id, witnesses_of(id));
      if (!found) continue;
      is_narrowed_.insert(found->id);
      if (pairing_.match_of(found->id) != nullptr) return false;
      accept_by_effect(*found);
      return true;
    }
    std::vector<Gap> gaps;
    size_t rounds = 0;
    for (const ValueId id : open) {
      if (search_work_ >= kMostSearchWork) return false;
      rounds = std::max(rounds, gaps.emplace_back(Gap{id, guesses_for(id), witnesses_of(id)}).guesses.size());
    }
    const int64_t most_work = search_work_ + (kMostSearchWork - search_work_) / 2;
    const double close = close_distance();
    for (size_t round = 0; round < rounds; ++round) {
      for (const auto& [id, guesses, witnesses] : gaps) {
        if (round >= guesses.size() || search_work_ >= most_work) continue;
        const int64_t before = network_.work();
        const double with = nearest_with(id, guesses[round], witnesses);
        search_work_ += network_.work() - before;
        if (with >= close ||
            with * kMuchNearer >= sight(pairing_.forced, witnesses, guesses[round].id).likeness.distance)
          continue;
        accept_by_effect({last_holder(id, guesses[round]), guesses[round]});
        return true;
      }
    }
    return false;
  }

  // What was matched in the shadow of a fault is matched again.
  void forget_doubtful_after(ValueId id) {
    const double close = close_distance();
    const std::vector<ValueId> witnesses = witnesses_of(id);
    for (const ValueId later : pairing_.matched()) {
      const Match& match = *pairing_.match_of(later);
      if (network_[later].unit <= network_[id].unit || match.likeness.distance < close) continue;
      if (match.by != Match::By::Content &&
          (match.by == Match::By::Effect || std::ranges::count(witnesses, later) == 0))
        continue;
      for (const UnitId unit : pairing_.remove(later)) is_searched_[unit] = 0;
      is_searched_[network_[later].unit] = 0;
    }
  }

  bool narrow_a_region() {
    const double close = close_distance();
    for (const ValueId id : pairing_.matched()) {
      const Match& match = *pairing_.match_of(id);
      if (match.likeness.distance < close || dump_[match.likeness.id].is_uniform || is_narrowed_.contains(id)) continue;
      if (bridge(open_values(pairing_.region_of(id)))) return true;
      is_narrowed_.insert(id);
    }
    return false;
  }

  bool bridge_to_outputs() {
    for (ValueId id = 0; id < network_.values().size(); ++id) {
      if (network_[id].is_output && pairing_.match_of(id) == nullptr)
        return bridge(uncovered_values(network_.units().size()));
    }
    return false;
  }

  // Of two values of theirs that are both like one of ours, as before and after a batch norm that does little, the
  // nearer need not be it. It is the one that the next value was computed from.
  void reconsider_inputs(ValueId id) {
    const auto is_open = [&](DumpedId other) { return is_free(other); };
    const Match& match = *pairing_.match_of(id);
    const double error = difference_of(pairing_.forced.computed(id), match.theirs).error;
    if (error < kSame / 2) return;
    for (const ValueId input : pairing_.inputs_of(pairing_.region_of(id))) {
      const Match* earlier = pairing_.match_of(input);
      if (earlier == nullptr || earlier->by == Match::By::Name || !is_float(network_[input].dtype)) continue;
      const std::vector<Likeness> others = dump_.near(earlier->theirs, is_open, kAlike);
      for (const Likeness& other : std::span(others).first(std::min(others.size(), kMostWitnesses))) {
        Evaluation trial = Evaluation::over(pairing_.forced);
        trial.replace(input, pairing_.stand_in(input, other));
        if (difference_of(trial.computed(id), match.theirs).error * kMuchNearer >= error) continue;
        const Match::By by = earlier->by;
        pairing_.remove(input);
        return accept(input, by, other);
      }
    }
  }

  // Where the walk ended short of an output, what is left must not pass unseen.
  void match_the_rest() {
    const std::vector<bool> is_covered = pairing_.covered_units();
    for (const auto& [id, theirs] : named_) {
      const bool is_of_a_kind =
          dump_[theirs].value.shape().size() == network_[id].shape.size() || network_[id].is_output;
      const bool is_vouched_for = is_covered[network_[id].unit] && !leads_to_doubt(id);
      if (pairing_.match_of(id) == nullptr && is_of_a_kind && !is_vouched_for)
        pairing_.add(id, Match::By::Name, {theirs, {}, kUnrelated});
    }
    const std::vector<ValueId> matched = pairing_.matched();
    if (std::ranges::none_of(matched, [&](ValueId id) { return network_[id].unit != kNoUnit; })) return;
    for (ValueId id = 0; id < network_.values().size(); ++id) {
      const NamedValue& value = network_[id];
      if (!value.is_output || value.unit == kNoUnit || pairing_.match_of(id) != nullptr || is_covered[value.unit])
        continue;
      std::vector<DumpedId> left = free_values_for(value);
      std::erase_if(left,
                    [&](DumpedId other) { return squeezed(dump_[other].value.shape()) != squeezed(value.shape); });
      if (!left.empty()) accept(id, Match::By::Shape, {left.back(), {}, kUnrelated});
    }
  }

  bool leads_to_doubt(ValueId id) const {
    return std::ranges::any_of(witnesses_of(id), [&](ValueId witness) {
      const Match* match = pairing_.match_of(witness);
      return match != nullptr && match->likeness.distance > kAlike;
    });
  }

  Pairing& pairing_;
  Network& network_;
  Dump& dump_;
  UnitId first_;
  bool is_backward_;
  bool is_quantised_;  // Either side.

  std::vector<char> is_searched_;  // For each unit, since its results last changed.
  std::vector<bool> is_reserved_;  // For each of their values, whether one of ours has its name.
  std::map<ValueId, DumpedId> named_;
  std::set<ValueId> is_narrowed_;
  std::vector<double> distances_;
  double coarsest_ = 0;  // The most that rounding to one of their dtypes makes of a distance.

  int64_t search_work_ = 0;
};

}  // namespace

void match_values(Pairing& pairing, UnitId first, bool are_they_quantised) {
  Walk(pairing, first, are_they_quantised).run();
}

}  // namespace gradc::against
