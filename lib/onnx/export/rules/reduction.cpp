// Reductions, running totals and losses.
#include <algorithm>
#include <cmath>

#include "onnx/export/rules.h"
#include "ops/shapes.h"

namespace gradc::onnx::exporting {
namespace {

Wire as_numbers(Wire x) { return x.dtype == DType::Bool ? as_type(x, DType::I32) : x; }
Wire in_result_type(const NodeExport& node) {
  return as_numbers(as_type(node[0], compute_type(node.results()[0].dtype)));
}

Rule reduction(bool adds, std::function<Wire(Wire x, const std::vector<int64_t>& axes, bool keeps_axes)> write) {
  return [adds, write = std::move(write)](NodeExport& node) -> Written {
    const size_t rank = node.arg(0).rank();
    if (rank == 0) return {};
    const Axes axes = resolve_axes(node.call.has("axes") ? node.call.integers("axes") : Shape{}, rank);
    const bool is_long = adds && count_along(node.call[0], axes) > kLongestSumInF32;
    return write(for_summing(in_result_type(node), is_long), {axes.begin(), axes.end()}, node.call.flag("keepdims"));
  };
}

Rule reduction_by(Function function) {
  return reduction(function == Function::Add, [=](Wire x, const std::vector<int64_t>& axes, bool keeps) {
    return reduced(function, x, axes, keeps);
  });
}

Wire mean_over(Wire x, const std::vector<int64_t>& axes, bool keeps_axes) {
  return op("ReduceMean", {x, x.writer->integers(axes)}, {{"keepdims", keeps_axes}});
}

// The peak is taken out of the sum only where it is finite.
Wire log_sum_exp(Wire x, const std::vector<int64_t>& axes, bool keeps_axes) {
  const Wire peak = op("ReduceMax", {x, x.writer->integers(axes)});
  const Wire shift = where(op("Abs", {peak}) < INFINITY, peak, 0);
  const Wire kept = op("Log", {reduced(Function::Add, op("Exp", {x - shift}), axes, true)}) + shift;
  return keeps_axes ? kept : squeeze(kept, axes);
}

// In gradc a NaN is the extreme, and ONNX does not say.
Rule position_of_extreme(std::string_view name, double extreme) {
  return [=](NodeExport& node) -> Written {
    if (node.arg(0).rank() == 0) return {};
    const Wire x = as_numbers(node[0]);
    return op_giving(DType::I64, name, {is_float(x.dtype) ? where(is_nan(x), extreme, x) : x},
                     {{"axis", node.axis()}, {"keepdims", node.call.flag("keepdims")}});
  };
}

Rule running(Function function) {
  return [=](NodeExport& node) {
    return node.arg(0).rank() == 0 ? Written() : running_totals(function, in_result_type(node), node.axis());
  };
}

Written write_mse(NodeExport& node) {
  const Wire error = node[0] - node[1];
  return op("ReduceMean",
            {for_summing(error * error, std::max(node.call[0].size(), node.call[1].size()) > kLongestSumInF32)},
            {{"keepdims", 0}});
}

Written write_cross_entropy(NodeExport& node) {
  if (node[0].dtype != DType::F32) return {};
  const bool is_matrix = node.arg(0).rank() == 2;
  const Wire logits = is_matrix ? node[0] : op("Flatten", {node[0]}, {{"axis", -1}});
  const Wire labels = as_type(is_matrix ? node[1] : reshape(node[1], {-1}), DType::I64);
  return op("SoftmaxCrossEntropyLoss", {logits, labels}, {{"ignore_index", node.call.integer("ignore_index")}});
}

}  // namespace

Rules reduction_rules() {
  return {
      {"sum", reduction_by(Function::Add)},
      {"prod", reduction_by(Function::Mul)},
      {"max", reduction_by(Function::Max)},
      {"min", reduction_by(Function::Min)},
      {"mean", reduction(true, mean_over)},
      {"logsumexp", reduction(true, log_sum_exp)},
      {"argmax", position_of_extreme("ArgMax", INFINITY)},
      {"argmin", position_of_extreme("ArgMin", -INFINITY)},
      {"cumsum", running(Function::Add)},
      {"cumprod", running(Function::Mul)},
      {"mse", write_mse},
      {"cross_entropy", write_cross_entropy},
  };
}

}  // namespace gradc::onnx::exporting
