// A value inside one of the user's nodes, such as the sum within a mean, named so that it can be found at any batch
// size.
#pragma once

#include <optional>
#include <string>

#include "graph/graph.h"

namespace gradc {

struct Tap {
  struct Place {
    size_t primitive;  // Its index in Primitive.
    size_t ordinal;    // Among the node's primitives of that kind.
    bool operator==(const Place&) const = default;
  };

  std::string name;
  std::optional<Place> place{};  // With none, it is the named value itself.
  bool operator==(const Tap&) const = default;
};

// Views, reshapes and plain aliases come and go with the sizes, so they cannot be tapped.
bool can_be_tapped(const Node& node);
Tap tap_of(const Graph& graph, NodeId id);
NodeId find_tapped(const Graph& graph, const Tap& tap);  // Of a tap with a place, whose node has been built.

}  // namespace gradc
