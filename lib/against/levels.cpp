#include "against/levels.h"

#include <algorithm>
#include <map>

#include "against/network.h"

namespace gradc::against {
namespace {

// Which argument is the scale of the result. Its zero point is the next.
std::optional<size_t> place_of_scale(const NodeDecl& node) {
  static const std::map<std::string_view, size_t> kPlaces = {{"QLinearConv", 6},
                                                             {"QLinearMatMul", 6},
                                                             {"QLinearAdd", 6},
                                                             {"QLinearMul", 6},
                                                             {"QGemm", 7},
                                                             {"QLinearWhere", 7},
                                                             {"QLinearSigmoid", 3},
                                                             {"QLinearLeakyRelu", 3},
                                                             {"QLinearSoftmax", 3},
                                                             {"QLinearAveragePool", 3},
                                                             {"QLinearGlobalAveragePool", 3},
                                                             {"QLinearConcat", 0}};
  const auto found = kPlaces.find(short_op(node.op));
  if (found == kPlaces.end() || found->second + 1 >= node.args.size()) return std::nullopt;
  return node.args[found->second + 1].kind == Argument::Kind::Name ? std::optional(found->second) : std::nullopt;
}

// ONNX Runtime's quantiser names the bytes after the float that they stand for.
std::string name_of_float(const Model& model, std::string name) {
  constexpr std::string_view kSuffix = "_quantized";
  if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
  while (model.symbols.contains(name)) name += ".dequantised";
  return name;
}

}  // namespace

std::shared_ptr<const Model> with_levels_as_floats(std::shared_ptr<const Model> model,
                                                   const std::function<bool(const std::string&)>& is_kept) {
  const auto is_rewritten = [&](const NodeDecl& node) { return place_of_scale(node) && !is_kept(node.name); };
  if (std::ranges::none_of(model->nodes, is_rewritten)) return model;
  auto result = std::make_shared<Model>(*model);
  std::map<std::string, std::string> requantised;
  result->nodes.clear();
  for (NodeDecl node : model->nodes) {
    const bool dequantises = short_op(node.op) == "DequantizeLinear";
    for (Argument& arg : node.args) {
      const auto found = requantised.find(arg.name);
      if (arg.kind == Argument::Kind::Name && found != requantised.end() && !dequantises) arg.name = found->second;
    }
    result->nodes.push_back(node);
    if (!is_rewritten(node)) continue;
    const size_t place = place_of_scale(node).value();
    const Argument &scale = node.args[place], &zero = node.args[place + 1];
    const std::string floats = name_of_float(*model, node.name);
    const std::string bytes = requantised[node.name] = name_of_float(*model, floats + ".levels");
    result->nodes.push_back({floats, "onnx.DequantizeLinear", {named(node.name), scale, zero}});
    result->nodes.push_back({bytes, "onnx.QuantizeLinear", {named(floats), scale, zero}});
  }
  result->link();
  return result;
}

}  // namespace gradc::against
