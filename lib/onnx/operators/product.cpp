// MatMul, Gemm and Einsum.
#include <algorithm>

#include "onnx/operators/families.h"

namespace gradc::onnx {
namespace {

void infer_matmul(const Translation& t, ValueInfo& y) {
  const ValueInfo& a = t.input(0);
  const ValueInfo& b = t.input(1);
  if (a.rank >= 2 && b.rank >= 2) y.rank = std::max(a.rank, b.rank);
  if (b.rank >= 2) y.width = b.width;
  y.is_matrix = a.is_matrix && b.is_matrix;
}

Value build_gemm(OpCall& call) {
  require_rank(call[0], "a", 1);
  require_rank(call[1], "b", 2, 2);
  const Value a = call.flag("transA") && call[0].rank() > 1 ? swap_last_axes(call[0]) : call[0];
  const Value b = call.flag("transB") ? swap_last_axes(call[1]) : call[1];
  const Value product = matmul(a, b) * scalar_setting(call, "alpha", a.dtype());
  if (!call[2] || call.number("beta") == 0) return product;
  return product + broadcast(call[2] * scalar_setting(call, "beta", a.dtype()), product.shape());
}

void translate_gemm(Translation& t) {
  const bool is_plain = t.number("alpha") == 1 && t.number("beta") == 1 && t.integer("transA") == 0;
  if (!is_plain || t.integer("transB") == 0) return;
  t.drop({"alpha", "beta", "transA", "transB"});
  t.become_target();
}

}  // namespace

std::vector<Operator> product_rows() {
  return {
      row("MatMul").imports_as("matmul").infers(infer_matmul),
      row("Gemm", "a, b, c?",
          {{"alpha", Number, "1"}, {"beta", Number, "1"}, {"transA", Flag, "0"}, {"transB", Flag, "0"}}, Same,
          build_gemm)
          .imports_as("linear", translate_gemm)
          .infers(same_rank),
      row("Einsum", "x...", {{"equation", Text, "", true}}, Same,
          [](OpCall& call) { return einsum(call.text("equation"), call.args()); }),
  };
}

}  // namespace gradc::onnx
