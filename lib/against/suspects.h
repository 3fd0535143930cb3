// The usual ways in which two runtimes come to disagree on a node, each as an edit that would make ours into theirs.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "against/unit_editor.h"

namespace gradc::against {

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
