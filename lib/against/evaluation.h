// A network's values under some changes, computed when they are asked for. An evaluation lies over another, and
// computes again only what its own changes reach.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "against/network.h"

namespace gradc::against {

class Evaluation {
 public:
  // What a unit reads in place of a value, or nothing to leave it.
  using Disturbance = std::function<std::optional<Tensor>(const Unit&, NamedId, const Tensor&)>;

  explicit Evaluation(Network& network) : network_(network) {}  // The model's own run.
  // `beneath` must not change while this is in use.
  static Evaluation over(Evaluation& beneath, Disturbance disturbance = {});
  // The same, but it may also be changed after values have been computed.
  static Evaluation changing_over(Evaluation& beneath);

  // From now on, units read `value` in place of what was computed. Null takes that back. Returns the units whose
  // results were forgotten.
  std::vector<UnitId> replace(NamedId id, std::optional<Tensor> value);
  void edit(UnitId id, Unit edited);  // Before anything is computed.

  Tensor computed(NamedId id);  // By its unit, even if it is replaced.
  Tensor read(NamedId id);      // As units see it.

 private:
  struct Results {
    std::vector<Tensor> values;
    bool are_changed = false;
  };

  const Tensor* replacement(NamedId id) const;
  bool is_untouched(UnitId id) const { return beneath_ != nullptr && !disturbance_ && id.number() < first_changed_; }
  bool is_changed(NamedId id) const;
  void compute_up_to(UnitId id);
  Results compute(UnitId id);

  Network& network_;
  Evaluation* beneath_ = nullptr;
  Disturbance disturbance_;
  int32_t first_changed_ = INT32_MAX;  // The number of a unit.
  std::unordered_map<NamedId, Tensor> replaced_;
  std::unordered_map<UnitId, Unit> edited_;
  std::unordered_map<UnitId, Results> results_;
};

}  // namespace gradc::against
