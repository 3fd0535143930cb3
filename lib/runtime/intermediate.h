// A value inside one of the user's nodes, such as the sum within a mean, named so that it can be found at any batch
// size.
#pragma once

#include <optional>
#include <string>

#include "graph/graph.h"

namespace gradc {

struct Intermediate {
  struct Place {
    size_t primitive;  // Its index in Primitive.
    size_t ordinal;    // Among the node's primitives of that kind.
    bool operator==(const Place&) const = default;
  };

  std::string name;
  std::optional<Place> place{};  // With none, it is the named value itself.
  bool operator==(const Intermediate&) const = default;
};

// Views, reshapes and plain aliases come and go with the sizes, so they cannot be intermediates.
bool can_be_intermediate(const Node& node);
NodeId behind_views(const Graph& graph, NodeId id);  // The nearest that can be one.
Intermediate intermediate_at(const Graph& graph, NodeId id);
NodeId find_intermediate(const Graph& graph, const Intermediate& intermediate);  // It needs a place.

}  // namespace gradc
