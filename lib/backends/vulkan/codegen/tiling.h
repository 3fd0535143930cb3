// How a product is cut among workgroups: a table of tile shapes, and a cost model that picks one. The choice depends
// only on the product, the device and its tuning file, so results repeat.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "device/tunable.h"
#include "tensor/dtype.h"

namespace gradc::vulkan {

struct Capabilities;

// What multiplies: the ordinary units, the matrix units, or those from a packed operand b. See shaders/packed.glsl.
enum class Units : uint8_t { Plain, Matrices, Packed };

struct Tiling {
  Units units;
  int rows, columns, depth;     // Of a workgroup's tile, and of each step.
  int part_rows, part_columns;  // The sums of one thread, or with matrix units of one subgroup.
  int slices;                   // Sets of threads that share each step's depth.
  int stages;                   // Steps that shared memory holds.
  // As measured on one compute unit: the workgroups that it holds, and its multiply-adds in a cycle with them and with
  // one.
  int resident;
  double rate, lone_rate;

  std::string name() const;
  bool uses_matrices() const { return units != Units::Plain; }
  bool packs_b() const { return units == Units::Packed; }
  // Whether a thread needs nearly 256 registers.
  bool has_wide_part() const { return !uses_matrices() && part_rows * part_columns > 64; }
  int parts() const { return rows / part_rows * (columns / part_columns); }
  int threads(int subgroup_size) const;
  // In units of 16 bytes, or for f64 of 32. Matrix operands keep their direction, which decides their padding.
  int shared_quads(const Capabilities& device, bool a_along_depth, bool b_along_depth) const;
};

const std::vector<Tiling>& all_tilings();

// Whether the device's matrix units can take a tile that is shared among this many subgroups, in parts of this size.
bool suits_matrices(int subgroups, int part_rows, int part_columns, const Capabilities& device);

struct ProductShape {
  DType dtype;
  int64_t batch, rows, columns, depth;
  bool a_along_depth, b_along_depth;  // Which way each operand runs in memory.
  bool a_has_quads, b_has_quads;      // Whether each can be read four elements at a time.
  int64_t room_to_pack_b;             // The elements that a packed copy may have. 0 if there may be none.

  // The elements of a packed copy of b, with its padding.
  int64_t packed_size(const Tiling& tiling, const Capabilities& device) const;
  bool is_vectorized() const { return a_has_quads && b_has_quads; }
  std::string name() const;
  double multiply_adds() const { return static_cast<double>(batch * rows * columns) * static_cast<double>(depth); }
};

struct ProductPlan {
  std::optional<Tiling> tiling;  // None where each result is best done as a row's reduction.
  int64_t splits = 1;            // Of the depth, among workgroups whose sums a second dispatch adds.
  int64_t steps = 1;             // In each split.
};

// `other_multiply_adds` are those of the products that run beside this one.
ProductPlan plan_product(const ProductShape& shape, const Capabilities& device, double other_multiply_adds);
TileOptions tile_options_of(const ProductShape& shape, const Capabilities& device);

}  // namespace gradc::vulkan
