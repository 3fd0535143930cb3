// softmax(scale * q k^T, under any masks) v
#include <algorithm>
#include <array>

#include "onnx/operators/table.h"
#include "onnx/patterns/matcher.h"

namespace gradc::onnx {
namespace {

constexpr int kMostMasks = 3;

// scores + value, or where(condition, scores, value), or that with its last two the other way round.
struct Masking {
  enum class Kind : uint8_t { Adds, KeepsWhereTrue, KeepsWhereFalse };
  Kind kind;
  Argument value;
  Argument condition{};
};

struct Scores {
  const NodeDecl* product;
  double scale;
  std::vector<Masking> maskings{};  // The innermost first.
};

// Any run of maskings as where(keep, scores, 0) + mask. Either may be absent.
struct Masks {
  Argument mask = absent();
  Argument keep = absent();
};

bool is_given(const Argument& x) { return x.kind != Argument::Kind::Absent; }

class AttentionMatcher : Matcher {
 public:
  using Matcher::Matcher;

  void run() {
    const std::optional<Argument> guarded = behind_nan_guard(root_.args[0]);
    const Argument weights = guarded.value_or(root_.args[0]);
    const NodeDecl* softmax = made_by(weights, "softmax", 1);
    if (softmax == nullptr) softmax = made_by(weights, "onnx.Softmax", 1);
    const std::optional<Scores> scores = softmax != nullptr ? scores_of(softmax->args[0], kMostMasks) : std::nullopt;
    const std::optional<DType> dtype = builder_.info(weights).dtype;
    if (!scores || !dtype) return;
    const Scaled q = unscaled(scores->product->args[0]);
    const Scaled keys = unscaled(scores->product->args[1]);
    const Argument v = root_.args[1];
    const double scale = scores->scale * q.factor * keys.factor;
    const Json* given_axis = softmax->attributes.find("axis");
    const int64_t axis = given_axis != nullptr ? given_axis->as_integer() : -1;
    const ValueInfo& masked = builder_.info(softmax->args[0]);
    const std::array operands = {builder_.info(q.x), builder_.info(keys.x), builder_.info(v)};
    const bool has_vector = std::ranges::any_of(operands, [](const ValueInfo& x) { return x.rank && x.rank < 2; });
    if (scale <= 0 || has_vector || (!masked.is_last_axis(axis) && (masked.rank || axis < 0))) return;

    const Masks masks = combined(scores->maskings, *dtype);
    std::vector<Argument> args = {q.x, keys.x, v, masks.mask, masks.keep};
    while (!is_given(args.back())) args.pop_back();
    Json::Object attributes = {{"scale", scale}, {"softmax", guarded ? "guarded" : "plain"}};
    if (!masked.is_last_axis(axis) || !std::ranges::all_of(operands, &ValueInfo::is_matrix)) {
      // The ranks that would decide it are known only when the graph is built.
      std::ranges::copy(softmax->attributes.as_object(), std::back_inserter(attributes));
      become(std::string(kSpelledAttention), args, attributes);
      return;
    }
    args[1] = untransposed(keys.x);
    if (!scores->maskings.empty()) attributes.emplace_back("broadcast", true);
    become("attention", args, attributes);
  }

 private:
  // p, where `y` is where(isnan(p), 0, p).
  std::optional<Argument> behind_nan_guard(const Argument& y) const {
    const NodeDecl* guard = made_by(y, "where", 3);
    const NodeDecl* test = guard != nullptr ? made_by(guard->args[0], "onnx.IsNaN", 1) : nullptr;
    if (test == nullptr || scalar(guard->args[1], 1) != 0 || !same(test->args[0], guard->args[2])) return std::nullopt;
    return guard->args[2];
  }

  std::optional<Scores> scores_of(const Argument& y, int most_masks, bool is_rounded = false) const {
    const Scaled scaled = unscaled(y);
    if (const NodeDecl* product = made_by(scaled.x, "matmul", 2)) return Scores{product, scaled.factor};
    if (most_masks == 0) return std::nullopt;
    std::vector<std::pair<Argument, Masking>> readings;
    // A cast to f16 or bf16 rounds a sum, and so may lose the score beside a low mask. The kernel would keep it.
    const NodeDecl* last = builder_.producer(y);
    const std::optional<DType> dtype = builder_.info(y).dtype;
    is_rounded |= last != nullptr && last->op == "cast" && dtype && is_narrow(*dtype);
    for (const auto& [inner, value] : orders(is_rounded ? nullptr : made_by(y, "add", 2))) {
      if (value.kind == Argument::Kind::Name) readings.push_back({inner, {Masking::Kind::Adds, value}});
    }
    const NodeDecl* select = made_by(y, "where", 3);
    if (select != nullptr && builder_.info(select->args[0]).dtype == DType::Bool) {
      const std::vector<Argument>& args = select->args;
      readings = {{args[1], {Masking::Kind::KeepsWhereTrue, args[2], args[0]}},
                  {args[2], {Masking::Kind::KeepsWhereFalse, args[1], args[0]}}};
    }
    for (const auto& [inner, masking] : readings) {
      std::optional<Scores> scores = scores_of(inner, most_masks - 1, is_rounded);
      if (!scores) continue;
      scores->maskings.push_back(masking);
      return scores;
    }
    return std::nullopt;
  }

  Masks combined(const std::vector<Masking>& maskings, DType dtype) {
    Masks masks;
    for (const auto& [kind, value, condition] : maskings) {
      if (kind == Masking::Kind::Adds) {
        masks.mask = is_given(masks.mask) ? add_node("mask", "add", {masks.mask, value}) : value;
        continue;
      }
      const Argument kept = kind == Masking::Kind::KeepsWhereTrue ? condition : add_node("keep", "not", {condition});
      masks.keep = is_given(masks.keep) ? add_node("keep", "and", {masks.keep, kept}) : kept;
      // A tensor, since a `where` of two numbers would be f32.
      const Argument so_far = is_given(masks.mask) ? masks.mask : add_constant("zero", Tensor(dtype, {}));
      masks.mask = add_node("mask", "where", {kept, so_far, value});
    }
    return masks;
  }

  Argument untransposed(const Argument& keys) {
    const NodeDecl* transpose = made_by(keys, "transpose", 1);
    const Json* given = transpose != nullptr ? transpose->attributes.find("perm") : nullptr;
    if (given == nullptr || given->as_array().size() < 2) return add_node("keys", "transpose", {keys});
    Json::Array perm = given->as_array();
    std::swap(perm[perm.size() - 2], perm.back());
    return add_node("keys", "transpose", transpose->args, {{"perm", perm}});
  }
};

}  // namespace

void recognise_attention(NodeDecl& product, ModelBuilder& builder) { AttentionMatcher(product, builder).run(); }

}  // namespace gradc::onnx
