#include "against/suspects.h"

#include <algorithm>
#include <cmath>

#include "against/lineup.h"
#include "against/measure.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::against {
namespace {

void add_norms(Lineup& lineup) {
  for (const char* name : {"eps", "epsilon"}) {
    if (const Json eps = lineup.attribute(name); eps.is_number())
      lineup.add_fitted_attribute("eps", name, eps.as_number(), 2 * eps.as_number() + 1e-4);
  }
  if (!lineup.is({"layer_norm", "rms_norm"})) return;
  if (lineup.name == "layer_norm") {
    lineup.add("norm", "they do not subtract the mean, as in an RMS norm",
               [has_bias = lineup.has_arg(2)](UnitEditor& editor) {
                 const Argument bias = has_bias ? editor.arg(2) : number(0);
                 editor.node().op = "rms_norm";
                 editor.node().args.resize(std::min<size_t>(editor.node().args.size(), 2));
                 editor.become("add", {editor.set_aside(), bias});
               });
  } else {
    lineup.add("norm", "they subtract the mean, as in a layer norm",
               [](UnitEditor& editor) { editor.node().op = "layer_norm"; });
  }
  if (lineup.has_arg(1)) {
    for (const int offset : {1, -1}) {
      lineup.add("norm", fmt::format("they scale by the weight {} 1", offset > 0 ? "plus" : "minus"),
                 [offset](UnitEditor& editor) {
                   editor.set_arg(1, editor.add("add", {editor.arg(1), number(offset)}));
                 });
    }
  }
  if (const NamedValue* x = lineup.value_at(0);
      lineup.name == "layer_norm" && x != nullptr && lineup.has_arg(1) && !x->shape.empty()) {
    const double factor = std::sqrt(1 - 1 / static_cast<double>(x->shape.back()));
    lineup.add("norm", "their variance is the unbiased one, which divides by n - 1", [factor](UnitEditor& editor) {
      editor.set_arg(1, editor.add("mul", {editor.arg(1), number(factor)}));
    });
  }
}

void add_activations(Lineup& lineup) {
  const bool is_gelu = lineup.is({"gelu", "BiasGelu", "FastGelu", "QuickGelu"});
  if (!is_gelu &&
      !lineup.is({"relu", "silu", "tanh", "sigmoid", "leaky_relu", "elu", "softplus", "HardSwish", "Mish", "clamp"}))
    return;
  const auto add_other = [&](const std::string& cause, const std::string& what,
                             std::function<void(UnitEditor&, const Argument&)> make) {
    lineup.add(cause, "they use " + what,
               [make = std::move(make), has_bias = is_gelu && lineup.has_arg(1)](UnitEditor& editor) {
                 make(editor, has_bias ? editor.add("add", {editor.arg(0), editor.arg(1)}) : editor.arg(0));
               });
  };
  const std::string of_gelu = is_gelu ? "gelu" : "activation";
  add_other(of_gelu, "the exact GELU, with erf",
            [](UnitEditor& editor, const Argument& x) { editor.become("gelu", {x}); });
  add_other(of_gelu, "the tanh approximation of GELU", [](UnitEditor& editor, const Argument& x) {
    editor.become("gelu", {x}, {{"approximate", "tanh"}});
  });
  add_other(of_gelu, "the quick GELU, x * sigmoid(1.702 * x)",
            [](UnitEditor& editor, const Argument& x) { editor.become("onnx.com.microsoft.QuickGelu", {x}); });
  for (const std::string op : {"relu", "silu", "tanh", "sigmoid", "elu", "onnx.HardSwish"}) {
    if (op != lineup.node.op)
      add_other("activation", std::string(short_op(op)),
                [op](UnitEditor& editor, const Argument& x) { editor.become(op, {x}); });
  }
  add_other("activation", "ReLU6", [](UnitEditor& editor, const Argument& x) {
    editor.become("clamp", {x}, {{"min", 0}, {"max", 6}});
  });
  add_other("activation", "no activation",
            [](UnitEditor& editor, const Argument& x) { editor.become("identity", {x}); });
  if (!lineup.is({"relu", "leaky_relu"})) return;
  const double slope = lineup.name == "relu" ? 0 : lineup.attribute("slope").as_number();
  lineup.add_fitted("activation", "slope below zero", slope, slope + 0.1, [](UnitEditor& editor, double value) {
    editor.become("leaky_relu", {editor.arg(0)}, {{"slope", value}});
  });
}

void add_weights(Lineup& lineup) {
  if (lineup.unit.product == Product::None) return;
  for (const size_t i : {0, 1}) {
    if (!lineup.is_weight(i)) continue;
    const auto add_form = [&](const std::string& description,
                              std::function<Argument(UnitEditor&, const Argument&)> form) {
      lineup.add("transposed_weight", description,
                 [i, form = std::move(form)](UnitEditor& editor) { editor.set_arg(i, form(editor, editor.arg(i))); });
    };
    add_form("their weight is transposed",
             [](UnitEditor& editor, const Argument& w) { return editor.reshaped_as(editor.add("transpose", {w}), w); });
    add_form("their weight is read as if it were stored transposed", [](UnitEditor& editor, const Argument& w) {
      return editor.add("transpose", {editor.reshaped_as(w, editor.add("transpose", {w}))});
    });
    if (lineup.unit.product != Product::Convolution) continue;
    add_form("their weight has its filters and channels transposed", [](UnitEditor& editor, const Argument& w) {
      return editor.reshaped_as(editor.add("transpose", {w}, {{"perm", Json::Array{1, 0, 2, 3}}}), w);
    });
    lineup.add("flipped_kernel", "their kernel is flipped, as in a true convolution",
               [i](UnitEditor& editor) { editor.set_arg(i, editor.flipped(editor.flipped(editor.arg(i), -1), -2)); });
  }
  const NamedValue* x = lineup.value_at(0);
  if (lineup.unit.product == Product::Convolution && x != nullptr && x->shape.size() > 1 && x->shape[1] == 3) {
    lineup.add("channel_order", "they take the channels in reverse, as BGR for RGB",
               [](UnitEditor& editor) { editor.set_arg(0, editor.flipped(editor.arg(0), 1)); });
  }
}

void add_attention(Lineup& lineup) {
  if (lineup.is({"softmax", "log_softmax"}) && lineup.value_at(0) != nullptr) {
    for (int64_t axis = -1; axis >= -std::ssize(lineup.value_at(0)->shape); --axis)
      lineup.add("axis", fmt::format("they take it along axis {}", axis),
                 [axis](UnitEditor& editor) { editor.set("axis", axis); });
  }
  if (lineup.op.find_attribute("scale") == nullptr || lineup.unit.product == Product::None) return;
  const Json given = lineup.attribute("scale");
  const NamedValue* q = lineup.value_at(0);
  if (q == nullptr || q->shape.empty()) return;
  const bool is_given = given.is_number() && given.as_number() != 0;
  const double scale = is_given ? given.as_number() : 1 / std::sqrt(static_cast<double>(q->shape.back()));
  lineup.add("scale", "they do not scale the scores", [](UnitEditor& editor) { editor.set("scale", 1.0); });
  lineup.add_fitted_attribute("scale", "scale", scale, 1.1 * scale);
  if (lineup.is({"attention", "SpelledAttention"}) && (lineup.has_arg(3) || lineup.has_arg(4)))
    lineup.add("mask", "they do not mask the scores", [](UnitEditor& editor) { editor.node().args.resize(3); });
}

void add_arithmetic(Lineup& lineup) {
  if ((lineup.unit.product != Product::None || lineup.name == "layer_norm") && lineup.is_weight(2) &&
      lineup.node.args.size() == 3)
    lineup.add("bias", "they add no bias", [](UnitEditor& editor) { editor.node().args.pop_back(); });
  if (!lineup.is({"add", "sub", "mul", "div", "pow"}) || !is_float(lineup.network[lineup.unit.outputs[0]].dtype))
    return;
  for (const size_t i : {1, 0}) {
    if (const std::optional<double> scalar = lineup.scalar_at(i)) {
      const bool is_eps = lineup.name == "add" && *scalar > 0 && *scalar <= 1e-2;
      lineup.add_fitted(is_eps ? "eps" : "constant", is_eps ? "eps" : "constant", *scalar, 1.1 * *scalar + 1e-4,
                        [i](UnitEditor& editor, double value) { editor.set_arg(i, number(value)); });
    } else if (lineup.name == "add" && lineup.value_at(1 - i) != nullptr) {
      lineup.add(lineup.is_weight(i) ? "bias" : "missing_term",
                 fmt::format("they do not add {}", in_quotes(lineup.node.args[i].name)), [i](UnitEditor& editor) {
                   editor.set_arg(i, editor.add("mul", {editor.arg(i), number(0)}));
                 });
    }
  }
  if (lineup.is({"sub", "div"}))
    lineup.add("operand_order", "they take the operands in the other order",
               [](UnitEditor& editor) { std::ranges::reverse(editor.node().args); });
}

// Whatever else the op lets one choose.
void add_settings(Lineup& lineup) {
  for (const Attribute& known : lineup.op.attributes) {
    const std::string name(known.name);
    const Json now = lineup.attribute(name);
    const auto add_choice = [&](const Json& other) {
      const std::string cause = name == "causal" || name == "is_causal"                         ? "mask"
                                : name.find("pad") != std::string::npos || lineup.name == "Pad" ? "padding"
                                                                                                : "attribute";
      lineup.add(cause, fmt::format("their {} is {}, and ours is {}", name, other.dump(), printable(now.dump())),
                 [name, other](UnitEditor& editor) { editor.set(name, other); });
    };
    if (known.type == AttributeType::Flag && now.is_bool() && name != "keepdims" && name != "broadcast")
      add_choice(!now.as_bool());
    if (now.is_integer() &&
        (name == "count_include_pad" || name == "ceil_mode" || name == "is_causal" || name == "correction"))
      add_choice(now.as_integer() == 0 ? 1 : 0);
    if (known.type == AttributeType::Number && now.is_number() && (name == "alpha" || name == "beta"))
      lineup.add_fitted_attribute("attribute", name, now.as_number(), 1.1 * now.as_number() + 0.01);
    for (const std::string_view choice : known.choices) {
      if (now.is_string() && now.as_string() != choice && name != "dtype") add_choice(choice);
    }
  }
}

void add_last_node(Lineup& lineup) {
  const NamedValue& result = lineup.network[lineup.unit.outputs[0]];
  const NamedValue* x = lineup.value_at(0);
  if (result.is_output && x != nullptr && x->shape == result.shape && x->dtype == result.dtype)
    lineup.add("last_node", "they stop before this node",
               [](UnitEditor& editor) { editor.become("identity", {editor.arg(0)}); });
}

void add_their_weights(Lineup& lineup, const TheirWeights& their_weights) {
  NamedTensors differing;
  std::vector<std::string> parts;
  for (const std::string& name : lineup.unit.weights) {
    const std::optional<Tensor> theirs = their_weights(name);
    if (!theirs) continue;
    const Tensor ours = lineup.network.weight(name);
    const double error = difference_of(ours, *theirs).strict_error();
    if (theirs->size() != ours.size() || !is_float(ours.dtype()) || !is_float(theirs->dtype()) || error == 0) continue;
    differing.emplace_back(name, theirs->decoded().converted(ours.dtype()).reshaped(ours.shape()));
    parts.push_back(fmt::format("their {} differs from ours by {:.2g}", in_quotes(name), error));
  }
  if (!differing.empty() && !lineup.unit.is_quantised)
    lineup.add("param", join(parts, ", and "),
               [differing](UnitEditor& editor) { editor.unit.other_weights = differing; });
}

}  // namespace

std::vector<Suspect> suspects_of(Network& network, const Unit& unit, const TheirWeights& their_weights) {
  if (unit.is_backward || !unit.nodes.back().bodies.empty()) return {};
  Lineup lineup(network, unit);
  for (const auto add : {add_norms, add_activations, add_weights, add_rope_suspects, add_padding_suspects,
                         add_attention, add_arithmetic, add_settings, add_last_node})
    add(lineup);
  if (their_weights) add_their_weights(lineup, their_weights);
  return std::move(lineup.suspects);
}

}  // namespace gradc::against
