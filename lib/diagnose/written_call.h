// A call's graph as it was written, on the inputs that a device held, to be evaluated with more or less rounding.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "diagnose/audit.h"
#include "diagnose/trial.h"

namespace gradc {

class WrittenCall {
 public:
  // `findings` and `session` are those of the call's audit.
  WrittenCall(const Trial& trial, size_t call, const Findings& findings, Session& session);

  const Plan& plan() const { return plan_; }  // With no kernels.
  const Graph& graph() const { return plan_.program.graph; }
  bool half_products() const { return half_products_; }
  reference::Given inputs() const;

  // Results are numbered as in an Outcome.
  bool is_gradient(size_t result) const { return result >= outputs_ && result < outputs_ + gradients_; }
  // None for an updated param, which is judged by its gradient: an optimizer may scale pure noise up to a full step.
  NodeId node_of(size_t result, const std::string& name) const;

  // With casts that do not round. Inputs move by `input_ulps`, and with `precision`, each node as if rounded to that.
  std::vector<reference::Array> smoothly(const std::vector<NodeId>& wanted, double input_ulps,
                                         std::optional<DType> precision) const;

  // In exact arithmetic, but for two kinds of rounding that healthy networks have:
  // - Each ReLU that flips changes the gradients of all that comes before it, and in a deep f16 network that adds up.
  //   They are still the right gradients of a point nearby.
  // - A mask absorbs the scores of a row of padding, whose softmax nobody wants.
  std::vector<reference::Array> with_harmless_rounding(const std::vector<NodeId>& wanted) const;

 private:
  std::optional<reference::Array> input(NodeId id) const;

  Plan plan_;
  bool half_products_ = false;
  size_t outputs_ = 0;
  size_t gradients_ = 0;
  std::map<std::string, Tensor> held_;
};

}  // namespace gradc
