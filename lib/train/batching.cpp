#include "train/batching.h"

#include <algorithm>

#include "support/error.h"

namespace gradc::train {
namespace {

bool starts_with(const TensorDecl& declared, const Extent& extent) {
  return declared.role == Role::Input && !declared.shape.empty() && declared.shape[0] == extent;
}

Extent batch_extent(const Model& model, const NamedSpecs& supplies) {
  const auto rank = [&](const TensorDecl& declared) {
    const bool has_rows = declared.role == Role::Input && !declared.shape.empty();
    return std::tuple(has_rows, starts_with(declared, "batch"), find_supply(supplies, declared.name) != nullptr,
                      has_rows && std::holds_alternative<std::string>(declared.shape[0]));
  };
  const auto best = std::ranges::max_element(model.tensors, {}, rank);
  if (best == model.tensors.end() || !std::get<0>(rank(*best))) fail("the graph has no input to cut into batches");
  return best->shape[0];
}

}  // namespace

const TensorSpec* find_supply(const NamedSpecs& supplies, const std::string& name) {
  const auto found = std::ranges::find(supplies, name, &NamedSpecs::value_type::first);
  return found != supplies.end() ? &found->second : nullptr;
}

bool Batching::cuts(const TensorDecl& declared) const { return starts_with(declared, dimension); }

Batching find_batching(const Model& model, SessionOptions options) {
  const Extent extent = batch_extent(model, options.supplied);
  const auto* name = std::get_if<std::string>(&extent);
  Batching batching{.model = model, .dimension = name != nullptr ? *name : "batch size", .session = std::move(options)};
  if (name == nullptr) {
    batching.was_number = true;
    batching.model.dims[batching.dimension] = std::get<int64_t>(extent);
    for (TensorDecl& declared : batching.model.tensors) {
      if (starts_with(declared, extent)) declared.shape[0] = batching.dimension;
    }
  }
  for (const Dims* dims : {&batching.model.dims, &batching.session.dims}) {
    if (const auto found = dims->find(batching.dimension); found != dims->end()) batching.own_size = found->second;
  }
  batching.session.dims.erase(batching.dimension);
  for (auto& supply : std::exchange(batching.session.supplied, {})) {
    const bool is_cut = batching.cuts(batching.model.tensor(supply.first));
    (is_cut ? batching.given : batching.session.supplied).push_back(std::move(supply));
  }
  return batching;
}

std::vector<std::string> training_roots(const Model& model) {
  std::vector<std::string> roots = {model.loss.value()};
  for (const TensorDecl& declared : model.tensors) {
    if (declared.role == Role::State) roots.push_back(declared.next);
  }
  return roots;
}

}  // namespace gradc::train
