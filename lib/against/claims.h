// What the matching of one pass has settled so far: which of their values are taken or promised, and how near the
// matches have been.
#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "against/pairing.h"

namespace gradc::against {

// Distances.
constexpr double kSame = 2e-6;
constexpr double kAlike = 0.05;
constexpr double kRelated = 0.3;
constexpr double kMuchNearer = 4;

class Claims {
 public:
  // For the units from `first_unit` on. Each of their values that has the name of one of ours is reserved for it.
  // So is their result for our output, or an inner value of theirs could stand for it and hide a fault in the last
  // node.
  Claims(Pairing& pairing, UnitId first_unit);

  bool is_free(DumpedId id) const;
  Dump::Filter free_filter() const {
    return [this](DumpedId id) { return is_free(id); };
  }
  std::vector<DumpedId> free_values_for(const NamedValue& value) const;
  // Whether it is worth computing, to see what it is like.
  bool is_telling(NamedId id) const;

  const std::map<NamedId, DumpedId>& reserved() const { return named_; }
  std::optional<DumpedId> reserved_for(NamedId id) const;
  Match::By ground_of_reserving(NamedId id) const { return id == by_role_ ? Match::By::Role : Match::By::Name; }
  void pass_name_on(NamedId from, std::optional<NamedId> to);  // To none, it frees their value.
  // Our only output that has no claim, and their only result that is free, if the sides have as many.
  std::optional<std::pair<NamedId, DumpedId>> last_results() const;

  void accept(NamedId id, Match::By by, const Likeness& likeness);
  void withdraw(NamedId id);
  // Whether a unit's results have been looked for since they last changed.
  bool is_searched(UnitId unit) const { return is_searched_[unit]; }
  void set_searched(UnitId unit) { is_searched_[unit] = true; }

  double rounding_distance(DumpedId id) const;
  // What a distance is between these two sides where nothing is wrong, at the most.
  double close_distance() const;

  const UnitId first;
  const bool is_backward;

 private:
  std::optional<DumpedId> find_by_name(const NamedValue& value) const;
  void reserve_names();

  Pairing& pairing_;
  Network& network_;
  Dump& dump_;
  std::vector<bool> is_searched_;
  std::vector<bool> is_reserved_;  // For each of their values.
  std::map<NamedId, DumpedId> named_;
  std::optional<NamedId> by_role_;
  std::vector<double> distances_;
  double coarsest_ = 0;  // The most that rounding to one of their dtypes makes of a distance.
};

}  // namespace gradc::against
