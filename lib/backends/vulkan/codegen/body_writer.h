// A kernel's scalar body as GLSL. Instruction n becomes the variable vn.
//
// Maps, rows and epilogues all run it in passes over a thread's ITEMS runs of LANES elements, which the skeleton's
// position_of(item) locates. A pass does all its loads first, since a driver will not move a load above a store.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/vulkan/codegen/f16_shortcuts.h"
#include "backends/vulkan/codegen/indexer.h"

namespace gradc::vulkan {

struct Pass {
  std::vector<ValueId> computed{};  // In rising order.
  std::vector<ValueId> recalled{};  // From an earlier pass that kept them.
  std::vector<ValueId> kept{};      // Computed here, in arrays that outlive the pass.
  std::vector<ValueId> reduced{};   // Reduces, whose variables gather this thread's part.
  std::vector<const Store*> stores{};
};

class BodyWriter {
 public:
  // Runs lie along the indexer's last group. Positions in a pass are fields of `at`.
  BodyWriter(ShaderWriter& shader, const Body& body, Indexer indexer, int lanes);

  // The whole body as one pass.
  std::string write_all() const;
  std::string write(const Pass& pass) const;

  // Outside any pass.
  std::string write_instruction(ValueId id) const { return declare(id, expression(id, indexer_)); }
  std::string write_store(const Store& store) const { return indexer_.store(store.access, stored_value(store)); }

  // `function` of GLSL operands of compute type `type`.
  std::string apply(Function function, DType type, const std::vector<std::string>& operands) const;

 private:
  std::string declare(ValueId id, const std::string& value) const;
  std::string expression(ValueId id, const Indexer& indexer) const;
  std::string convert(const std::string& value, DType from, DType to) const;
  std::string stored_value(const Store& store) const;
  std::string write_load(ValueId id) const;
  bool is_quad(const Access& access) const;

  ShaderWriter& shader_;
  const Body& body_;
  Indexer indexer_;
  int lanes_;
  std::map<ValueId, Shortcut> shortcuts_;
  std::map<ValueId, std::string> literals_;  // A constant, the offset of an index, or the node of a check.
};

// Roughly how many machine instructions one run of the body takes.
int64_t cost_of(const Body& body);
// Whether runs of four along `group` would move any of the body's data in one piece.
bool gains_from_quads(const Body& body, const Shape& space, AxisRange group);

}  // namespace gradc::vulkan
