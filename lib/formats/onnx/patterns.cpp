#include "formats/onnx/patterns.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace gradc::onnx {
namespace {

constexpr int kLongestDetour = 4;  // Through casts or scales. A bound keeps the search linear.
// Adding a number this low to a score gives the number itself, so selecting it and adding it are the same.
constexpr double kAbsorbs = -1e30;

struct Scaled {
  Argument x;
  double factor = 1;
};

// Exporters round their constants to f32, and some write them with fewer digits still.
bool is_near(std::optional<double> value, double wanted) { return value && std::abs(*value / wanted - 1) < 1e-6; }

class Matcher {
 public:
  Matcher(NodeDecl& root, Draft& draft) : root_(root), draft_(draft) {}

  void run() {
    if (root_.args.size() != 2) return;
    if (root_.op == "matmul") return match_attention();
    for (const auto& [a, b] : orders(&root_)) {
      if (match_norm(a, b) || match_affine(a, b) || match_silu(a, b)) return;
    }
    match_gelu();
  }

 private:
  // Looking at values.

  // Behind any nodes that change nothing.
  Argument origin(Argument x) const {
    for (int step = 0; step < kLongestDetour; ++step) {
      const NodeDecl* node = draft_.producer(x);
      if (node == nullptr || node->args.empty()) break;
      const std::optional<DType> dtype = draft_.facts(x).dtype;
      const bool is_idle_cast = node->op == "cast" && dtype && dtype == draft_.facts(node->args[0]).dtype;
      if (node->op != "onnx.Identity" && !is_idle_cast) break;
      x = node->args[0];
    }
    return x;
  }
  bool same(const Argument& a, const Argument& b) const {
    return a.kind == Argument::Kind::Name && origin(a).name == origin(b).name;
  }
  const NodeDecl* made_by(const Argument& x, std::string_view op, size_t args) const {
    const NodeDecl* node = draft_.producer(origin(x));
    return node != nullptr && node->op == op && node->args.size() == args ? node : nullptr;
  }
  // A constant of one element, which broadcasts without effect against anything of `rank`.
  std::optional<double> scalar(const Argument& x, size_t rank = 0) const {
    if (x.kind == Argument::Kind::Number) return x.number.real;
    const std::optional<Tensor>& value = draft_.facts(x).value;
    if (!value || value->size() != 1 || value->shape().size() > rank) return std::nullopt;
    return value->at(0).real;
  }
  // The two arguments, and the other way round if they commute. None for null.
  static std::vector<std::pair<Argument, Argument>> orders(const NodeDecl* node) {
    if (node == nullptr) return {};
    if (node->op != "add" && node->op != "mul") return {{node->args[0], node->args[1]}};
    return {{node->args[0], node->args[1]}, {node->args[1], node->args[0]}};
  }
  std::optional<Scaled> scaled_once(const NodeDecl* node) const {
    if (node == nullptr || node->args.size() != 2 || (node->op != "mul" && node->op != "div")) return std::nullopt;
    for (const auto& [x, by] : orders(node)) {
      if (const std::optional<double> factor = scalar(by)) return Scaled{x, node->op == "mul" ? *factor : 1 / *factor};
    }
    return std::nullopt;
  }
  // Behind multiplications by constants, but no further than `stop`.
  Scaled unscaled(const Argument& x, const Argument& stop = named("")) const {
    Scaled result{x};
    for (int step = 0; step < kLongestDetour && !same(result.x, stop); ++step) {
      const std::optional<Scaled> inner = scaled_once(draft_.producer(origin(result.x)));
      if (!inner) break;
      result = {inner->x, result.factor * inner->factor};
    }
    return result;
  }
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
    if (!draft_.facts(mean->args[0]).is_last_axis(axes->as_array()[0].as_integer())) return {};
    return mean->args[0];
  }

  bool become(std::string op, std::vector<Argument> args, Json::Object attributes = {}) {
    root_ = {root_.name, std::move(op), std::move(args), std::move(attributes)};
    return true;
  }
  Argument add_node(std::string_view role, std::string op, std::vector<Argument> args, Json::Object attributes = {}) {
    const std::string name = draft_.fresh_name(root_.name + "." + std::string(role));
    draft_.add({name, std::move(op), std::move(args), std::move(attributes)});
    return named(name);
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
      const bool is_f32 = draft_.facts(a).dtype == DType::F32;
      const Json::Object attributes = {{"eps", is_f32 ? shortest_digits(static_cast<float>(*eps)) : *eps}};
      if (x && again && same(*x, *again)) return become("layer_norm", {*x}, attributes);
      if (same(a, *squared)) return become("rms_norm", {a}, attributes);
    }
    return false;
  }

  // norm(x) * w, and then + b.
  bool match_affine(const Argument& a, const Argument& b) {
    if ((root_.op != "mul" && root_.op != "add") || !draft_.facts(b).is_feature_vector()) return false;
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
      const std::optional<Scaled> inner = scaled_once(draft_.producer(origin(function->args[0])));
      if (!inner) continue;
      if (erf != nullptr && is_near(inner->factor, std::numbers::sqrt2 / 2)) return Gate{inner->x, false};
      if (erf != nullptr || !is_near(inner->factor, std::numbers::sqrt2 * std::numbers::inv_sqrtpi)) continue;
      for (const auto& [x, term] : orders(made_by(inner->x, "add", 2))) {
        const Scaled cube = unscaled(term);
        const std::optional<Argument> base = base_of(cube.x, 3);
        if (base && same(*base, x) && is_near(cube.factor, 0.044715)) return Gate{x, true};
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

  // Attention.

  // PyTorch zeroes the NaN of a row with every key masked, as the native op does.
  Argument without_nan_guard(const Argument& y) const {
    const NodeDecl* guard = made_by(y, "where", 3);
    const NodeDecl* test = guard != nullptr ? made_by(guard->args[0], "onnx.IsNaN", 1) : nullptr;
    return test != nullptr && scalar(guard->args[1], 2) == 0 && same(test->args[0], guard->args[2]) ? guard->args[2]
                                                                                                    : y;
  }

  struct Scores {
    const NodeDecl* product;
    double scale;
    std::vector<std::vector<Argument>>
        masks{};  // Each is a value to add, or the arguments of a `where` that makes one.
  };
  std::optional<Scores> scores_of(const Argument& y, int most_masks) const {
    const Scaled scaled = unscaled(y);
    if (const NodeDecl* product = made_by(scaled.x, "matmul", 2)) return Scores{product, scaled.factor};
    const auto masked = [&](const Argument& inner, std::vector<Argument> mask) {
      std::optional<Scores> scores = most_masks > 0 ? scores_of(inner, most_masks - 1) : std::nullopt;
      if (scores) scores->masks.push_back(std::move(mask));
      return scores;
    };
    for (const auto& [inner, mask] : orders(made_by(y, "add", 2))) {
      if (mask.kind != Argument::Kind::Name) continue;
      if (std::optional<Scores> scores = masked(inner, {mask})) return scores;
    }
    const NodeDecl* select = made_by(y, "where", 3);
    for (size_t kept = 1; select != nullptr && kept <= 2; ++kept) {
      if (scalar(select->args[3 - kept], 2).value_or(0) > kAbsorbs) continue;
      std::vector<Argument> mask = select->args;
      mask[kept] = number(0);
      return masked(select->args[kept], mask);
    }
    return std::nullopt;
  }

  Argument untransposed(const Argument& keys) {
    const NodeDecl* transpose = made_by(keys, "transpose", 1);
    const Json* given = transpose != nullptr ? transpose->attributes.find("perm") : nullptr;
    if (given == nullptr || given->as_array().size() < 2) return add_node("keys", "transpose", {keys});
    Json::Array perm = given->as_array();
    std::swap(perm[perm.size() - 2], perm.back());
    return add_node("keys", "transpose", transpose->args, {{"perm", perm}});
  }

  // softmax(scale * q k^T + masks) v
  void match_attention() {
    const Argument weights = without_nan_guard(root_.args[0]);
    const NodeDecl* softmax = made_by(weights, "softmax", 1);
    if (softmax == nullptr) softmax = made_by(weights, "onnx.Softmax", 1);
    const std::optional<Scores> scores = softmax != nullptr ? scores_of(softmax->args[0], 2) : std::nullopt;
    if (!scores) return;
    const Json* axis = softmax->attributes.find("axis");
    if (!draft_.facts(named(scores->product->name)).is_last_axis(axis != nullptr ? axis->as_integer() : -1)) return;
    const Scaled q = unscaled(scores->product->args[0]);
    const Scaled keys = unscaled(scores->product->args[1]);
    const Argument v = root_.args[1];
    const auto is_vector = [&](const Argument& x) { return draft_.facts(x).rank.value_or(2) < 2; };
    const double scale = scores->scale * q.factor * keys.factor;
    if (std::ranges::any_of(std::array{q.x, keys.x, v}, is_vector) || !(scale > 0) || std::isinf(scale)) return;

    std::vector<Argument> args = {q.x, untransposed(keys.x), v};
    for (const std::vector<Argument>& mask : scores->masks) {
      const Argument term = mask.size() == 1 ? mask[0] : add_node("mask", "where", mask);
      if (args.size() == 3) {
        args.push_back(term);
      } else {
        args[3] = add_node("mask", "add", {args[3], term});
      }
    }
    become("attention", args, {{"scale", scale}});
  }

  NodeDecl& root_;
  Draft& draft_;
};

}  // namespace

void recognise(NodeDecl& node, Draft& draft) { Matcher(node, draft).run(); }

}  // namespace gradc::onnx
