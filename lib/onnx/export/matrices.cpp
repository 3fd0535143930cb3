// ONNX cannot factorise or solve, so these are loops with a pass for each row.
#include <algorithm>

#include "onnx/export/primitives.h"

namespace gradc::onnx::exporting {
namespace {

// Of x[batch, rows, columns]. The axis stays.
Wire line_at(Wire x, Wire position, int64_t axis) { return take(x, unsqueeze(position, {0}), axis); }

}  // namespace

Wires write_elimination(const Node& node, Wire x) {
  Writer& writer = *x.writer;
  const Wire row = unsqueeze(positions(writer.integer(node.shape[1])), {1});
  const Wire column = positions(writer.integer(node.shape[2]));
  const Wire in_order = op("Expand", {row, writer.integers({node.shape[0], node.shape[1], 1})});
  const auto step = [&](Wire k, const Wires& carried) {
    Wire a = carried[0];
    Wire origins = carried[1];
    if (node.as<prim::Eliminate>()->pivots) {
      const Wire magnitudes = where(row >= k, op("Abs", {line_at(a, k, 2)}), -1);
      const Wire best = op_giving(DType::I64, "ArgMax", {magnitudes}, {{"axis", 1}});
      const Wire swapped = where(equal(row, k), best, where(equal(row, best), k, row));
      a = op("GatherElements", {a, op("Expand", {swapped, shape_of(a)})}, {{"axis", 1}});
      origins = op("GatherElements", {origins, swapped}, {{"axis", 1}});
    }
    const Wire pivot_row = line_at(a, k, 1);
    const Wire pivot = line_at(pivot_row, k, 2);
    const Wire multipliers = where(equal(pivot, 0), 0, line_at(a, k, 2) / pivot);
    const Wire eliminated = where(equal(column, k), multipliers, a - multipliers * pivot_row);
    return Pass{.next = {where((row > k) & (column >= k), eliminated, a), origins}};
  };
  const Wires last = loop(writer.integer(std::min(node.shape[1], node.shape[2])), {}, {x, in_order}, step);
  return {last[0], as_type(squeeze(last[1], {2}), DType::I32)};
}

Wire write_substitution(const Node& node, Wire a, Wire b) {
  const prim::Substitute& how = *node.as<prim::Substitute>();
  const Wire rows = a.writer->integer(node.shape[1]);
  const Wire row = unsqueeze(positions(rows), {1});
  return loop(rows, {}, {b}, [&](Wire pass, const Wires& carried) {
    const Wire k = how.upper ? rows - 1 - pass : pass;
    const Wire factors = line_at(a, k, 2);
    Wire solved = line_at(carried[0], k, 1);
    if (!how.has_unit_diagonal) solved = solved / line_at(factors, k, 1);
    const Wire rest = where(how.upper ? row < k : row > k, carried[0] - factors * solved, carried[0]);
    return Pass{.next = {where(equal(row, k), solved, rest)}};
  })[0];
}

}  // namespace gradc::onnx::exporting
