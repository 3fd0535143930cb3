// MatMul, Gemm and Einsum, and ONNX Runtime's fused forms of them.
#include <algorithm>

#include "onnx/operators/families.h"
#include "onnx/operators/named_activations.h"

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

// With few groups, one product with all of them is the faster. With many, each row reads only those that it picked.
Value build_grouped_matmul(OpCall& call) {
  constexpr int64_t kMostGroupsForEachPick = 8;
  const Value x = call[0];
  const Value picks = call[2];
  require_rank(x, "x", 2, 2);
  require_rank(call[1], "weights", 3, 3);
  require_rank(picks, "group_indices", 2, 2);
  const Value w = call.flag("transB") ? call[1] : swap_last_axes(call[1]);
  const int64_t groups = w.dim(0);
  require_shape(x, "x", {picks.dim(0), w.dim(2)});
  const Value y = groups <= kMostGroupsForEachPick * picks.dim(1)
                      ? take_along(contract(x, w, 0, 1), unsqueeze(picks, 2), 1)
                      : squeeze(sum(take(w, picks, 0) * reshape(x, {x.dim(0), 1, 1, x.dim(1)}), {3}), {3});
  if (!call[3]) return y;
  require_shape(call[3], "bias", {groups, w.dim(1)});
  return y + take(call[3], picks, 0);
}

Value build_fused_gemm(OpCall& call) {
  const auto given = [&](std::string_view name) {
    return call.has(name) ? std::optional(call.number(name)) : std::nullopt;
  };
  const std::optional<double> second =
      call.has("activation_gamma") ? given("activation_gamma") : given("activation_beta");
  return activation_named(call.text("activation"))(build_gemm(call), given("activation_alpha"), second);
}

// A batch is transposed by moving its first axis, which holds the rows, to just before the last.
Value build_fused_matmul(OpCall& call) {
  const auto operand = [&](Value x, std::string_view batch_flag, std::string_view flag) {
    if (call.flag(batch_flag)) {
      if (x.rank() < 3 || call[0].rank() != call[1].rank())
        fail("{} needs operands of one rank, of at least 3", batch_flag);
      x = move_axis(x, 0, x.rank() - 2);
    }
    return call.flag(flag) && x.rank() > 1 ? swap_last_axes(x) : x;
  };
  const Value a = operand(call[0], "transBatchA", "transA");
  return matmul(a, operand(call[1], "transBatchB", "transB")) * call.number("alpha");
}

}  // namespace

std::vector<Operator> product_rows() {
  const Attribute alpha = {"alpha", Number, "1"};
  const Attribute beta = {"beta", Number, "1"};
  const Attribute transposes_a = {"transA", Flag, "0"};
  const Attribute transposes_b = {"transB", Flag, "0"};
  return {
      row("MatMul").imports_as("matmul").infers(infer_matmul),
      row("Gemm", "a, b, c?", {alpha, beta, transposes_a, transposes_b}, Same, build_gemm)
          .imports_as("linear", translate_gemm)
          .infers(same_rank),
      row("Einsum", "x...", {{"equation", Text, "", true}}, Same,
          [](OpCall& call) { return einsum(call.text("equation"), call.args()); }),
      row("GroupedMatMul", "x, weights, group_indices:index, bias?", {transposes_b}, Float, build_grouped_matmul),
      row("com.microsoft.FusedMatMul", "a, b",
          {alpha, transposes_a, transposes_b, {"transBatchA", Flag, "0"}, {"transBatchB", Flag, "0"}}, Float,
          build_fused_matmul),
      row("com.microsoft.FusedGemm", "a, b, c?",
          {alpha,
           beta,
           transposes_a,
           transposes_b,
           {"activation", Text, "", true},
           {"activation_alpha", Number},
           {"activation_beta", Number},
           {"activation_gamma", Number}},
          Float, build_fused_gemm)
          .infers(same_rank),
  };
}

}  // namespace gradc::onnx
