// The edits that shrinking is made of. Each may make the model invalid, and leaves dead nodes for `prune`.
#pragma once

#include <functional>
#include <map>
#include <set>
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

// Replaces each list of the tensor's values, in its declaration and then in the steps, for which `edit` gives another.
void edit_data(Case& model, TensorDecl& tensor, const std::function<std::optional<Tensor>(const Tensor&)>& edit);

void erase_from_steps(Case& model, const std::vector<std::string_view>& keys);

// Drops what no result needs, and links the model.
void prune(Case& model);

// Makes `name` the only output, with no gradients.
void end_at(Case& model, const std::string& name);
// Makes the sum of `name` the loss, weighted by the tensor `weights` if there is one.
void put_loss_at(Case& model, const std::string& name, std::optional<TensorDecl> weights);
// The nodes become tensors that hold their values.
void freeze(Case& model, std::span<const NodeDecl> nodes, const NamedValues& values);
// The nodes' users take an argument of the same type instead.
void bypass(Case& model, std::span<const NodeDecl> nodes, const NamedValues& values);

// Some axes of one size, which become shorter together.
struct AxisGroup {
  int64_t size = 0;
  std::string dimension{};                        // Every use of this name,
  std::vector<std::pair<size_t, size_t>> axes{};  // or these axes of these tensors,
  bool in_attributes = false;                     // and perhaps this size in any node's "shape".
};

// Data is cropped to its first elements, or its last. It fails where that would cut through a block.
void resize(Case& model, const AxisGroup& group, int64_t size, bool keep_last);

// The tensors that hold data inline, in their declaration or in a step. Constants that are a number or a short list of
// sizes are part of the graph, and do not count.
std::set<std::string> tensors_with_data(const Case& model);

// Puts seeded values in the place of all of a tensor's data, of which they show only the sign, and the size to a power
// of two. `as_data` writes them out, so that they do not depend on a session's seed.
void seed_tensor(Case& model, const std::string& name, bool as_data);

// The same for the elements [first, end) alone.
void seed_elements(Case& model, const std::string& name, int64_t first, int64_t end);

}  // namespace gradc::fuzz
