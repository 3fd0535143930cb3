#include "against/dump.h"

#include <algorithm>
#include <cctype>
#include <iterator>

#include "against/measure.h"

namespace gradc::against {

std::string plain_name(std::string_view name) {
  if (name.ends_with(":0")) name.remove_suffix(2);
  std::string plain;
  for (const char letter : name) {
    const auto byte = static_cast<unsigned char>(letter);
    if (std::isalnum(byte) != 0 || byte >= 0x80) {
      plain += static_cast<char>(std::tolower(byte));
    } else if (!plain.empty() && plain.back() != '.') {
      plain += '.';
    }
  }
  if (plain.ends_with('.')) plain.pop_back();
  return plain;
}

Dump::Dump(const NamedTensors& values) {
  for (const auto& [name, value] : values) add(name, value, name == "output" || name.starts_with("output:"));
}

void Dump::add(std::string name, const Tensor& value, bool is_result) {
  const DumpedId id(values_.size());
  Dumped& dumped = values_.emplace_back(Dumped{std::move(name), value.decoded()});
  dumped.is_result = is_result;
  dumped.samples = samples_of(dumped.value);
  dumped.is_uniform =
      value.size() != 1 && std::ranges::adjacent_find(dumped.samples, std::not_equal_to()) == dumped.samples.end();
  by_name_.emplace(dumped.name, id);
  by_plain_name_.emplace(plain_name(dumped.name), id);
  by_size_[value.size()].push_back(id);
  by_shape_[value.size()][squeezed(value.shape())].push_back(id);
}

std::optional<DumpedId> Dump::find(const std::string& name) const {
  if (const auto exact = by_name_.find(name); exact != by_name_.end()) return exact->second;
  const auto [first, end] = by_plain_name_.equal_range(plain_name(name));
  if (first == end || first->first.empty() || std::next(first) != end) return std::nullopt;
  return first->second;
}

std::span<const DumpedId> Dump::of_size(int64_t size) const {
  const auto found = by_size_.find(size);
  return found != by_size_.end() ? std::span(found->second) : std::span<const DumpedId>();
}

bool Dump::has_levels() const {
  return std::ranges::any_of(values_, [](const Dumped& dumped) {
    const bool is_of_bytes = dumped.value.dtype() == DType::I8 || dumped.value.dtype() == DType::U8;
    return is_of_bytes && !dumped.is_used &&
           std::ranges::any_of(dumped.samples, [](double x) { return x != 0 && x != 1; });
  });
}

std::vector<Likeness> Dump::compare(const Tensor& ours, const std::vector<DumpedId>& of_one_shape, double& limit,
                                    bool narrows) {
  const Shape& their_shape = values_[of_one_shape[0]].value.shape();
  std::vector<Sampling>& samplings = samplings_[{squeezed(ours.shape()), squeezed(their_shape)}];
  if (samplings.empty()) {
    for (Ordering& ordering : orderings_between(ours.shape(), their_shape)) {
      std::vector<int64_t> positions = sample_positions(ours.size());
      for (int64_t& position : positions) position = ordering.our_position(position);
      if (std::ranges::find(samplings, positions, &Sampling::our_positions) == samplings.end())
        samplings.push_back({std::move(ordering), std::move(positions)});
    }
  }
  std::vector<Likeness> found;
  for (const DumpedId id : of_one_shape) found.push_back({id, {}, kUnrelated});
  for (const Sampling& sampling : samplings) {
    if (limit == 0) break;
    const std::vector<double> samples = samples_at(ours, sampling.our_positions);
    // Among many orderings one is nearer by chance, so each must be clearly nearer than the plainest.
    const double margin = sampling.ordering.kind == Ordering::Kind::InOrder ? 1 : 0.7;
    for (Likeness& best : found) {
      const double to_beat = std::min(limit, best.distance * margin);
      const double distance = distance_between(samples, values_[best.id].samples, to_beat);
      if (distance >= to_beat) continue;
      best = {best.id, sampling.ordering, distance};
      if (narrows) limit = distance;
    }
  }
  return found;
}

Likeness Dump::likeness(const Tensor& ours, DumpedId id) {
  double limit = kUnrelated;
  return compare(ours, {id}, limit, true)[0];
}

double Dump::distance(const Tensor& ours, const Likeness& as) const {
  if (ours.size() != values_[as.id].value.size()) return kUnrelated;
  std::vector<int64_t> positions = sample_positions(ours.size());
  for (int64_t& position : positions) position = as.ordering.our_position(position);
  return distance_between(samples_at(ours, positions), values_[as.id].samples);
}

std::vector<Likeness> Dump::near(const Tensor& ours, const Filter& admits, double limit) {
  return search(ours, admits, limit, false);
}

std::optional<Likeness> Dump::nearest(const Tensor& ours, const Filter& admits, double limit) {
  const std::vector<Likeness> found = search(ours, admits, limit, true);
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

std::vector<Likeness> Dump::search(const Tensor& ours, const Filter& admits, double limit, bool narrows) {
  std::vector<Likeness> found;
  const auto groups = by_shape_.find(ours.size());
  if (groups == by_shape_.end()) return found;
  for (const auto& group : groups->second) {
    std::vector<DumpedId> ids;
    std::ranges::copy_if(group.second, std::back_inserter(ids), [&](DumpedId id) {
      return !values_[id].is_uniform && is_float(values_[id].value.dtype()) == is_float(ours.dtype()) && admits(id);
    });
    if (ids.empty()) continue;
    std::ranges::copy_if(compare(ours, ids, limit, narrows), std::back_inserter(found),
                         [](const Likeness& likeness) { return likeness.distance < kUnrelated; });
  }
  std::ranges::sort(found, {}, [](const Likeness& of) { return std::tuple(of.distance, of.ordering.kind, of.id); });
  return found;
}

}  // namespace gradc::against
