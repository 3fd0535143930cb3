// Which of our values are which of theirs, and our network as it runs on theirs.
#pragma once

#include <map>
#include <vector>

#include "against/dump.h"
#include "against/evaluation.h"

namespace gradc::against {

struct Match {
  enum class By : uint8_t {
    Name,
    Role,  // An output, and their result, where each side has just one that no name accounts for.
    Content,
    Effect,  // They are not alike, but later values of ours are like theirs if ours go on from it.
    Shape,   // An output, and the last value of its shape that is left.
  };

  By by = By::Name;
  Likeness likeness{};
  Tensor theirs{};  // In our order and shape, but in their dtype. As it was, if it has another size.
};

class Pairing {
 public:
  Pairing(Network& of, Dump& with) : network(of), dump(with), plain(of), forced(Evaluation::changing_over(plain)) {}
  Pairing(const Pairing&) = delete;

  const Match* match_of(NamedId id) const;
  // By the place of our values in the network, inputs first.
  std::vector<NamedId> matched() const;
  // These return the units that must be computed again.
  std::vector<UnitId> add(NamedId id, Match::By by, const Likeness& likeness);
  std::vector<UnitId> remove(NamedId id);
  // Theirs, as a unit could read it in place of ours.
  Tensor stand_in(NamedId id, const Likeness& likeness) const;

  // The units between a value and the matched values that it is computed from, in order.
  std::vector<UnitId> region_of(NamedId id) const;
  std::vector<NamedId> inputs_of(const std::vector<UnitId>& region) const;
  // For each unit, whether a matched value depends on it.
  std::vector<bool> covered_units() const;

  Network& network;
  Dump& dump;
  Evaluation plain;
  Evaluation forced;  // Each matched value is read from the other side.

 private:
  bool stands_in(NamedId id) const;

  std::map<NamedId, Match> matches_;
};

}  // namespace gradc::against
