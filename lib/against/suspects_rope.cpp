// Rotary positions, whether they are one op or are spelled out.
#include <algorithm>
#include <cmath>

#include "against/lineup.h"

namespace gradc::against {
namespace {

const std::vector<double> kUsualBases = {1e3, 1e4, 5e4, 1e5, 5e5, 1e6, 1e7};
const std::string kSwapped = "their rope has its halves swapped, and so turns the other way";
const std::string kPaired = "their rope pairs the elements the other way: neighbours against halves";

// The elements of each row, from [first][second] order to [second][first].
Argument regrouped(UnitEditor& editor, const Argument& x, int64_t first, int64_t second) {
  const Argument groups = editor.add("reshape", {x}, {{"shape", Json::Array{-1, first, second}}});
  return editor.reshaped_as(editor.add("transpose", {groups}), x);
}

void add_whole_rope(Lineup& lineup) {
  const Json now = lineup.attribute("interleaved");
  const Json other = now.is_bool() ? Json(!now.as_bool()) : Json(now.as_integer() == 0 ? 1 : 0);
  lineup.add("rope", kPaired, [other](UnitEditor& editor) { editor.set("interleaved", other); });
  const size_t sines = lineup.node.op == "onnx.com.microsoft.RotaryEmbedding" ? 3 : 2;
  if (lineup.name != "rope") {
    lineup.add("rope", kSwapped,
               [sines](UnitEditor& editor) { editor.set_arg(sines, editor.add("neg", {editor.arg(sines)})); });
  } else {
    lineup.add_fitted_attribute("rope", "base", lineup.attribute("base").as_number(),
                                1.2 * lineup.attribute("base").as_number());
    lineup.suspects.back().usual_settings = kUsualBases;
    // Turning the other way is turning the mirror image.
    if (const NamedValue* x = lineup.value_at(0); x != nullptr && !x->shape.empty()) {
      lineup.add("rope", kSwapped, [half = x->shape.back() / 2, are_neighbours = now.as_bool()](UnitEditor& editor) {
        const auto mirrored = [&](const Argument& y) {
          const Json shape = are_neighbours ? Json::Array{-1, 2, 1} : Json::Array{-1, 2, half};
          return editor.reshaped_as(editor.flipped(editor.add("reshape", {y}, {{"shape", shape}}), 1), y);
        };
        editor.set_arg(0, mirrored(editor.arg(0)));
        editor.become("identity", {mirrored(editor.set_aside())});
      });
    }
  }
  // A converter that reorders the weights' rows for one pairing leaves theirs in the order of the other.
  if (const NamedValue* x = lineup.value_at(0); x != nullptr && !x->shape.empty()) {
    for (const bool is_to_halves : {true, false}) {
      lineup.add("rope", kPaired + (is_to_halves ? "" : " "),
                 [is_to_halves, half = x->shape.back() / 2, other](UnitEditor& editor) {
                   const int64_t first = is_to_halves ? half : 2;
                   editor.set_arg(0, regrouped(editor, editor.arg(0), first, 2 * half / first));
                   editor.become("identity", {regrouped(editor, editor.set_aside(), 2 * half / first, first)});
                 });
    }
  }
}

// What a spelled-out rope cuts in two, a few steps of arithmetic before this node.
const NamedValue* halved_value(const Lineup& lineup) {
  constexpr int kMostSteps = 5;
  const Unit* unit = &lineup.unit;
  for (int step = 0; step < kMostSteps; ++step) {
    const auto input = std::ranges::find_if(unit->inputs, [&](NamedId id) { return lineup.network[id].varies; });
    if (input == unit->inputs.end() || lineup.network[*input].unit.is_none()) break;
    const NamedValue& value = lineup.network[*input];
    const std::string_view op = short_op(unit->op);
    if (op == "slice" || op == "Slice" || op == "split" || op == "Split")
      return value.shape.back() == 2 * lineup.network[unit->outputs[0]].shape.back() ? &value : nullptr;
    unit = &lineup.network.unit(value.unit);
  }
  return nullptr;
}

// Exporters spell a rope out, with concat(-second half, first half).
void add_spelled_rope(Lineup& lineup) {
  const auto is_negated = [&](size_t index) {
    return lineup.maker_of(index) != nullptr && lineup.maker_of(index)->op == "neg";
  };
  if (lineup.name == "concat" && lineup.node.args.size() == 2 && (is_negated(0) || is_negated(1))) {
    lineup.add("rope", kSwapped, [](UnitEditor& editor) { editor.become("neg", {editor.set_aside()}); });
    const Lineup::Edit swap = [](UnitEditor& editor) { std::ranges::reverse(editor.node().args); };
    lineup.add("rope", "their rope joins its halves in the other order", swap);
    lineup.add("rope", "their rope negates the first half in place, and does not swap the halves",
               [swap](UnitEditor& editor) {
                 swap(editor);
                 editor.become("neg", {editor.set_aside()});
               });
  } else if (lineup.name == "concat" && lineup.node.args.size() == 2 &&
             lineup.node.args[0].name != lineup.node.args[1].name) {
    lineup.add("operand_order", "they join the two parts in the other order",
               [](UnitEditor& editor) { std::ranges::reverse(editor.node().args); });
  }
  // Attention cannot tell if its queries and keys are both reordered, so another pairing is another order of what
  // goes into the rope.
  if (const NamedValue* x = lineup.name == "concat" && lineup.node.args.size() == 2 ? halved_value(lineup) : nullptr) {
    const int64_t half = x->shape.back() / 2;
    const auto add_order = [&](const std::string& description,
                               std::function<Argument(UnitEditor&, const Argument&)> order) {
      lineup.add("rope", description, [order = std::move(order)](UnitEditor& editor) {
        editor.become("identity", {order(editor, editor.set_aside())});
      });
      lineup.suspects.back().edited_unit = x->unit;
    };
    add_order(kSwapped + " ", [half](UnitEditor& editor, const Argument& y) {
      return editor.add("roll", {y}, {{"shifts", half}, {"axis", -1}});
    });
    add_order(kPaired, [half](UnitEditor& editor, const Argument& y) { return regrouped(editor, y, half, 2); });
    add_order(kPaired + " ", [half](UnitEditor& editor, const Argument& y) { return regrouped(editor, y, 2, half); });
  }
}

// A rope's frequencies are base^(-i / n), so another base raises them all to one power.
void add_rope_base(Lineup& lineup, size_t index) {
  constexpr int64_t kMostFrequencies = 512;
  const std::string& name = lineup.node.args[index].name;
  if (std::ranges::count(lineup.unit.weights, name) == 0) return;
  const int64_t count = element_count(lineup.network.shape_of_tensor(name));
  if (count < 3 || count > kMostFrequencies) return;
  const std::vector<double> terms = lineup.network.weight(name).reals();
  const double base = std::pow(terms[1], -static_cast<double>(count));
  if (terms[0] != 1 || !(base > 1) || std::abs(terms[2] / (terms[1] * terms[1]) - 1) > 1e-2) return;
  lineup.add_fitted("rope", "rope's base", base, 1.2 * base, [index, base](UnitEditor& editor, double value) {
    editor.set_arg(index, editor.add("pow", {editor.arg(index), number(std::log(value) / std::log(base))}));
  });
  lineup.suspects.back().usual_settings = kUsualBases;
}

// An exporter may fold the frequencies into a table of angles, whose row for position 1 still shows them.
void add_base_of_angles(Lineup& lineup) {
  const NamedValue* value = lineup.value_at(0);
  if (value != nullptr ? value->varies : !lineup.is_weight(0) || lineup.unit.nodes.size() > 1) return;
  const Tensor angles = value != nullptr ? *value->plain : lineup.network.weight(lineup.node.args[0].name);
  const int64_t width = angles.shape().empty() ? 0 : angles.shape().back();
  if (width < 4 || angles.size() < 2 * width) return;
  const std::vector<double> row = angles.reshaped({angles.size()}).rows(width, width).reals();
  const double base = std::pow(row[1], -static_cast<double>(row[width / 2] == 1 ? width / 2 : width));
  if (row[0] != 1 || !(base > 1) || std::ranges::min(row) <= 0) return;
  lineup.add_fitted("rope", "rope's base", base, 1.2 * base, [row, base](UnitEditor& editor, double other) {
    Json::Array factors;
    for (const double frequency : row) factors.emplace_back(std::pow(frequency, std::log(other) / std::log(base) - 1));
    editor.set_arg(0, editor.add("mul", {editor.arg(0), {.kind = Argument::Kind::List, .name = Json(factors).dump()}}));
  });
  lineup.suspects.back().usual_settings = kUsualBases;
}

}  // namespace

void add_rope_suspects(Lineup& lineup) {
  if (lineup.is({"rope", "rotate", "RotaryEmbedding"})) add_whole_rope(lineup);
  add_spelled_rope(lineup);
  for (size_t i = 0; i < lineup.node.args.size(); ++i) add_rope_base(lineup, i);
  if (lineup.is({"cos", "sin"})) add_base_of_angles(lineup);
}

}  // namespace gradc::against
