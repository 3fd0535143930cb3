// What Routines::substitute is given: some columns of a triangular system.
#pragma once

#include <cstddef>
#include <cstdint>

#include "graph/primitive.h"

namespace gradc::cpu {

struct TriangularSystem {
  static constexpr int kPanelVectors = 2;

  prim::Substitute triangle;
  int64_t rows;
  int64_t columns;  // At most a panel.
  int64_t pitch;    // Of b and x, in elements.
  const std::byte* a;
  const std::byte* b;
  std::byte* x;
  std::byte* room;  // A panel for each row.
};

}  // namespace gradc::cpu
