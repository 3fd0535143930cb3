// The edits that shrinking is made of. Each gives a model that may be invalid, and leaves dead nodes for `prune`.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/session.h"

namespace gradc {

using NamedValues = std::map<std::string, Tensor>;

// The model with no need of files, flags or a seed: their values stand inline. `steps` are on top of `call`, each with
// the folder that its files are relative to, and become the model's own.
Model self_contained(const Model& model, const SessionOptions& session, const Call& call,
                     const std::vector<std::pair<Json, std::filesystem::path>>& steps);

// The model's steps, or one plain call if it has none. `poison` and the like come from `defaults`.
std::vector<Step> steps_of(const Model& model, const Call& defaults = {});

// Drops what no result needs, and links the model.
void prune(Model& model);

// With `name` as the only output, and no gradients.
Model ending_at(Model model, const std::string& name);
// With the sum of `name` as the loss, weighted by the tensor `weights` if there is one.
Model with_loss_at(Model model, const std::string& name, std::optional<TensorDecl> weights);
// The nodes become tensors that hold their values.
Model frozen(Model model, std::span<const NodeDecl> nodes, const NamedValues& values);
// The nodes' users take an argument of the same type instead.
Model bypassed(Model model, std::span<const NodeDecl> nodes, const NamedValues& values);

// Some axes of one size, which become shorter together.
struct AxisGroup {
  int64_t size = 0;
  std::string dimension{};                        // Every use of this name,
  std::vector<std::pair<size_t, size_t>> axes{};  // or these axes of these tensors,
  bool in_attributes = false;                     // and perhaps this size in any node's "shape".
};

// Data is cropped to its first elements, or its last.
Model resized(Model model, const AxisGroup& group, int64_t size, bool keep_last);

}  // namespace gradc
