// The values that a session would start from, for the ONNX exporter. It needs no device.
#pragma once

#include <memory>

#include "onnx/export/exporter.h"
#include "runtime/session.h"
#include "runtime/variables.h"

namespace gradc {

class ExportedValues : public onnx::TensorValues {
 public:
  ExportedValues(const std::shared_ptr<const Model>& model, const SessionOptions& options);

  // With the axes that inputs have taken on from their values.
  const Model& model() const { return model_; }
  const Dims& dims() const { return variables_.dims(); }

  bool has_value(const TensorDecl& declared) override;
  Tensor read(const TensorDecl& declared) override;  // It keeps no param that it can read again.
  std::optional<BlockFormat> format(const TensorDecl& declared) override;
  std::vector<Tensor> evaluate(const Graph& graph, const std::vector<NodeId>& wanted,
                               const std::function<std::optional<Tensor>(NodeId)>& given) override;

 private:
  Model model_;
  Variables variables_;
};

}  // namespace gradc
