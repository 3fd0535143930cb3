// Finds the way again after a gross fault, which leaves their value nothing like ours.
#pragma once

#include <set>
#include <vector>

#include "against/witnesses.h"

namespace gradc::against {

class Bridging {
 public:
  Bridging(Pairing& pairing, Claims& claims, Witnesses& witnesses)
      : pairing_(pairing), network_(pairing.network), dump_(pairing.dump), claims_(claims), witnesses_(witnesses) {}

  // Each of these looks for one more match, and says whether it found one.
  bool bridge_before(UnitId end) { return bridge(uncovered_values(end)); }
  bool bridge_to_outputs();
  bool narrow_a_region();  // One that leads to a poor match.

  void accept_by_effect(Sighting sighting);

 private:
  std::vector<NamedId> open_values(const std::vector<UnitId>& units) const;
  std::vector<NamedId> uncovered_values(UnitId end) const;
  // The free values that could be `id`. Those near the last match come first, by their place or by their name.
  std::vector<Likeness> guesses_for(NamedId id) const;
  // After a gross fault, their value is nothing like ours. A usual mistake may give it. Otherwise it is the one from
  // which later values come out right.
  bool bridge(const std::vector<NamedId>& open);
  // What was matched in the shadow of a fault is matched again.
  void forget_doubtful_after(NamedId id);

  Pairing& pairing_;
  Network& network_;
  Dump& dump_;
  Claims& claims_;
  Witnesses& witnesses_;
  std::set<NamedId> is_narrowed_;
};

}  // namespace gradc::against
