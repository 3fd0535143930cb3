#include "against/unit_editor.h"

#include <fmt/format.h>

namespace gradc::against {

Argument UnitEditor::add(std::string op, std::vector<Argument> args, Json::Object attributes) {
  unit.nodes.push_back(
      {fmt::format(" edit {}", unit.nodes.size()), std::move(op), std::move(args), std::move(attributes)});
  return named(unit.nodes.back().name);
}

void UnitEditor::become(std::string op, std::vector<Argument> args, Json::Object attributes) {
  node() = {node().name, std::move(op), std::move(args), std::move(attributes)};
}

Argument UnitEditor::set_aside() { return add(node().op, node().args, node().attributes.as_object()); }

Argument UnitEditor::reshaped_as(const Argument& x, const Argument& like) {
  return add("onnx.Reshape", {x, add("onnx.Shape", {like})});
}

Argument UnitEditor::flipped(const Argument& x, int axis) { return add("slice", {x}, {{"axis", axis}, {"step", -1}}); }

}  // namespace gradc::against
