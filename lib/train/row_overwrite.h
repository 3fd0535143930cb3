// Assignments to a slice, such as x[:, 0] = y. Exporters write one as a scatter among all rows, so its primitives seem
// to mix them.
#pragma once

#include <optional>

#include "train/row_flow.h"

namespace gradc {

// The rows' step in node `id`, if it ends a scatter that writes the same places in each row, from that row's updates.
// `flow` need only know the nodes before it.
std::optional<int64_t> step_of_overwrite(const RowFlow& flow, NodeId id);

}  // namespace gradc
