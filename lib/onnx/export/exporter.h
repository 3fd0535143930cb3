// A Model as an ONNX graph, for evaluation. A node becomes ONNX's own operators by its rule in rules.h. One that has no
// rule, or that its rule declines, is written as its primitives.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "onnx/file/draft.h"

namespace gradc::onnx {

// The values of a model's tensors. It must outlive the Draft, which reads the weights as it is saved.
class TensorValues {
 public:
  virtual ~TensorValues() = default;

  virtual bool has_value(const TensorDecl& declared) = 0;
  virtual Tensor read(const TensorDecl& declared) = 0;
  virtual std::optional<BlockFormat> format(const TensorDecl& declared) = 0;
  // The values of nodes that decide a shape. `given` supplies each Input, and may supply any other node.
  virtual std::vector<Tensor> evaluate(const Graph& graph, const std::vector<NodeId>& wanted,
                                       const std::function<std::optional<Tensor>(NodeId)>& given) = 0;
};

struct ExportOptions {
  std::vector<std::string> outputs{};  // By default the model's.
  Dims dims{};                         // Sizes at which the model is known to work.
  std::set<std::string> fixed_dims{};  // Any other that only inputs have stays symbolic, if it can.
  uint64_t seed = 0;
  bool draws_anew = false;  // Otherwise random ops take a counter as an input, and give gradc's numbers.
};

struct ExportedModel {
  Draft draft;
  struct FixedDimension {
    int64_t size;
    std::string reason;
  };
  std::map<std::string, FixedDimension> fixed{};  // Those of the inputs that could not stay symbolic.
  std::map<std::string, std::string> state{};     // For each input that is state, the output with its next value.
  std::optional<std::string> random_counter{};    // The name of that input, if there is one.
};

// A model that ONNX cannot say fails once, with every node at fault.
ExportedModel export_model(const Model& model, TensorValues& values, const ExportOptions& options);

}  // namespace gradc::onnx
