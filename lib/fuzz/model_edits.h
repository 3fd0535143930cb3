// The edits that shrinking is made of. Each gives a model that may be invalid, and leaves dead nodes for `prune`.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "model/model.h"

namespace gradc::fuzz {

using NamedValues = std::map<std::string, Tensor>;

// Whether this key of a step holds tensors by name.
inline bool is_supply_key(std::string_view key) { return key == "set" || key == "rebind"; }

// Calls `visit` with each "set" and "rebind" object.
template <class Steps, class Visit>
void for_each_supply(Steps& steps, Visit visit) {
  for (auto& step : steps) {
    for (auto& [key, value] : step.as_object()) {
      if (is_supply_key(key)) visit(value);
    }
  }
}

void erase_from_steps(Case& model, const std::vector<std::string_view>& keys);

// Drops what no result needs, and links the model.
void prune(Case& model);

// With `name` as the only output, and no gradients.
Case ending_at(Case model, const std::string& name);
// With the sum of `name` as the loss, weighted by the tensor `weights` if there is one.
Case with_loss_at(Case model, const std::string& name, std::optional<TensorDecl> weights);
// The nodes become tensors that hold their values.
Case frozen(Case model, std::span<const NodeDecl> nodes, const NamedValues& values);
// The nodes' users take an argument of the same type instead.
Case bypassed(Case model, std::span<const NodeDecl> nodes, const NamedValues& values);

// Some axes of one size, which become shorter together.
struct AxisGroup {
  int64_t size = 0;
  std::string dimension{};                        // Every use of this name,
  std::vector<std::pair<size_t, size_t>> axes{};  // or these axes of these tensors,
  bool in_attributes = false;                     // and perhaps this size in any node's "shape".
};

// Data is cropped to its first elements, or its last.
Case resized(Case model, const AxisGroup& group, int64_t size, bool keep_last);

}  // namespace gradc::fuzz
