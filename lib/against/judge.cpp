#include "against/judge.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <span>

#include "against/causes.h"
#include "against/measure.h"
#include "against/rounding.h"
#include "support/text.h"

namespace gradc::against {
namespace {

using Verdict = ComparedValue::Verdict;

constexpr double kLargestF16 = 65504;
constexpr double kNoiseError = 0.1;  // An error this large that rounding explains leaves no digit to judge.
constexpr double kFaintestFault = 6e-7;
constexpr size_t kMostDoubted = 3;

struct Judged {
  NamedId id{};
  ComparedValue value{};
  std::vector<UnitId> region{};
  Difference own{};
  double error = 0;  // Against the larger side, which is what the allowance is for.
  Arithmetic arithmetic{};
  Product product = Product::None;
  std::optional<Precision> excuse{};  // What its products round to, if that is coarser than their results show.
  size_t strays = 0;                  // If only some elements show the fault, how many.
};

class Judge {
 public:
  Judge(Pairing& pairing, const Circumstances& circumstances, Findings& findings)
      : pairing_(pairing), network_(pairing.network), given_(circumstances), findings_(findings), probe_(pairing) {}

  void run() {
    for (const NamedId id : pairing_.matched()) {
      if (!network_[id].unit.is_none()) judged_.push_back(measure(id));
    }
    for (Judged& each : judged_) judge(each);
    for (const Product product : {Product::Matrix, Product::Convolution}) excuse_products(product);
    doubt_excuses();
    note_excuses();
    doubt_outliers();
    if (!given_.do_results_agree) doubt_elements();
    for (Judged& each : judged_) {
      if (each.value.verdict == Verdict::Wrong && std::isfinite(each.error) && is_quantised(each))
        each.value.verdict = Verdict::Quantisation;
    }
    findings_.fault = find_culprit();
    for (const Judged& each : judged_) findings_.values.push_back(each.value);
  }

 private:
  bool any_unit(const Judged& of, bool Unit::*property) const {
    return std::ranges::any_of(of.region, [&](UnitId unit) { return network_.unit(unit).*property; });
  }

  bool is_quantised(const Judged& of) const {
    // Levels that both sides have should be equal. A model that quantises its activations may do so anywhere.
    if (!is_float(network_[of.id].dtype) && any_unit(of, &Unit::is_quantised) && !network_[of.id].is_output)
      return false;
    return any_unit(of, &Unit::is_quantised) || given_.are_they_quantised;
  }

  Judged measure(NamedId id) {
    const Match& match = *pairing_.match_of(id);
    const NamedValue& value = network_[id];
    const Tensor ours = pairing_.forced.computed(id);
    Judged result{.id = id, .region = pairing_.region_of(id), .own = difference_of(ours, match.theirs)};
    result.error = result.own.error > kNoiseError ? std::min(result.own.error, difference_of(match.theirs, ours).error)
                                                  : result.own.error;
    result.value = {
        .node = value.name,
        .op = network_.unit(value.unit).op,
        .against = pairing_.dump[match.likeness.id].name,
        .matched_by = std::array{"name", "role", "content", "effect", "shape"}[static_cast<size_t>(match.by)],
        .layout = std::string(name_of(match.likeness.ordering.kind)),
        .own_error = result.own.error,
        .total_error = difference_of(pairing_.plain.computed(id), match.theirs).strict_error(),
        .nodes = std::max<size_t>(computing_units(result.region).size(), 1)};
    // An embedding of bf16 weights looks like bf16 on both sides, and was not rounded.
    const Precision shown = precision_of_content(match.theirs);
    const Precision theirs =
        shown > precision_of_content(ours) && !given_.are_they_quantised ? shown : precision_of(match.theirs.dtype());
    their_precisions_[id] = theirs;
    coarsest_ = std::max(coarsest_, theirs);
    return result;
  }

  std::vector<UnitId> computing_units(std::vector<UnitId> units) const {
    std::erase_if(units, [&](UnitId id) {
      const Unit& unit = network_.unit(id);
      return unit.only_moves || (!network_[unit.outputs[0]].varies && !is_float(network_[unit.outputs[0]].dtype));
    });
    return units;
  }

  void settle_arithmetic(Judged& of) const {
    Precision values = their_precisions_.at(of.id);
    for (const NamedId input : pairing_.inputs_of(of.region)) {
      if (const auto found = their_precisions_.find(input); found != their_precisions_.end())
        values = std::max(values, found->second);
    }
    for (const UnitId id : of.region) {
      const Unit& unit = network_.unit(id);
      for (const NamedId output : unit.outputs) values = std::max(values, precision_of(network_[output].dtype));
      for (const NamedId input : unit.inputs) values = std::max(values, precision_of(network_[input].dtype));
      of.product = std::max(of.product, unit.product);
      const bool may_be_half = unit.has_half_weights || (given_.have_they_half_weights && !unit.weights.empty());
      if (may_be_half && unit.product == Product::None && network_.reads_params(unit))
        values = std::max(values, Precision::F16);
    }
    // Under mixed precision, what lies between two f32 values may be narrow. So may what a table was made from.
    if (of.value.nodes > 1 || of.product != Product::None || !network_[of.id].varies)
      values = std::max(values, coarsest_);
    const bool are_ours_half = given_.our_products == MatmulPrecision::F16;
    of.arithmetic = {values, are_ours_half ? std::max(values, Precision::F16) : values};
  }

  void judge(Judged& of) {
    settle_arithmetic(of);
    const std::vector<NamedId> inputs = pairing_.inputs_of(of.region);
    if (std::ranges::any_of(inputs, [&](NamedId input) { return out_of_range_.contains(input); })) {
      // It inherits an overflow, and so cannot be judged.
      if (of.own.differs_in_range() || has_non_finite(pairing_.match_of(of.id)->theirs)) out_of_range_.insert(of.id);
      if (of.own.error > kNoiseError || of.own.compared == 0) of.value.verdict = Verdict::Noise;
      return;
    }
    if (is_within_a_level(of)) return;
    if (!of.own.differs_in_range() && std::isfinite(of.error)) {
      of.value.allowed = probe_.allowance(of.id, of.arithmetic, of.error);
      if (of.error <= of.value.allowed) {
        of.value.verdict = of.error > kNoiseError ? Verdict::Noise : Verdict::Rounding;
        return;
      }
    }
    of.value.verdict = Verdict::Wrong;
    if (!of.own.differs_in_range()) return;
    out_of_range_.insert(of.id);
    of.value.own_error = of.error = std::numeric_limits<double>::infinity();
    if (has_only_unlike_non_finite(of)) return;
    if (of.arithmetic.values == Precision::F16 || (first_non_finite(of) && has_infinity(*first_non_finite(of))))
      of.value.verdict = Verdict::Overflow;
  }

  static bool has_only_unlike_non_finite(const Judged& of) {
    return of.own.unlike_non_finite > 0 && of.own.only_ours_finite + of.own.only_theirs_finite == 0;
  }

  // A value near the middle of two levels may go either way.
  bool is_within_a_level(const Judged& of) {
    if (size_of(network_[of.id].dtype) != 1 || !any_unit(of, &Unit::is_quantised)) return false;
    return std::ranges::equal(reals_of(pairing_.forced.computed(of.id)), reals_of(pairing_.match_of(of.id)->theirs),
                              [](double ours, double theirs) { return std::abs(ours - theirs) <= 1; });
  }

  bool has_infinity(UnitId unit) {
    return std::ranges::any_of(reals_of(pairing_.forced.computed(network_.unit(unit).outputs[0])),
                               [](double x) { return std::isinf(x); });
  }

  // A GPU may multiply f32 as TF32, and a TPU as bf16. Such an error is excused if most products show it, or if
  // rounding our operands in that way brings ours nearer. A single product that is a little off is not.
  void excuse_products(Product product) {
    std::vector<Judged*> beyond;
    size_t count = 0;
    for (Judged& each : judged_) {
      if (each.product != product) continue;
      ++count;
      if (each.value.verdict == Verdict::Wrong && std::isfinite(each.error) && !is_quantised(each))
        beyond.push_back(&each);
    }
    for (const Precision precision : {Precision::F32, Precision::F16, Precision::BF16}) {
      std::vector<std::pair<Judged*, double>> within;
      for (Judged* each : beyond) {
        if (precision <= each->arithmetic.products || each->error > kNoiseError) continue;
        const double allowed = probe_.allowance(each->id, {each->arithmetic.values, precision}, each->error);
        if (each->error <= allowed) within.emplace_back(each, allowed);
      }
      // Those that only the next precision would excuse show that it is the one in use.
      if (precision != Precision::BF16 && 2 * within.size() <= beyond.size() && 2 * beyond.size() > count &&
          beyond.size() > 2)
        continue;
      const bool is_general = within.size() >= (precision == Precision::BF16 ? 3 : 2) && 2 * within.size() > count;

      for (const auto& [each, allowed] : within) {
        if (!is_general && !is_nearer_with_rounded_operands(pairing_, each->id, each->region, precision)) continue;
        each->value.verdict = Verdict::Rounding;
        each->value.allowed = allowed;
        each->excuse = precision;
        std::erase(beyond, each);
      }
    }
  }

  // A small fault in every layer, such as the other GELU, looks like coarser products until it is tried.
  void doubt_excuses() {
    size_t doubted = 0;
    for (Judged& each : judged_) {
      if (!each.excuse) continue;
      // Rounding is mostly noise, which no scale or shift removes.
      const Tensor& theirs = pairing_.match_of(each.id)->theirs;
      if (find_pattern(pairing_.forced.computed(each.id), theirs, each.error / 10)) {
        withdraw_excuse(each);
        continue;
      }
      if (each.value.nodes == 1 || ++doubted > kMostDoubted) continue;
      const double strict = probe_.allowance(each.id, each.arithmetic, each.error);
      int64_t work_left = kMostSearchWork / 20;
      if (!find_edit(pairing_, each.id, each.region, strict, given_.their_weights, work_left)) continue;
      for (Judged& other : judged_) withdraw_excuse(other);
    }
  }

  void withdraw_excuse(Judged& of) {
    if (!std::exchange(of.excuse, std::nullopt)) return;
    of.value.verdict = Verdict::Wrong;
    of.value.allowed = probe_.allowance(of.id, of.arithmetic, of.error);
  }

  void note_excuses() {
    std::set<std::pair<Product, Precision>> noted;
    for (const Judged& each : judged_) {
      if (!each.excuse || !noted.emplace(each.product, *each.excuse).second) continue;
      findings_.notes.push_back(fmt::format("{} round as if their operands were {}",
                                            each.product == Product::Matrix ? "matrix products" : "convolutions",
                                            each.excuse == Precision::F16 ? "TF32 or f16" : name_of(*each.excuse)));
    }
  }

  // Another eps can be fainter than what f32 is allowed. But it stands out from the other errors, and can be fitted.
  void doubt_outliers() {
    std::vector<Judged*> passed;
    for (Judged& each : judged_) {
      if (each.value.verdict == Verdict::Rounding && each.arithmetic.products == Precision::F32 && !each.excuse)
        passed.push_back(&each);
    }
    std::ranges::stable_sort(passed, std::greater(), &Judged::error);
    for (Judged* each : std::span(passed).first(std::min(passed.size(), kMostDoubted))) {
      // One row's rounding of its variance is just like another eps.
      const NamedValue& value = network_[each->id];
      if (each->error < kFaintestFault || value.shape.empty() || value.size() < 4 * value.shape.back()) continue;
      // A convolution's long sums leave more rounding beside the fault.
      const double allowed = each->error / (each->product == Product::Convolution ? 3 : 4);
      int64_t work_left = kMostSearchWork / 50;
      const bool stands_out = each->error > 4 * passed[passed.size() / 2]->error;
      auto found = stands_out ? find_edit(pairing_, each->id, each->region, allowed, given_.their_weights, work_left)
                              : std::nullopt;
      if (!found && each->product == Product::Convolution)
        found = find_pattern(pairing_.forced.computed(each->id), pairing_.match_of(each->id)->theirs, allowed);
      if (!found || (found->cause != "eps" && (found->cause != "channel_scale" || each->error < 2 * kFaintestFault)))
        continue;
      if (found->remaining_error > allowed) continue;
      each->value.verdict = Verdict::Wrong;
      each->value.allowed = allowed;
    }
  }

  // A root mean square hides a fault in a few elements, or in small ones beside a mask. So before results that differ
  // are put down to rounding, the elements are judged too. A gradient's may jump at a kink, and a level's at a tie.
  void doubt_elements() {
    if (std::ranges::any_of(judged_, is_faulty)) return;
    Precision products = coarsest_;
    for (const Judged& each : judged_) products = std::max(products, each.excuse.value_or(products));
    for (Judged& each : judged_) {
      const NamedValue& value = network_[each.id];
      if (!is_float(value.dtype) || !value.gradient_of.empty() || is_quantised(each)) continue;
      const Precision values = std::max(each.arithmetic.values, coarsest_);
      const std::optional<Strays> strays = probe_.unexplained_strays(
          each.id,
          {values, each.product == Product::None ? values : std::max({values, each.arithmetic.products, products})});
      if (!strays) continue;
      each.strays = strays->count;
      each.value.own_error = strays->error;
      each.value.allowed = strays->allowed;
      each.value.verdict = Verdict::Wrong;
      return;
    }
  }

  static bool is_faulty(const Judged& of) {
    return of.value.verdict == Verdict::Wrong || of.value.verdict == Verdict::Overflow;
  }

  std::optional<Culprit> find_culprit() {
    if (const auto first = std::ranges::find_if(judged_, is_faulty); first != judged_.end()) return blame(*first);
    const Judged* costliest = nullptr;
    for (const Judged& each : judged_) {
      if (each.value.verdict == Verdict::Quantisation &&
          (costliest == nullptr || each.value.own_error > costliest->value.own_error))
        costliest = &each;
    }
    return costliest != nullptr ? std::optional(blame(*costliest)) : std::nullopt;
  }

  // The first unit to make +inf or NaN. A -inf may be a mask.
  std::optional<UnitId> first_non_finite(const Judged& of) {
    for (const UnitId unit : of.region) {
      const NamedId id = network_.unit(unit).outputs[0];
      const std::vector<double> elements = reals_of(pairing_.forced.computed(id));
      if (std::ranges::any_of(elements, [](double x) { return std::isnan(x) || (std::isinf(x) && x > 0); }))
        return unit;
    }
    return std::nullopt;
  }

  std::optional<std::pair<UnitId, double>> first_beyond_f16(const Judged& of) {
    for (const UnitId unit : of.region) {
      const NamedId id = network_.unit(unit).outputs[0];
      if (!network_[id].varies || !is_float(network_[id].dtype)) continue;
      // The lowest numbers are masks.
      const double largest = largest_finite_magnitude(pairing_.forced.computed(id));
      if (largest > kLargestF16 && largest < 1e30) return std::pair(unit, largest);
    }
    return std::nullopt;
  }

  // The units that no sound value vouches for.
  std::vector<UnitId> suspects_in(const Judged& of) const {
    std::set<UnitId> cleared;
    for (const Judged& other : judged_) {
      if (other.value.verdict == Verdict::Rounding) cleared.insert(other.region.begin(), other.region.end());
    }
    std::vector<UnitId> suspects = computing_units(of.region);
    const UnitId last = suspects.empty() ? network_[of.id].unit : suspects.back();
    std::erase_if(suspects, [&](UnitId unit) { return cleared.contains(unit); });
    return suspects.empty() ? std::vector{last} : suspects;
  }

  bool is_bias_after_product(UnitId first, UnitId second) const {
    const Unit& sum = network_.unit(second);
    return network_.unit(first).product != Product::None && sum.op == "add" && sum.inputs.size() == 1;
  }

  Culprit blame(const Judged& of) {
    std::vector<UnitId> suspects = suspects_in(of);
    UnitId guilty = suspects.back();
    Culprit fault{.seen_at = of.value};
    const Tensor& theirs = pairing_.match_of(of.id)->theirs;
    const std::optional<UnitId> spoilt = first_non_finite(of);
    const auto too_large = of.arithmetic.values == Precision::F16 ? first_beyond_f16(of) : std::nullopt;
    if (has_only_unlike_non_finite(of)) {
      fault.kind = Culprit::Kind::NotFinite;
      fault.detail = "has NaN against an infinity, or infinities of opposite signs";
    } else if (of.own.differs_in_range() || (spoilt && !has_non_finite(theirs))) {
      const bool is_ours = of.own.only_ours_finite == 0;
      const bool overflows = of.value.verdict == Verdict::Overflow || (spoilt && has_infinity(*spoilt));
      if (is_ours ? spoilt.has_value() : too_large.has_value())
        suspects = {guilty = is_ours ? *spoilt : too_large->first};
      fault.kind = overflows ? Culprit::Kind::Overflow : Culprit::Kind::NotFinite;
      const std::string_view dtype =
          is_ours ? name_of(network_[network_.unit(guilty).outputs[0]].dtype) : name_of(of.arithmetic.values);
      fault.detail = fmt::format("{} {}", overflows ? fmt::format("overflows {}", dtype) : "is not finite",
                                 is_ours ? "here, and not on their side" : "on their side, and not here");
      if (overflows) {
        const double largest = too_large ? too_large->second
                                         : largest_finite_magnitude(is_ours ? theirs : pairing_.forced.computed(of.id));
        fault.cause = "range";
        fault.explanation = largest > kLargestF16 ? fmt::format("it reaches {:.3g}", largest)
                                                  : fmt::format("a value on the way is too large for {}", dtype);
      }
    } else if (const std::optional<Explanation> found = explain(of, suspects)) {
      if (!found->units.empty()) guilty = (suspects = found->units).front();
      fault.cause = found->cause;
      fault.explanation = found->description.substr(0, found->description.find_last_not_of(' ') + 1);
    } else if (too_large) {
      suspects = {guilty = too_large->first};
      fault = {.kind = Culprit::Kind::Overflow,
               .detail = "overflows f16 on their side, and not here",
               .seen_at = of.value,
               .cause = "range",
               .explanation = fmt::format("it reaches {:.3g}", too_large->second)};
    } else if (of.value.verdict == Verdict::Quantisation) {
      const auto is_product = [&](UnitId unit) { return network_.unit(unit).product != Product::None; };
      if (std::ranges::count_if(suspects, is_product) == 1) guilty = *std::ranges::find_if(suspects, is_product);
      fault.kind = Culprit::Kind::Quantisation;
      fault.detail = "loses the most to quantisation, which moves the results beyond the tolerance";
    } else if (suspects.size() == 2 && is_bias_after_product(suspects[0], suspects[1])) {
      // Another bias would have shown as a pattern.
      suspects = {guilty = suspects[0]};
    }
    if (theirs.size() != network_[of.id].size()) {
      fault.kind = Culprit::Kind::Shape;
      fault.detail = fmt::format("leads to the shape {}, where theirs is {}", format_shape(network_[of.id].shape),
                                 format_shape(theirs.shape()));
    }
    if (fault.detail.empty()) {
      fault.detail =
          suspects.size() == 1 ? "differs from theirs, on their own inputs"
          : fault.cause.empty() || guilty == suspects.back()
              ? fmt::format("is the last of {} nodes, of which one differs from theirs on their own inputs",
                            suspects.size())
              : fmt::format("and {} more like it differ from theirs, on their own inputs", suspects.size() - 1);
    }
    if (of.strays > 0)
      findings_.notes.push_back(
          fmt::format("the own error of {} is that of the {} of its {} elements that are out of tolerance",
                      in_quotes(of.value.node), of.strays, theirs.size()));
    fault.node = network_.unit(guilty).name;
    fault.op = network_.unit(guilty).op;
    fault.is_backward = network_.unit(guilty).is_backward;
    for (const UnitId unit : suspects) fault.suspects.push_back(network_.unit(unit).name);
    for (const NamedId input : pairing_.inputs_of(of.region)) fault.after.push_back(network_[input].name);
    return fault;
  }

  std::optional<Explanation> explain(const Judged& of, const std::vector<UnitId>& suspects) {
    // Quantisation leaves an error that no edit removes, and so does the rounding of all but the strays.
    const double allowed = of.value.verdict == Verdict::Quantisation || of.strays > 0 ? of.error / 4
                           : std::isfinite(of.error) ? std::max(of.value.allowed, usual_excuse(of))
                                                     : probe_.allowance(of.id, of.arithmetic, 1);
    int64_t work_left = kMostSearchWork;
    auto found = find_edit(pairing_, of.id, suspects, allowed, given_.their_weights, work_left);
    if (!found && of.value.verdict != Verdict::Quantisation)
      found = find_pattern(pairing_.forced.computed(of.id), pairing_.match_of(of.id)->theirs, allowed);
    // A node that a sound value depends on may still be the one, if its error is too faint there.
    if (!found && suspects != of.region)
      found = find_edit(pairing_, of.id, of.region, allowed, given_.their_weights, work_left);
    if (!found && network_[of.id].is_output) found = find_further_nodes(pairing_, of.id, allowed);
    if (!found && work_left <= 0)
      findings_.notes.emplace_back("too many nodes lie between the matched values to try every usual cause");
    return found;
  }

  double usual_excuse(const Judged& of) const {
    double allowed = 0;
    for (const Judged& other : judged_) {
      if (other.excuse && of.product != Product::None) allowed = std::max(allowed, 2 * other.error);
    }
    return allowed;
  }

  Pairing& pairing_;
  Network& network_;
  const Circumstances& given_;
  Findings& findings_;
  RoundingProbe probe_;
  std::vector<Judged> judged_;
  std::map<NamedId, Precision> their_precisions_;
  Precision coarsest_ = Precision::F64;
  std::set<NamedId> out_of_range_;
};

}  // namespace

void judge_matches(Pairing& pairing, const Circumstances& circumstances, Findings& findings) {
  Judge(pairing, circumstances, findings).run();
}

}  // namespace gradc::against
