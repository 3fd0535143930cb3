// ONNX's losses, whose classes lie along axis 1.
#include "onnx/operators/families.h"

namespace gradc::onnx {
namespace {

Value negative_likelihood(OpCall& call, Value scores) {
  const int64_t classes = scores.dim(1);
  require_shape(call[1], "labels", joined({{scores.dim(0)}, part_of(scores.shape(), 2)}));
  const Value given = convert(call[1], DType::I64);
  const Value ignored = scalar_setting(call, "ignore_index", DType::I64);
  const Value is_counted = ignored ? not_equal(given, ignored) : all_true(call.graph(), given.shape());
  const Value labels = make_node(prim::CheckIndex{classes}, {where(is_counted, given, 0)}, DType::I64, given.shape());
  if (call[2]) require_shape(call[2], "weights", {classes});
  const Value weights = where(is_counted, call[2] ? take(call[2], labels, 0) : number_like(scores, 1), 0);
  const Value terms = where(is_counted, -squeeze(gather(scores, unsqueeze(labels, 1), 1), {1}) * weights, 0);

  const std::string reduction = call.choice("reduction");
  if (reduction == "none") return terms;
  const Value total = sum(terms, all_axes(terms));
  return reshape(reduction == "sum" ? total : total / sum(weights, all_axes(weights)), {});
}

}  // namespace

std::vector<Operator> loss_rows() {
  constexpr std::string_view kSignature = "scores, labels:index, weights?";
  const std::vector<Attribute> attributes = {{"ignore_index", Integer},
                                             one_of("reduction", R"("mean")", {"none", "sum", "mean"})};
  return {
      row("NegativeLogLikelihoodLoss", kSignature, attributes, Float,
          [](OpCall& call) { return negative_likelihood(call, call[0]); }),
      row("SoftmaxCrossEntropyLoss", kSignature, attributes, Float,
          [](OpCall& call) {
            require_rank(call[0], "scores", 2);
            const Value scores = log_softmax(call[0], 1);
            return Results{negative_likelihood(call, scores), scores};
          }),
  };
}

}  // namespace gradc::onnx
