#include "against/suspects.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "against/measure.h"
#include "load/load.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::against {
namespace {

using Edit = std::function<void(UnitEditor&)>;

const std::vector<double> kUsualBases = {1e3, 1e4, 5e4, 1e5, 5e5, 1e6, 1e7};

Json list_of(const auto& numbers) { return Json::Array(numbers.begin(), numbers.end()); }

Argument reshaped_as(UnitEditor& editor, const Argument& x, const Argument& like) {
  return editor.add("onnx.Reshape", {x, editor.add("onnx.Shape", {like})});
}

Argument flipped(UnitEditor& editor, const Argument& x, int axis) {
  return editor.add("slice", {x}, {{"axis", axis}, {"step", -1}});
}

// The elements of each row, from [first][second] order to [second][first].
Argument regrouped(UnitEditor& editor, const Argument& x, int64_t first, int64_t second) {
  const Argument groups = editor.add("reshape", {x}, {{"shape", Json::Array{-1, first, second}}});
  return reshaped_as(editor, editor.add("transpose", {groups}), x);
}

class SuspectLister {
 public:
  SuspectLister(Network& network, const Unit& unit)
      : network_(network), unit_(unit), node_(unit.nodes.back()), op_(find_op(node_.op)), name_(short_op(node_.op)) {}

  std::vector<Suspect> list(const TheirWeights& their_weights) && {
    add_norms();
    add_activations();
    add_weights();
    add_rotations();
    add_paddings();
    add_attention();
    add_arithmetic();
    add_settings();
    if (their_weights) add_their_weights(their_weights);
    return std::move(suspects_);
  }

 private:
  bool is(std::initializer_list<std::string_view> ops) const { return std::ranges::find(ops, name_) != ops.end(); }
  bool has_arg(size_t index) const {
    return index < node_.args.size() && node_.args[index].kind != Argument::Kind::Absent;
  }
  bool is_weight(size_t index) const { return has_arg(index) && network_.is_weight(node_.args[index].name); }

  // Null if it is absent, or if the op has none of that name.
  Json attribute(std::string_view name) const {
    if (const Json* given = node_.attributes.find(name)) return *given;
    const Attribute* known = op_.find_attribute(name);
    return known != nullptr && !known->fallback.empty() ? parse_json(known->fallback) : Json();
  }

  const NamedValue* value_at(size_t index) const {
    const auto id = has_arg(index) && node_.args[index].kind == Argument::Kind::Name
                        ? network_.find(node_.args[index].name)
                        : std::nullopt;
    return id ? &network_[*id] : nullptr;
  }

  const Unit* maker_of(size_t index) const {
    const NamedValue* value = value_at(index);
    return value != nullptr && value->unit != kNoUnit ? &network_.unit(value->unit) : nullptr;
  }

  std::optional<double> scalar_at(size_t index) const {
    const Argument& arg = node_.args[index];
    if (arg.kind == Argument::Kind::Number) return arg.number.real;
    if (const NamedValue* value = value_at(index); value != nullptr && !value->varies && value->size() == 1)
      return value->plain->at(0).real;
    if (std::ranges::count(unit_.weights, arg.name) == 0 || element_count(network_.shape_of_tensor(arg.name)) != 1)
      return std::nullopt;
    return network_.weight(arg.name).at(0).real;
  }

  void add(std::string cause, std::string description, Edit edit) {
    suspects_.push_back({std::move(cause), std::move(description),
                         [edit = std::move(edit)](UnitEditor& editor, double) { edit(editor); }});
  }

  void add_fitted(std::string cause, const std::string& what, double ours, double other,
                  std::function<void(UnitEditor&, double)> edit) {
    suspects_.push_back({std::move(cause), fmt::format("their {} is {{}}, and ours is {:.4g}", what, ours),
                         std::move(edit), std::pair(ours, other)});
  }

  void add_fitted_attribute(std::string cause, const std::string& name, double ours, double other) {
    add_fitted(std::move(cause), name, ours, other,
               [name](UnitEditor& editor, double value) { editor.set(name, value); });
  }

  void add_norms() {
    for (const char* name : {"eps", "epsilon"}) {
      if (const Json eps = attribute(name); eps.is_number())
        add_fitted_attribute("eps", name, eps.as_number(), 2 * eps.as_number() + 1e-4);
    }
    if (!is({"layer_norm", "rms_norm"})) return;
    if (name_ == "layer_norm") {
      add("norm", "they do not subtract the mean, as in an RMS norm", [has_bias = has_arg(2)](UnitEditor& editor) {
        const Argument bias = has_bias ? editor.arg(2) : number(0);
        editor.node().op = "rms_norm";
        editor.node().args.resize(std::min<size_t>(editor.node().args.size(), 2));
        editor.become("add", {editor.set_aside(), bias});
      });
    } else {
      add("norm", "they subtract the mean, as in a layer norm",
          [](UnitEditor& editor) { editor.node().op = "layer_norm"; });
    }
    if (has_arg(1)) {
      for (const int offset : {1, -1}) {
        add("norm", fmt::format("they scale by the weight {} 1", offset > 0 ? "plus" : "minus"),
            [offset](UnitEditor& editor) {
              editor.set_arg(1, editor.add("add", {editor.arg(1), number(offset)}));
            });
      }
    }
    if (const NamedValue* x = value_at(0); name_ == "layer_norm" && x != nullptr && has_arg(1) && !x->shape.empty()) {
      const double factor = std::sqrt(1 - 1 / static_cast<double>(x->shape.back()));
      add("norm", "their variance is the unbiased one, which divides by n - 1", [factor](UnitEditor& editor) {
        editor.set_arg(1, editor.add("mul", {editor.arg(1), number(factor)}));
      });
    }
  }

  void add_activations() {
    const bool is_gelu = is({"gelu", "BiasGelu", "FastGelu", "QuickGelu"});
    if (!is_gelu &&
        !is({"relu", "silu", "tanh", "sigmoid", "leaky_relu", "elu", "softplus", "HardSwish", "Mish", "clamp"}))
      return;
    const auto add_other = [&](const std::string& cause, const std::string& what,
                               std::function<void(UnitEditor&, const Argument&)> make) {
      add(cause, "they use " + what, [make = std::move(make), has_bias = is_gelu && has_arg(1)](UnitEditor& editor) {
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
      if (op != node_.op)
        add_other("activation", std::string(short_op(op)),
                  [op](UnitEditor& editor, const Argument& x) { editor.become(op, {x}); });
    }
    add_other("activation", "ReLU6", [](UnitEditor& editor, const Argument& x) {
      editor.become("clamp", {x}, {{"min", 0}, {"max", 6}});
    });
    add_other("activation", "no activation",
              [](UnitEditor& editor, const Argument& x) { editor.become("identity", {x}); });
    if (!is({"relu", "leaky_relu"})) return;
    const double slope = name_ == "relu" ? 0 : attribute("slope").as_number();
    add_fitted("activation", "slope below zero", slope, slope + 0.1, [](UnitEditor& editor, double value) {
      editor.become("leaky_relu", {editor.arg(0)}, {{"slope", value}});
    });
  }

  void add_weights() {
    if (unit_.product == Product::None) return;
    for (const size_t i : {0, 1}) {
      if (!is_weight(i)) continue;
      const auto add_form = [&](const std::string& description,
                                std::function<Argument(UnitEditor&, const Argument&)> form) {
        add("transposed_weight", description,
            [i, form = std::move(form)](UnitEditor& editor) { editor.set_arg(i, form(editor, editor.arg(i))); });
      };
      add_form("their weight is transposed", [](UnitEditor& editor, const Argument& w) {
        return reshaped_as(editor, editor.add("transpose", {w}), w);
      });
      add_form("their weight is read as if it were stored transposed", [](UnitEditor& editor, const Argument& w) {
        return editor.add("transpose", {reshaped_as(editor, w, editor.add("transpose", {w}))});
      });
      if (unit_.product != Product::Convolution) continue;
      add_form("their weight has its filters and channels transposed", [](UnitEditor& editor, const Argument& w) {
        return reshaped_as(editor, editor.add("transpose", {w}, {{"perm", Json::Array{1, 0, 2, 3}}}), w);
      });
      add("flipped_kernel", "their kernel is flipped, as in a true convolution",
          [i](UnitEditor& editor) { editor.set_arg(i, flipped(editor, flipped(editor, editor.arg(i), -1), -2)); });
    }
    const NamedValue* x = value_at(0);
    if (unit_.product == Product::Convolution && x != nullptr && x->shape.size() > 1 && x->shape[1] == 3) {
      add("channel_order", "they take the channels in reverse, as BGR for RGB",
          [](UnitEditor& editor) { editor.set_arg(0, flipped(editor, editor.arg(0), 1)); });
    }
  }

  void add_rotations() {
    const std::string swapped = "their rope has its halves swapped, and so turns the other way";
    const std::string paired = "their rope pairs the elements the other way: neighbours against halves";
    if (is({"rope", "rotate", "RotaryEmbedding"})) {
      const Json now = attribute("interleaved");
      const Json other = now.is_bool() ? Json(!now.as_bool()) : Json(now.as_integer() == 0 ? 1 : 0);
      add("rope", paired, [other](UnitEditor& editor) { editor.set("interleaved", other); });
      const size_t sines = node_.op == "onnx.com.microsoft.RotaryEmbedding" ? 3 : 2;
      if (name_ != "rope") {
        add("rope", swapped,
            [sines](UnitEditor& editor) { editor.set_arg(sines, editor.add("neg", {editor.arg(sines)})); });
      } else {
        add_fitted_attribute("rope", "base", attribute("base").as_number(), 1.2 * attribute("base").as_number());
        suspects_.back().usual_settings = kUsualBases;
        // Turning the other way is turning the mirror image.
        if (const NamedValue* x = value_at(0); x != nullptr && !x->shape.empty()) {
          add("rope", swapped, [half = x->shape.back() / 2, are_neighbours = now.as_bool()](UnitEditor& editor) {
            const auto mirrored = [&](const Argument& y) {
              const Json shape = are_neighbours ? Json::Array{-1, 2, 1} : Json::Array{-1, 2, half};
              return reshaped_as(editor, flipped(editor, editor.add("reshape", {y}, {{"shape", shape}}), 1), y);
            };
            editor.set_arg(0, mirrored(editor.arg(0)));
            editor.become("identity", {mirrored(editor.set_aside())});
          });
        }
      }
      // A converter that reorders the weights' rows for one pairing leaves theirs in the order of the other.
      if (const NamedValue* x = value_at(0); x != nullptr && !x->shape.empty()) {
        for (const bool is_to_halves : {true, false}) {
          add("rope", paired + (is_to_halves ? "" : " "),
              [is_to_halves, half = x->shape.back() / 2, other](UnitEditor& editor) {
                const int64_t first = is_to_halves ? half : 2;
                editor.set_arg(0, regrouped(editor, editor.arg(0), first, 2 * half / first));
                editor.become("identity", {regrouped(editor, editor.set_aside(), 2 * half / first, first)});
              });
        }
      }
    }
    // Exporters spell a rope out, with concat(-second half, first half).
    const auto is_negated = [&](size_t index) { return maker_of(index) != nullptr && maker_of(index)->op == "neg"; };
    if (name_ == "concat" && node_.args.size() == 2 && (is_negated(0) || is_negated(1))) {
      add("rope", swapped, [](UnitEditor& editor) { editor.become("neg", {editor.set_aside()}); });
      const Edit swap = [](UnitEditor& editor) { std::ranges::reverse(editor.node().args); };
      add("rope", "their rope joins its halves in the other order", swap);
      add("rope", "their rope negates the first half in place, and does not swap the halves",
          [swap](UnitEditor& editor) {
            swap(editor);
            editor.become("neg", {editor.set_aside()});
          });
    } else if (name_ == "concat" && node_.args.size() == 2 && node_.args[0].name != node_.args[1].name) {
      add("operand_order", "they join the two parts in the other order",
          [](UnitEditor& editor) { std::ranges::reverse(editor.node().args); });
    }
    // Attention cannot tell if its queries and keys are both reordered, so another pairing is another order of what
    // goes into the rope.
    if (const NamedValue* x = name_ == "concat" && node_.args.size() == 2 ? halved_value() : nullptr) {
      const int64_t half = x->shape.back() / 2;
      const auto add_order = [&](const std::string& description,
                                 std::function<Argument(UnitEditor&, const Argument&)> order) {
        add("rope", description, [order = std::move(order)](UnitEditor& editor) {
          editor.become("identity", {order(editor, editor.set_aside())});
        });
        suspects_.back().edited_unit = x->unit;
      };
      add_order(swapped + " ", [half](UnitEditor& editor, const Argument& y) {
        return editor.add("roll", {y}, {{"shifts", half}, {"axis", -1}});
      });
      add_order(paired, [half](UnitEditor& editor, const Argument& y) { return regrouped(editor, y, half, 2); });
      add_order(paired + " ", [half](UnitEditor& editor, const Argument& y) { return regrouped(editor, y, 2, half); });
    }
    for (size_t i = 0; i < node_.args.size(); ++i) add_rope_base(i);
    if (is({"cos", "sin"})) add_base_of_angles();
  }

  // What a spelled-out rope cuts in two, a few steps of arithmetic before this node.
  const NamedValue* halved_value() const {
    constexpr int kMostSteps = 5;
    const Unit* unit = &unit_;
    for (int step = 0; step < kMostSteps; ++step) {
      const auto input = std::ranges::find_if(unit->inputs, [&](ValueId id) { return network_[id].varies; });
      if (input == unit->inputs.end() || network_[*input].unit == kNoUnit) break;
      const NamedValue& value = network_[*input];
      const std::string_view op = short_op(unit->op);
      if (op == "slice" || op == "Slice" || op == "split" || op == "Split")
        return value.shape.back() == 2 * network_[unit->outputs[0]].shape.back() ? &value : nullptr;
      unit = &network_.unit(value.unit);
    }
    return nullptr;
  }

  // A rope's frequencies are base^(-i / n), so another base raises them all to one power.
  void add_rope_base(size_t index) {
    constexpr int64_t kMostFrequencies = 512;
    const std::string& name = node_.args[index].name;
    if (std::ranges::count(unit_.weights, name) == 0) return;
    const int64_t count = element_count(network_.shape_of_tensor(name));
    if (count < 3 || count > kMostFrequencies) return;
    const std::vector<double> terms = network_.weight(name).reals();
    const double base = std::pow(terms[1], -static_cast<double>(count));
    if (terms[0] != 1 || !(base > 1) || std::abs(terms[2] / (terms[1] * terms[1]) - 1) > 1e-2) return;
    add_fitted("rope", "rope's base", base, 1.2 * base, [index, base](UnitEditor& editor, double value) {
      editor.set_arg(index, editor.add("pow", {editor.arg(index), number(std::log(value) / std::log(base))}));
    });
    suspects_.back().usual_settings = kUsualBases;
  }

  // An exporter may fold the frequencies into a table of angles, whose row for position 1 still shows them.
  void add_base_of_angles() {
    const NamedValue* value = value_at(0);
    if (value != nullptr ? value->varies : !is_weight(0) || unit_.nodes.size() > 1) return;
    const Tensor angles = value != nullptr ? *value->plain : network_.weight(node_.args[0].name);
    const int64_t width = angles.shape().empty() ? 0 : angles.shape().back();
    if (width < 4 || angles.size() < 2 * width) return;
    const std::vector<double> row = angles.reshaped({angles.size()}).rows(width, width).reals();
    const double base = std::pow(row[1], -static_cast<double>(row[width / 2] == 1 ? width / 2 : width));
    if (row[0] != 1 || !(base > 1) || std::ranges::min(row) <= 0) return;
    add_fitted("rope", "rope's base", base, 1.2 * base, [row, base](UnitEditor& editor, double other) {
      Json::Array factors;
      for (const double frequency : row)
        factors.emplace_back(std::pow(frequency, std::log(other) / std::log(base) - 1));
      editor.set_arg(0,
                     editor.add("mul", {editor.arg(0), {.kind = Argument::Kind::List, .name = Json(factors).dump()}}));
    });
    suspects_.back().usual_settings = kUsualBases;
  }

  // Before and after each axis of space, if the node states them.
  std::vector<std::pair<int64_t, int64_t>> stated_padding(size_t axes) const {
    const bool is_onnx = op_.find_attribute("pads") != nullptr;
    const Json given = attribute(is_onnx ? "pads" : "padding");
    std::vector<int64_t> amounts;
    if (given.is_integer()) amounts = {given.as_integer()};
    if (given.is_array() && std::ranges::all_of(given.as_array(), &Json::is_integer))
      std::ranges::transform(given.as_array(), std::back_inserter(amounts), &Json::as_integer);
    if (given.is_string() && given.as_string() == "same" && unit_.weights.size() > 0 &&
        network_.model().symbol(node_.args[1].name).is_tensor) {
      const Shape kernel = network_.shape_of_tensor(node_.args[1].name);
      for (const int64_t after : {0, 1}) {
        for (size_t i = 2; i < kernel.size(); ++i) amounts.push_back((kernel[i] - 1 + after) / 2);
      }
    }
    std::vector<std::pair<int64_t, int64_t>> pairs;
    for (size_t i = 0; i < axes && !amounts.empty(); ++i)
      pairs.emplace_back(amounts[i % amounts.size()], amounts[(i + axes) % amounts.size()]);
    return pairs;
  }

  void add_paddings() {
    const bool takes_largest = is({"max_pool2d", "MaxPool"});
    const NamedValue* x = value_at(0);
    if (is({"max_pool2d", "avg_pool2d"})) {
      add("pooling", takes_largest ? "they take the mean of each window" : "they take the largest of each window",
          [takes_largest](UnitEditor& editor) { editor.node().op = takes_largest ? "avg_pool2d" : "max_pool2d"; });
    }
    if (name_ == "pad")
      add_fitted_attribute("padding", "value", attribute("value").as_number(), attribute("value").as_number() + 1);
    if (x == nullptr || x->shape.size() < 3 ||
        !(takes_largest || is({"conv1d", "conv2d", "conv3d", "Conv", "FusedConv", "avg_pool2d", "AveragePool"})))
      return;
    using Pairs = std::vector<std::pair<int64_t, int64_t>>;
    const Pairs ours = stated_padding(x->shape.size() - 2);
    const char* key = op_.find_attribute("pads") != nullptr ? "pads" : "padding";
    const auto add_padding = [&](const std::string& description, const Pairs& pairs, const char* mode, double fill) {
      std::vector<int64_t> pads(2 * x->shape.size());
      for (size_t i = 0; i < pairs.size(); ++i) std::tie(pads[i + 2], pads[i + 2 + x->shape.size()]) = pairs[i];
      add("padding", description, [pads, mode, fill, key](UnitEditor& editor) {
        editor.set_arg(
            0, editor.add("onnx.Pad", {editor.arg(0)}, {{"pads", list_of(pads)}, {"mode", mode}, {"value", fill}}));
        editor.set(key, 0);
      });
    };
    if (ours.empty()) return;
    const double fill = takes_largest ? -std::numeric_limits<double>::infinity() : 0;
    const auto [before, after] = ours[0];
    if (before + after > 0) {
      add_padding("their padding reflects the border", ours, "reflect", 0);
      add_padding("their padding repeats the border", ours, "edge", 0);
      add_padding("their padding wraps around", ours, "wrap", 0);
      if (takes_largest) add_padding("their padding is zeros, and not -inf", ours, "constant", 0);
    }
    // With a stride, one less in all may give the same size, as TensorFlow's "SAME" does.
    std::vector<std::pair<int64_t, int64_t>> others = {{before - 1, after},     {before - 1, after + 1},
                                                       {before + 1, after - 1}, {before + after, 0},
                                                       {0, before + after},     {0, 0},
                                                       {before - 1, after - 1}, {before + 1, after + 1}};
    for (auto other = others.begin(); other != others.end(); ++other) {
      if (std::min(other->first, other->second) < 0 || *other == ours[0] ||
          std::find(others.begin(), other, *other) != other)
        continue;
      Pairs pairs = ours;
      for (auto& pair : pairs) pair = {pair.first + other->first - before, pair.second + other->second - after};
      add_padding(fmt::format("their padding is {} before and {} after, and ours is {} and {}", other->first,
                              other->second, before, after),
                  pairs, "constant", fill);
    }
    if (name_ == "avg_pool2d" && before > 0) {
      add("padding", "their mean does not count the padding", [](UnitEditor& editor) {
        NodeDecl counting = editor.node();
        const Argument ones = editor.add("add", {editor.add("mul", {editor.arg(0), number(0)}), number(1)});
        const Argument share = editor.add(counting.op, {ones}, counting.attributes.as_object());
        editor.become("div", {editor.set_aside(), share});
      });
    }
  }

  void add_attention() {
    if (is({"softmax", "log_softmax"}) && value_at(0) != nullptr) {
      for (int64_t axis = -1; axis >= -std::ssize(value_at(0)->shape); --axis)
        add("axis", fmt::format("they take it along axis {}", axis),
            [axis](UnitEditor& editor) { editor.set("axis", axis); });
    }
    if (op_.find_attribute("scale") == nullptr || unit_.product == Product::None) return;
    const Json given = attribute("scale");
    const NamedValue* q = value_at(0);
    if (q == nullptr || q->shape.empty()) return;
    const bool is_given = given.is_number() && given.as_number() != 0;
    const double scale = is_given ? given.as_number() : 1 / std::sqrt(static_cast<double>(q->shape.back()));
    add("scale", "they do not scale the scores", [](UnitEditor& editor) { editor.set("scale", 1.0); });
    add_fitted_attribute("scale", "scale", scale, 1.1 * scale);
    if (is({"attention", "SpelledAttention"}) && (has_arg(3) || has_arg(4)))
      add("mask", "they do not mask the scores", [](UnitEditor& editor) { editor.node().args.resize(3); });
  }

  void add_arithmetic() {
    if ((unit_.product != Product::None || name_ == "layer_norm") && is_weight(2) && node_.args.size() == 3)
      add("bias", "they add no bias", [](UnitEditor& editor) { editor.node().args.pop_back(); });
    if (!is({"add", "sub", "mul", "div", "pow"}) || !is_float(network_[unit_.outputs[0]].dtype)) return;
    for (const size_t i : {1, 0}) {
      if (const std::optional<double> scalar = scalar_at(i)) {
        const bool is_eps = name_ == "add" && *scalar > 0 && *scalar <= 1e-2;
        add_fitted(is_eps ? "eps" : "constant", is_eps ? "eps" : "constant", *scalar, 1.1 * *scalar + 1e-4,
                   [i](UnitEditor& editor, double value) { editor.set_arg(i, number(value)); });
      } else if (name_ == "add" && value_at(1 - i) != nullptr) {
        add(is_weight(i) ? "bias" : "missing_term", fmt::format("they do not add {}", in_quotes(node_.args[i].name)),
            [i](UnitEditor& editor) {
              editor.set_arg(i, editor.add("mul", {editor.arg(i), number(0)}));
            });
      }
    }
    if (is({"sub", "div"}))
      add("operand_order", "they take the operands in the other order",
          [](UnitEditor& editor) { std::ranges::reverse(editor.node().args); });
  }

  // Whatever else the op lets one choose.
  void add_settings() {
    for (const Attribute& known : op_.attributes) {
      const std::string name(known.name);
      const Json now = attribute(name);
      const auto add_choice = [&](const Json& other) {
        const std::string cause = name == "causal" || name == "is_causal"                   ? "mask"
                                  : name.find("pad") != std::string::npos || name_ == "Pad" ? "padding"
                                                                                            : "attribute";
        add(cause, fmt::format("their {} is {}, and ours is {}", name, other.dump(), printable(now.dump())),
            [name, other](UnitEditor& editor) { editor.set(name, other); });
      };
      if (known.type == AttributeType::Flag && now.is_bool() && name != "keepdims" && name != "broadcast")
        add_choice(!now.as_bool());
      if (now.is_integer() &&
          (name == "count_include_pad" || name == "ceil_mode" || name == "is_causal" || name == "correction"))
        add_choice(now.as_integer() == 0 ? 1 : 0);
      if (known.type == AttributeType::Number && now.is_number() && (name == "alpha" || name == "beta"))
        add_fitted_attribute("attribute", name, now.as_number(), 1.1 * now.as_number() + 0.01);
      for (const std::string_view choice : known.choices) {
        if (now.is_string() && now.as_string() != choice && name != "dtype") add_choice(choice);
      }
    }
  }

  void add_their_weights(const TheirWeights& their_weights) {
    NamedTensors differing;
    std::vector<std::string> parts;
    for (const std::string& name : unit_.weights) {
      const std::optional<Tensor> theirs = their_weights(name);
      if (!theirs) continue;
      const Tensor ours = network_.weight(name);
      const double error = difference_of(ours, *theirs).strict_error();
      if (theirs->size() != ours.size() || !is_float(ours.dtype()) || !is_float(theirs->dtype()) || error == 0)
        continue;
      differing.emplace_back(name, theirs->decoded().converted(ours.dtype()).reshaped(ours.shape()));
      parts.push_back(fmt::format("their {} differs from ours by {:.2g}", in_quotes(name), error));
    }
    if (!differing.empty() && !unit_.is_quantised)
      add("param", join(parts, ", and "), [differing](UnitEditor& editor) { editor.unit.other_weights = differing; });
  }

  Network& network_;
  const Unit& unit_;
  const NodeDecl& node_;
  const Op& op_;
  std::string_view name_;
  std::vector<Suspect> suspects_;
};

}  // namespace

Argument UnitEditor::add(std::string op, std::vector<Argument> args, Json::Object attributes) {
  unit.nodes.push_back(
      {fmt::format(" edit {}", unit.nodes.size()), std::move(op), std::move(args), std::move(attributes)});
  return named(unit.nodes.back().name);
}

void UnitEditor::become(std::string op, std::vector<Argument> args, Json::Object attributes) {
  node() = {node().name, std::move(op), std::move(args), std::move(attributes)};
}

Argument UnitEditor::set_aside() { return add(node().op, node().args, node().attributes.as_object()); }

std::vector<Suspect> suspects_of(Network& network, const Unit& unit, const TheirWeights& their_weights) {
  if (unit.is_backward || !unit.nodes.back().bodies.empty()) return {};
  return SuspectLister(network, unit).list(their_weights);
}

}  // namespace gradc::against
