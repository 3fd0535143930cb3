#include "against/causes.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <map>
#include <numeric>
#include <set>

#include "against/measure.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::against {
namespace {

constexpr double kClearCut = 30;
constexpr double kLeastCut = 2.5;
constexpr int kMostFittingSteps = 8;

bool explains(double remaining, double error, double allowed) {
  return std::isfinite(remaining) && remaining * kLeastCut < error &&
         (remaining <= allowed || (std::isfinite(error) && remaining * kClearCut < error));
}

double with_digits(double value, int digits) {
  return std::strtod(fmt::format("{:.{}g}", value, digits).c_str(), nullptr);
}

class EditSearch {
 public:
  using Group = std::vector<std::pair<UnitId, Suspect>>;

  EditSearch(Pairing& pairing, NamedId value, double allowed)
      : pairing_(pairing),
        value_(value),
        theirs_(pairing.match_of(value)->theirs),
        error_(error_of(pairing.forced.computed(value))),
        allowed_(allowed) {}

  bool is_settled() const {
    return best && best->remaining_error <= allowed_ && best->remaining_error * kClearCut < error_;
  }

  bool attempt(const Group& group) {
    const Suspect& suspect = group[0].second;
    const auto [setting, remaining] = suspect.setting ? fit(group) : std::pair(0.0, error_of(edited(group, 0)));
    // Of two that do about as well, the one with fewer edits says more.
    const bool is_simpler = best && group.size() < best->units.size();
    if (!explains(remaining, error_, allowed_)) return false;
    if (best && remaining > best->remaining_error * (is_simpler ? 1.2 : 0.8)) return true;
    best = {suspect.cause, suspect.description, {}, remaining};
    if (suspect.setting) best->description.replace(best->description.find("{}"), 2, fmt::format("{:g}", setting));
    for (const auto& member : group) best->units.push_back(member.first);
    return true;
  }

  std::optional<Explanation> best;

 private:
  double error_of(const Tensor& ours) const { return difference_of(ours, theirs_).strict_error(); }

  Tensor edited(const Group& group, double setting) {
    Evaluation trial = Evaluation::over(pairing_.forced);
    for (const auto& [blamed, suspect] : group) {
      const UnitId unit = suspect.edited_unit.value_or(blamed);
      UnitEditor editor(pairing_.network.unit(unit));
      suspect.edit(editor, setting);
      trial.edit(unit, std::move(editor.unit));
    }
    return trial.computed(value_);
  }

  // By secants: each step goes to where the line through the last two results passes nearest to theirs.
  std::pair<double, double> fit(const Group& group) {
    auto [last, setting] = *group[0].second.setting;
    std::pair nearest(last, error_);
    if (!std::isfinite(error_)) return nearest;
    for (const double usual : group[0].second.usual_settings) {
      if (const double error = error_of(edited(group, usual)); explains(error, error_, allowed_)) return {usual, error};
    }
    const std::vector<double> target = reals_of(theirs_);
    std::vector<double> before = reals_of(pairing_.forced.computed(value_));
    for (int step = 0; step < kMostFittingSteps; ++step) {
      const Tensor result = edited(group, setting);
      const double error = error_of(result);
      if (!std::isfinite(error) || (step > 1 && error > 0.98 * nearest.second) ||
          (step > 0 && std::abs(error / error_ - 1) < 0.01))
        break;
      if (error < nearest.second) nearest = {setting, error};
      std::vector<double> now = reals_of(result);
      double along = 0;
      double length = 0;
      for (size_t i = 0; i < now.size(); ++i) {
        if (is_left_out(now[i], target[i])) continue;
        along += (target[i] - now[i]) * (now[i] - before[i]);
        length += (now[i] - before[i]) * (now[i] - before[i]);
      }
      if (!(length > 0)) break;
      double next = setting + (setting - last) * along / length;
      // An eps, a base or a scale keeps its sign.
      if (next < 0 && group[0].second.cause != "constant" && group[0].second.cause != "padding")
        next = std::min(setting, last) / 100;
      last = std::exchange(setting, next);
      before = std::move(now);
    }
    if (!explains(nearest.second, error_, allowed_)) return nearest;
    // People choose round numbers.
    std::vector<double> rounds = {0, std::pow(10.0, std::round(std::log10(std::abs(nearest.first))))};
    for (int digits = 1; digits <= 4; ++digits) rounds.push_back(with_digits(nearest.first, digits));
    const double as_good = std::max(1.3 * nearest.second, std::min(allowed_, error_ / 100) / 4);
    for (const double round : rounds) {
      if (const double error = error_of(edited(group, round)); error <= as_good) return {round, error};
    }
    return nearest;
  }

  Pairing& pairing_;
  NamedId value_;
  Tensor theirs_;
  double error_;
  double allowed_;
};

// The relative error that is left once each channel has the best scale, the best shift, or both. The channel of an
// element is its index / stride % channels.
struct AffineFit {
  double remaining = 0;
  double first_scale = 1;
  double first_shift = 0;
};

AffineFit fit_channels(const std::vector<double>& ours, const std::vector<double>& theirs, size_t stride,
                       size_t channels, bool scales, bool shifts) {
  struct Sums {
    double count = 0, x = 0, y = 0, xx = 0, xy = 0, scale = 1, shift = 0;
  };
  std::vector<Sums> sums(channels);
  for (size_t i = 0; i < ours.size(); ++i) {
    if (is_left_out(ours[i], theirs[i])) continue;
    Sums& of = sums[i / stride % channels];
    of = {of.count + 1, of.x + ours[i], of.y + theirs[i], of.xx + ours[i] * ours[i], of.xy + ours[i] * theirs[i]};
  }
  for (Sums& of : sums) {
    const double centring = shifts && of.count > 0 ? of.x / of.count : 0;
    if (const double spread = of.xx - centring * of.x; scales && spread > 1e-12 * of.xx)
      of.scale = (of.xy - centring * of.y) / spread;
    if (shifts && of.count > 0) of.shift = (of.y - of.scale * of.x) / of.count;
  }
  double gaps = 0;
  double squares = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    if (is_left_out(ours[i], theirs[i])) continue;
    const Sums& of = sums[i / stride % channels];
    const double gap = of.scale * ours[i] + of.shift - theirs[i];
    gaps += gap * gap;
    squares += theirs[i] * theirs[i];
  }
  return {squares > 0 ? std::sqrt(gaps / squares) : 0, sums[0].scale, sums[0].shift};
}

// Whether nearly all of the error lies at a few positions along one axis, such as a padded token or one head.
std::optional<Explanation> find_part(const std::vector<double>& ours, const std::vector<double>& theirs,
                                     const Shape& shape, double error, double allowed) {
  constexpr size_t kMostListed = 4;
  const std::vector<int64_t> strides = contiguous_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 4) continue;
    std::vector<double> gaps(shape[axis]);
    for (size_t i = 0; i < ours.size(); ++i) {
      if (!is_left_out(ours[i], theirs[i]))
        gaps[i / strides[axis] % shape[axis]] += (ours[i] - theirs[i]) * (ours[i] - theirs[i]);
    }
    const double whole = std::accumulate(gaps.begin(), gaps.end(), 0.0);
    std::set<ptrdiff_t> places;
    while (places.size() < std::min<size_t>(kMostListed, shape[axis] / 4)) {
      const auto worst = std::ranges::max_element(gaps);
      places.insert(worst - gaps.begin());
      *worst = 0;
      const double remaining = error * std::sqrt(std::accumulate(gaps.begin(), gaps.end(), 0.0) / whole);
      if (!(remaining <= allowed) || remaining * kClearCut > error) continue;
      const std::string listed = format_shape(Shape(places.begin(), places.end()));
      return Explanation{"part", fmt::format("theirs differs only at {} along axis {}", listed, axis), {}, remaining};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Explanation> find_edit(Pairing& pairing, NamedId value, const std::vector<UnitId>& region, double allowed,
                                     const TheirWeights& their_weights, int64_t& work_left) {
  std::vector<EditSearch::Group> groups;
  std::map<std::string, size_t> places;
  for (const UnitId unit : region) {
    for (Suspect& suspect : suspects_of(pairing.network, pairing.network.unit(unit), their_weights)) {
      const size_t place = places.emplace(suspect.description, groups.size()).first->second;
      if (place == groups.size()) groups.emplace_back();
      if (groups[place].empty() || groups[place].back().first != unit)
        groups[place].emplace_back(unit, std::move(suspect));
    }
  }
  EditSearch search(pairing, value, allowed);
  const auto attempt = [&](const EditSearch::Group& group) {
    if (work_left <= 0) return false;
    const int64_t before = pairing.network.work();
    const bool is_explained = search.attempt(group);
    work_left -= pairing.network.work() - before;
    return is_explained;
  };
  // A converter usually makes the same mistake everywhere, which takes few tries to find.
  for (const EditSearch::Group& group : groups) {
    if (search.is_settled()) return search.best;
    if (!attempt(group) || group.size() == 1) continue;
    for (const auto& member : group) attempt({member});
  }
  for (const EditSearch::Group& group : groups) {
    for (size_t i = 0; i < group.size() && group.size() > 1 && !search.is_settled(); ++i) {
      attempt({group[i]});
      // Queries and keys turn alike.
      if (group[i].second.cause == "rope" && group.size() > 2 && i + 1 < group.size())
        attempt({group[i], group[i + 1]});
    }
  }
  return search.best;
}

std::optional<Explanation> find_further_nodes(Pairing& pairing, NamedId output, double allowed) {
  const Tensor ours = pairing.forced.computed(output);
  const auto is_inner = [&](DumpedId id) {
    return !pairing.dump[id].is_gradient() && id != pairing.match_of(output)->likeness.id;
  };
  const std::optional<Likeness> near = pairing.dump.nearest(ours, is_inner, kUnrelated / 10);
  if (!near) return std::nullopt;
  const Dumped& inner = pairing.dump[near->id];
  const double remaining = difference_of(ours, near->ordering.to_ours(inner.value, ours.shape())).strict_error();
  if (remaining > allowed) return std::nullopt;
  return Explanation{"last_node",
                     fmt::format("ours is their {}, and they go on from it", in_quotes(inner.name)),
                     {pairing.network[output].unit},
                     remaining};
}

std::optional<Explanation> find_pattern(const Tensor& ours, const Tensor& theirs, double allowed) {
  constexpr int64_t kFewestInChannel = 4;
  const double error = difference_of(ours, theirs).strict_error();
  if (!std::isfinite(error) || error <= std::numeric_limits<double>::epsilon() || ours.size() < kFewestInChannel)
    return std::nullopt;
  const std::vector<double> a = reals_of(ours);
  const std::vector<double> b = reals_of(theirs);
  if (const AffineFit fit = fit_channels(a, b, 1, 1, true, false); explains(fit.remaining, error, allowed))
    return Explanation{"scale", fmt::format("theirs is ours times {:.6g}", fit.first_scale + 0.0), {}, fit.remaining};
  if (const AffineFit fit = fit_channels(a, b, 1, 1, false, true); explains(fit.remaining, error, allowed))
    return Explanation{"bias", fmt::format("theirs is ours plus {:.6g}", fit.first_shift), {}, fit.remaining};
  if (auto part = find_part(a, b, ours.shape(), error, allowed)) return part;
  const std::vector<int64_t> strides = contiguous_strides(ours.shape());
  for (const bool scales : {false, true}) {
    for (size_t axis = strides.size(); axis-- > 0;) {
      const int64_t channels = ours.shape()[axis];
      if (channels == 1 || ours.size() / channels < kFewestInChannel) continue;
      const AffineFit fit = fit_channels(a, b, strides[axis], channels, scales, true);
      if (fit.remaining * kLeastCut >= error || fit.remaining > allowed) continue;
      if (!scales)
        return Explanation{
            "bias", fmt::format("theirs is shifted along axis {}, as by another bias", axis), {}, fit.remaining};
      const bool is_image = axis == 1 && strides.size() > 2;
      return Explanation{"channel_scale",
                         fmt::format("theirs is scaled and shifted along axis {}{}", axis,
                                     is_image ? ", as by a batch norm with another eps or other statistics" : ""),
                         {},
                         fit.remaining};
    }
  }
  return std::nullopt;
}

}  // namespace gradc::against
