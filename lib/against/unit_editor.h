// Changes a copy of a forward unit.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "against/network.h"

namespace gradc::against {

class UnitEditor {
 public:
  explicit UnitEditor(Unit of) : unit(std::move(of)), own_(unit.nodes.size() - 1) {}

  NodeDecl& node() { return unit.nodes[own_]; }
  Argument arg(size_t index) { return node().args[index]; }
  void set_arg(size_t index, Argument value) { node().args[index] = std::move(value); }
  void set(std::string_view attribute, Json value) { node().attributes.set(attribute, std::move(value)); }
  Argument add(std::string op, std::vector<Argument> args, Json::Object attributes = {});
  void become(std::string op, std::vector<Argument> args, Json::Object attributes = {});
  // Moves the node's work to a new one, whose result the node may then go on from.
  Argument set_aside();

  Argument reshaped_as(const Argument& x, const Argument& like);
  Argument flipped(const Argument& x, int axis);

  Unit unit;

 private:
  size_t own_;
};

}  // namespace gradc::against
