// What later values say of a match. Two values may be alike by chance, or unlike after a fault, but what is computed
// from the right one comes out like theirs.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "against/claims.h"
#include "against/measure.h"

namespace gradc::against {

constexpr size_t kMostWitnesses = 4;

// A value of ours, and the one of theirs that it was found to be like.
struct Sighting {
  NamedId id{};
  Likeness likeness{.distance = kUnrelated};
};

class Witnesses {
 public:
  Witnesses(Pairing& pairing, const Claims& claims)
      : pairing_(pairing), network_(pairing.network), dump_(pairing.dump), claims_(claims) {}

  // The first few values after `id` that could be among theirs. One that could be any of them must have mixed in
  // something else, since a function of one of their values alone may well be another of them.
  std::vector<NamedId> witnesses_of(NamedId id) const;
  // The witness that is nearest to a value of theirs, but for `taken`.
  Sighting sight(Evaluation& evaluation, const std::vector<NamedId>& witnesses, std::optional<DumpedId> taken = {});
  // The nearest witness's distance, if ours go on from their value in place of `id`.
  double nearest_with(NamedId id, const Likeness& likeness, const std::vector<NamedId>& witnesses);
  // That, and the distance if ours go on from `id` itself.
  std::pair<double, double> witnessed(NamedId id, const Likeness& likeness);
  // A witness that comes out right once a usual mistake is made in `id`'s node.
  std::optional<Sighting> sight_after_edit(NamedId id, const std::vector<NamedId>& witnesses);

  // A later value that is within `limit` of theirs, as a sum is when ours is only its larger term. Only one that is
  // near ours can be, which the model's own run tells at no cost.
  std::optional<NamedId> rival_of(NamedId id, const Likeness& likeness, double limit);
  // A value that passes unchanged through the next node, as a ReLU's result does through a ReLU, is that node's.
  NamedId last_holder(NamedId id, const Likeness& likeness);

  // What guesses have cost, in Network::work.
  int64_t work() const { return work_; }
  void charge(int64_t work) { work_ += work; }

 private:
  Pairing& pairing_;
  Network& network_;
  Dump& dump_;
  const Claims& claims_;
  int64_t work_ = 0;
};

}  // namespace gradc::against
