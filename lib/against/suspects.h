// The usual ways in which two runtimes come to disagree on a node, each as an edit that would make ours into theirs.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "against/network.h"

namespace gradc::against {

// Changes a copy of a forward unit.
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

  Unit unit;

 private:
  size_t own_;
};

struct Suspect {
  std::string cause;  // The kind, for scripts: "eps".
  // What they do, for a person. Units with equal descriptions are edited together too, so spaces at the end tell
  // apart edits that read alike. "{}" stands for the setting.
  std::string description;
  std::function<void(UnitEditor&, double setting)> edit;
  // Of a number that is to be fitted: ours, and another to start from.
  std::optional<std::pair<double, double>> setting{};
  std::vector<double> usual_settings{};  // To try first, where a fit may not find its way.

  std::optional<UnitId> edited_unit{};  // If it is not the one that is blamed.
};

using TheirWeights = std::function<std::optional<Tensor>(const std::string& name)>;

// The likeliest first. `their_weights` may be empty.
std::vector<Suspect> suspects_of(Network& network, const Unit& unit, const TheirWeights& their_weights);

}  // namespace gradc::against
