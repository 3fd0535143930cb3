// Why a matched value is wrong: the edit of our network that gives theirs, or else the pattern in the error.
#pragma once

#include <optional>
#include <string>

#include "against/pairing.h"
#include "against/suspects.h"

namespace gradc::against {

struct Explanation {
  std::string cause;
  std::string description;
  std::vector<UnitId> units{};  // Those that were edited. None for a pattern.
  double remaining_error = 0;
};

// Tries the suspects in `region`, which leads to `value`. One is believed if it leaves an error of `allowed`, or a very
// small share of what there was. `work_left` is in Network::work.
std::optional<Explanation> find_edit(Pairing& pairing, NamedId value, const std::vector<UnitId>& region, double allowed,
                                     const TheirWeights& their_weights, int64_t& work_left);

// Whether an output of ours is an inner value of theirs, as when an export leaves out the last softmax.
std::optional<Explanation> find_further_nodes(Pairing& pairing, NamedId output, double allowed);

// Whether theirs is ours scaled or shifted, as a whole or by channel, or differs only in a small part.
std::optional<Explanation> find_pattern(const Tensor& ours, const Tensor& theirs, double allowed);

}  // namespace gradc::against
