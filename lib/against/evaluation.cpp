#include "against/evaluation.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace gradc::against {

Evaluation Evaluation::over(Evaluation& beneath, Disturbance disturbance) {
  Evaluation evaluation(beneath.network_);
  evaluation.beneath_ = &beneath;
  evaluation.disturbance_ = std::move(disturbance);
  return evaluation;
}

Evaluation Evaluation::changing_over(Evaluation& beneath) {
  Evaluation evaluation = over(beneath);
  evaluation.first_changed_ = 0;
  return evaluation;
}

std::vector<UnitId> Evaluation::replace(NamedId id, std::optional<Tensor> value) {
  if (value) {
    replaced_[id] = std::move(*value);
  } else {
    replaced_.erase(id);
  }
  first_changed_ = std::min(first_changed_, network_[id].unit.number() + 1);
  std::vector<UnitId> forgotten;
  for (std::vector<NamedId> stale = {id}; !stale.empty();) {
    const NamedId next = stale.back();
    stale.pop_back();
    for (const UnitId reader : network_[next].readers) {
      if (results_.erase(reader) == 0) continue;
      forgotten.push_back(reader);
      std::ranges::copy_if(network_.unit(reader).outputs, std::back_inserter(stale),
                           [&](NamedId output) { return replacement(output) == nullptr; });
    }
  }
  return forgotten;
}

void Evaluation::edit(UnitId id, Unit edited) {
  edited_.emplace(id, std::move(edited));
  first_changed_ = std::min(first_changed_, id.number());
}

const Tensor* Evaluation::replacement(NamedId id) const {
  if (const auto found = replaced_.find(id); found != replaced_.end()) return &found->second;
  return beneath_ != nullptr ? beneath_->replacement(id) : nullptr;
}

bool Evaluation::is_changed(NamedId id) const {
  if (replacement(id) != nullptr) return replaced_.contains(id);
  const auto found = results_.find(network_[id].unit);
  return found != results_.end() && found->second.are_changed;
}

Tensor Evaluation::read(NamedId id) {
  const Tensor* value = replacement(id);
  return value != nullptr ? *value : computed(id);
}

Tensor Evaluation::computed(NamedId id) {
  const NamedValue& value = network_[id];
  if (value.unit.is_none() || (beneath_ == nullptr && value.plain)) return *value.plain;
  compute_up_to(value.unit);
  if (is_untouched(value.unit) || !results_.at(value.unit).are_changed) return beneath_->computed(id);
  const std::vector<NamedId>& outputs = network_.unit(value.unit).outputs;
  return results_.at(value.unit).values[std::ranges::find(outputs, id) - outputs.begin()];
}

// With a stack of its own, since a network may be of any depth.
void Evaluation::compute_up_to(UnitId id) {
  const auto is_known = [&](UnitId unit) { return unit.is_none() || is_untouched(unit) || results_.contains(unit); };
  for (std::vector<UnitId> waiting = {id}; !waiting.empty();) {
    const UnitId next = waiting.back();
    if (is_known(next)) {
      waiting.pop_back();
      continue;
    }
    for (const NamedId input : network_.unit(next).inputs) {
      const NamedValue& value = network_[input];
      const bool is_given = replacement(input) != nullptr || (beneath_ == nullptr && value.plain);
      if (!is_given && !is_known(value.unit)) waiting.push_back(value.unit);
    }
    if (waiting.back() == next) results_.emplace(next, compute(next));
  }
}

Evaluation::Results Evaluation::compute(UnitId id) {
  const Unit& unit = network_.unit(id);
  const auto edited = edited_.find(id);
  bool is_reached = beneath_ == nullptr || edited != edited_.end() ||
                    std::ranges::any_of(unit.inputs, [&](NamedId input) { return is_changed(input); });
  if (!is_reached && !disturbance_) return {};
  std::vector<Tensor> inputs;
  for (const NamedId input : unit.inputs) {
    Tensor& value = inputs.emplace_back(read(input));
    if (std::optional<Tensor> disturbed = disturbance_ ? disturbance_(unit, input, value) : std::nullopt) {
      value = std::move(*disturbed);
      is_reached = true;
    }
  }
  if (!is_reached) return {};
  if (unit.reads_only_shapes() && !inputs.empty() && inputs[0].shape() == beneath_->read(unit.inputs[0]).shape())
    return {};
  auto values = edited != edited_.end() ? network_.run_edited(edited->second, inputs) : network_.run(id, inputs);
  if (!values && beneath_ == nullptr)
    fail("the gradient of node {} ({}) cannot be computed", in_quotes(unit.name), printable(unit.op));
  // A unit that refuses its inputs keeps the results beneath, and the difference shows further on.
  if (!values) return {};
  return {std::move(*values), true};
}

}  // namespace gradc::against
