// The norms and activations that exporters spell out.
#include <cmath>
#include <numbers>

#include "model/tensor_spec.h"
#include "onnx/import/rewrites.h"
#include "onnx/patterns/matcher.h"

namespace gradc::onnx {
namespace {

class ElementwiseMatcher : Matcher {
 public:
  using Matcher::Matcher;

  void run() {
    for (const auto& [a, b] : orders(&root_)) {
      if (match_norm(a, b) || match_affine(a, b) || match_silu(a, b)) return;
    }
    match_gelu();
  }

 private:
  // x, where `y` is x to this power.
  std::optional<Argument> base_of(const Argument& y, int power) const {
    if (const NodeDecl* pow = made_by(y, "pow", 2); pow != nullptr && scalar(pow->args[1]) == power)
      return pow->args[0];
    for (const auto& [a, b] : orders(made_by(y, "mul", 2))) {
      const std::optional<Argument> rest = power == 2 ? b : base_of(b, power - 1);
      if (rest && same(a, *rest)) return a;
    }
    return std::nullopt;
  }
  std::optional<Argument> averaged(const Argument& y) const {
    const NodeDecl* mean = made_by(y, "mean", 1);
    const Json* axes = mean != nullptr ? mean->attributes.find("axes") : nullptr;
    if (axes == nullptr || mean->attributes.find("keepdims") == nullptr || axes->as_array().size() != 1) return {};
    if (!builder_.info(mean->args[0]).is_last_axis(axes->as_array()[0].as_integer())) return {};
    return mean->args[0];
  }

  // Norms.

  std::optional<Argument> divisor(const Argument& b) const {
    if (root_.op == "div") return b;
    if (root_.op != "mul") return std::nullopt;
    if (const NodeDecl* reciprocal = made_by(b, "reciprocal", 1)) return reciprocal->args[0];
    const NodeDecl* quotient = made_by(b, "div", 2);
    return quotient != nullptr && scalar(quotient->args[0]) == 1 ? std::optional(quotient->args[1]) : std::nullopt;
  }
  // x, where `y` is x - mean(x).
  std::optional<Argument> centred(const Argument& y) const {
    const NodeDecl* difference = made_by(y, "sub", 2);
    const std::optional<Argument> x = difference != nullptr ? averaged(difference->args[1]) : std::nullopt;
    return x && same(*x, difference->args[0]) ? x : std::nullopt;
  }

  // a / sqrt(mean(a^2) + eps)
  bool match_norm(const Argument& a, const Argument& b) {
    const std::optional<Argument> deviation = divisor(b);
    const NodeDecl* root = deviation ? made_by(*deviation, "sqrt", 1) : nullptr;
    for (const auto& [variance, small] : orders(root != nullptr ? made_by(root->args[0], "add", 2) : nullptr)) {
      const std::optional<double> eps = scalar(small);
      const std::optional<Argument> squares = averaged(variance);
      const std::optional<Argument> squared = squares ? base_of(*squares, 2) : std::nullopt;
      if (!eps || !squared) continue;
      const std::optional<Argument> x = centred(a);
      const std::optional<Argument> again = centred(*squared);
      const bool is_f32 = builder_.info(a).dtype == DType::F32;
      const Json::Object attributes = {{"eps", is_f32 ? shortest_digits(static_cast<float>(*eps)) : *eps}};
      if (x && again && same(*x, *again)) return become("layer_norm", {*x}, attributes);
      if (same(a, *squared)) return become("rms_norm", {a}, attributes);
    }
    return false;
  }

  // norm(x) * w, and then + b.
  bool match_affine(const Argument& a, const Argument& b) {
    if ((root_.op != "mul" && root_.op != "add") || !builder_.info(b).is_feature_vector()) return false;
    if (builder_.info(a).width != builder_.info(b).width) return false;  // A narrower norm would be widened.
    const NodeDecl* norm = made_by(a, "layer_norm", root_.op == "mul" ? 1 : 2);
    if (norm == nullptr && root_.op == "mul") norm = made_by(a, "rms_norm", 1);
    if (norm == nullptr) return false;
    std::vector<Argument> args = norm->args;
    args.push_back(b);
    return become(norm->op, args, norm->attributes.as_object());
  }

  // Activations.

  bool match_silu(const Argument& a, const Argument& b) {
    const NodeDecl* gate = root_.op == "mul" ? made_by(b, "sigmoid", 1) : nullptr;
    return gate != nullptr && same(a, gate->args[0]) && become("silu", {a});
  }

  // Whether a constant is `wanted` as nearly as the dtype of `x` can tell.
  bool is_near(double constant, double wanted, const Argument& x) const {
    const double slack = builder_.info(x).dtype.value_or(DType::F64) == DType::F64 ? 1e-15 : 2e-7;
    return std::abs(constant / wanted - 1) < slack;
  }

  struct Gate {
    Argument x;
    bool is_tanh;
  };
  // 1 + erf(x / sqrt(2)), or 1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3)).
  std::optional<Gate> gelu_gate(const Argument& y) const {
    for (const auto& [curve, one] : orders(made_by(y, "add", 2))) {
      const NodeDecl* erf = made_by(curve, "erf", 1);
      const NodeDecl* function = erf != nullptr ? erf : made_by(curve, "tanh", 1);
      if (function == nullptr || scalar(one) != 1) continue;
      const std::optional<Scaled> inner = scaled_once(builder_.producer(origin(function->args[0])));
      if (!inner) continue;
      if (erf != nullptr && is_near(inner->factor, std::numbers::sqrt2 / 2, y)) return Gate{inner->x, false};
      if (erf != nullptr || !is_near(inner->factor, std::numbers::sqrt2 * std::numbers::inv_sqrtpi, y)) continue;
      for (const auto& [x, term] : orders(made_by(inner->x, "add", 2))) {
        const Scaled cube = unscaled(term);
        const std::optional<Argument> base = base_of(cube.x, 3);
        if (base && same(*base, x) && is_near(cube.factor, 0.044715, y)) return Gate{x, true};
      }
    }
    return std::nullopt;
  }

  // x times its gate, with a half at any of the three places.
  void match_gelu() {
    const std::optional<Scaled> outer = scaled_once(&root_);
    for (const auto& [a, b] : orders(outer ? made_by(outer->x, "mul", 2) : (root_.op == "mul" ? &root_ : nullptr))) {
      const Scaled gated = unscaled(b);
      const std::optional<Gate> gate = gelu_gate(gated.x);
      if (!gate) continue;
      const Scaled x = unscaled(a, gate->x);
      if (!same(x.x, gate->x) || (outer ? outer->factor : 1) * gated.factor * x.factor != 0.5) continue;
      become("gelu", {gate->x}, gate->is_tanh ? Json::Object{{"approximate", "tanh"}} : Json::Object{});
      return;
    }
  }
};

}  // namespace

void recognise(NodeDecl& node, ModelBuilder& builder) {
  if (node.args.size() != 2 || !node.results.empty()) return;
  if (node.op == "matmul") return recognise_attention(node, builder);
  ElementwiseMatcher(node, builder).run();
}

}  // namespace gradc::onnx
