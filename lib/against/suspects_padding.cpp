// The windows of convolutions and pooling, and what lies beyond their borders.
#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <tuple>

#include "against/lineup.h"

namespace gradc::against {
namespace {

Json list_of(const auto& numbers) { return Json::Array(numbers.begin(), numbers.end()); }

// Before and after each axis of space, if the node states them.
std::vector<std::pair<int64_t, int64_t>> stated_padding(const Lineup& lineup, size_t axes) {
  const bool is_onnx = lineup.op.find_attribute("pads") != nullptr;
  const Json given = lineup.attribute(is_onnx ? "pads" : "padding");
  std::vector<int64_t> amounts;
  if (given.is_integer()) amounts = {given.as_integer()};
  if (given.is_array() && std::ranges::all_of(given.as_array(), &Json::is_integer))
    std::ranges::transform(given.as_array(), std::back_inserter(amounts), &Json::as_integer);
  if (given.is_string() && given.as_string() == "same" && lineup.unit.weights.size() > 0 &&
      lineup.network.model().symbol(lineup.node.args[1].name).is_tensor) {
    const Shape kernel = lineup.network.shape_of_tensor(lineup.node.args[1].name);
    for (const int64_t after : {0, 1}) {
      for (size_t i = 2; i < kernel.size(); ++i) amounts.push_back((kernel[i] - 1 + after) / 2);
    }
  }
  std::vector<std::pair<int64_t, int64_t>> pairs;
  for (size_t i = 0; i < axes && !amounts.empty(); ++i)
    pairs.emplace_back(amounts[i % amounts.size()], amounts[(i + axes) % amounts.size()]);
  return pairs;
}

}  // namespace

void add_padding_suspects(Lineup& lineup) {
  const bool takes_largest = lineup.is({"max_pool2d", "MaxPool"});
  const NamedValue* x = lineup.value_at(0);
  if (lineup.is({"max_pool2d", "avg_pool2d"})) {
    lineup.add("pooling", takes_largest ? "they take the mean of each window" : "they take the largest of each window",
               [takes_largest](UnitEditor& editor) { editor.node().op = takes_largest ? "avg_pool2d" : "max_pool2d"; });
  }
  if (lineup.name == "pad")
    lineup.add_fitted_attribute("padding", "value", lineup.attribute("value").as_number(),
                                lineup.attribute("value").as_number() + 1);
  if (x == nullptr || x->shape.size() < 3 ||
      !(takes_largest || lineup.is({"conv1d", "conv2d", "conv3d", "Conv", "FusedConv", "avg_pool2d", "AveragePool"})))
    return;
  using Pairs = std::vector<std::pair<int64_t, int64_t>>;
  const Pairs ours = stated_padding(lineup, x->shape.size() - 2);
  const char* key = lineup.op.find_attribute("pads") != nullptr ? "pads" : "padding";
  const auto add_padding = [&](const std::string& description, const Pairs& pairs, const char* mode, double fill) {
    std::vector<int64_t> pads(2 * x->shape.size());
    for (size_t i = 0; i < pairs.size(); ++i) std::tie(pads[i + 2], pads[i + 2 + x->shape.size()]) = pairs[i];
    lineup.add("padding", description, [pads, mode, fill, key](UnitEditor& editor) {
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
  if (lineup.name == "avg_pool2d" && before > 0) {
    lineup.add("padding", "their mean does not count the padding", [](UnitEditor& editor) {
      NodeDecl counting = editor.node();
      const Argument ones = editor.add("add", {editor.add("mul", {editor.arg(0), number(0)}), number(1)});
      const Argument share = editor.add(counting.op, {ones}, counting.attributes.as_object());
      editor.become("div", {editor.set_aside(), share});
    });
  }
}

}  // namespace gradc::against
