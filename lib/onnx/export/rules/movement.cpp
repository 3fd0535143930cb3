// Ops that rearrange, pick or count elements.
#include <algorithm>
#include <cmath>

#include "onnx/export/rules.h"
#include "ops/shapes.h"

namespace gradc::onnx::exporting {
namespace {

Written write_reshape(NodeExport& node) {
  const bool infers = std::ranges::count(node.call.integers("shape"), -1) > 0;
  const Wire shape = node.sizes("shape");
  return infers ? op("Reshape", {node.held(0), shape}) : reshape_to(node.held(0), shape);
}

Written write_transpose(NodeExport& node) {
  const size_t rank = node.arg(0).rank();
  if (!node.call.has("perm")) return with_axis_moved(node.held(0), rank, rank - 1, rank - 2);
  std::vector<int64_t> order = node.call.integers("perm");
  for (int64_t& axis : order) axis = static_cast<int64_t>(resolve_axis(axis, rank));
  return transpose(node.held(0), order);
}

Written write_broadcast(NodeExport& node) {
  const Wire shape = node.sizes("shape");
  return op("Expand",
            {node.held(0), std::ranges::count(node.call.integers("shape"), -1) > 0 ? op("Abs", {shape}) : shape});
}

// Unlike Python's, ONNX's backward slice that starts before the first element still takes it. So a backward slice is a
// forward one of the flipped axis.
Written write_slice(NodeExport& node) {
  const int64_t step = std::max(node.call.integer("step"), -kMaxElements);
  const auto bound = [&](std::string_view name, int64_t fallback) {
    if (!node.call.has(name)) return node.writer.integers({fallback});
    return step > 0 ? node.sizes(name) : -1 - node.sizes(name);
  };
  return op("Slice",
            {step > 0 ? node.held(0) : flipped(node.held(0), node.axis()), bound("start", 0), bound("stop", INT64_MAX),
             node.writer.integers({node.axis()}), node.writer.integers({std::abs(step)})});
}

Written write_joined(NodeExport& node, bool stacks) {
  const auto axis = static_cast<int64_t>(resolve_axis(node.call.integer("axis"), node.results()[0].rank()));
  Wires parts;
  for (size_t i = 0; i < node.arg_count(); ++i)
    parts.push_back(stacks ? unsqueeze(node.held(i), {axis}) : node.held(i));
  return concat(parts, axis);
}

Written write_pad(NodeExport& node) {
  const std::vector<Padding> pads = node.call.paddings("pads");
  std::vector<int64_t> amounts;
  for (const auto side : {&Padding::before, &Padding::after}) {
    for (const Padding& one : pads) amounts.push_back(one.*side);
  }
  if (amounts.empty() || std::ranges::min(amounts) < 0) return {};
  const Wire x = node[0];
  return op("Pad", {x, node.writer.integers(amounts), node.writer.scalar(x.dtype, node.call.scalar("value", x.dtype))});
}

Written write_split(NodeExport& node) {
  const Wire x = node.held(0);
  const DraftAttributes axis = {{"axis", node.axis()}};
  if (node.call.attribute("sizes").is_array())
    return node.writer.add("Split", {x, node.sizes("sizes")}, axis,
                           std::vector(node.call.integers("sizes").size(), x.dtype));
  if (!node.arg(0).is_fixed(node.axis())) return {};
  std::vector<int64_t> sizes;
  int64_t left = node.arg(0).size(node.axis());
  for (const Exported& part : node.results()) left -= sizes.emplace_back(part.size(node.axis()));
  if (left > 0) sizes.push_back(left);
  return node.writer.add("Split", {x, node.writer.integers(sizes)}, axis, std::vector(sizes.size(), x.dtype));
}

// If one of the axes follows a dimension, then so does the result's rank, which ONNX needs to know.
Written write_squeeze(NodeExport& node) {
  const Exported& x = node.arg(0);
  if (x.rank() == 0) return node.held(0);
  std::vector<int64_t> axes;
  for (const size_t given : resolve_axes(node.call.has("axis") ? node.call.integers("axis") : Shape{}, x.rank())) {
    const auto axis = static_cast<int64_t>(given);
    if (!x.is_fixed(axis) && !node.results()[0].is_surveyed) return {};
    if (x.size(axis) == 1) axes.push_back(axis);
  }
  return squeeze(node.held(0), axes);
}

Written write_roll(NodeExport& node) {
  const bool is_flat = !node.call.has("axis");
  const Wire shifts = node.sizes("shifts");
  Wire x = is_flat ? reshape(node.held(0), {-1}) : node.held(0);
  for (int64_t i = 0; const int64_t axis : is_flat ? Shape{0} : node.call.integers("axis")) {
    const Wire length = as_scalar(size_along(x, axis));
    const Wire sources = positions(length) - take(shifts, node.writer.integer(i++), 0);
    x = take(x, op("Mod", {sources, binary("Max", length, 1)}), axis);
  }
  return is_flat ? reshape_to(x, shape_of(node.held(0))) : x;
}

Rule triangle(bool is_upper) {
  return [=](NodeExport& node) {
    return op("Trilu", {node[0], as_scalar(node.sizes("diagonal"))}, {{"upper", is_upper}});
  };
}

Written write_take_along(NodeExport& node) {
  for (int64_t axis = 0; axis < std::ssize(node.arg(0).shape); ++axis) {
    if (axis != node.axis() && !node.arg(0).always_equals(axis, node.arg(1), axis)) return {};
  }
  return op("GatherElements", {node.held(0), node[1]}, {{"axis", node.axis()}});
}

// With no `k`, it sorts.
Written write_ranked(NodeExport& node, bool has_k) {
  if (node.arg(0).rank() == 0) return {};
  const Wire keys = node[0].dtype == DType::Bool ? as_type(node[0], DType::I32) : node[0];
  const Wire places = top_positions(keys, has_k ? node.sizes("k") : node.size(0, node.axis()), node.axis(),
                                    node.call.flag(has_k ? "largest" : "descending"));
  return {op("GatherElements", {node.held(0), places}, {{"axis", node.axis()}}), places};
}

Written write_argsort(NodeExport& node) {
  const Wires sorted = write_ranked(node, false);
  return sorted.empty() ? Written() : sorted[1];
}

Written write_arange(NodeExport& node) {
  const bool is_end_alone = node.arg_count() == 1 && !node.call.has("end");
  Wires settings;
  bool is_whole = true;
  for (const std::string_view name : {"start", "end", "step"}) {
    const size_t index = !is_end_alone ? settings.size() : name == "end" ? 0 : node.arg_count();
    const bool is_given = node.has(index) || node.call.has(name);
    const double number = node.has(index)       ? node.call.environment().known(node.call[index]).at(0).real
                          : node.call.has(name) ? node.call.number(name)
                                                : (name == "step" ? 1 : 0);
    const bool may_be_fraction =
        node.has(index) && is_float(node.arg(index).dtype) && node.declared.args[index].kind == Argument::Kind::Name;
    is_whole &= number == std::floor(number) && !may_be_fraction;
    settings.push_back(node.has(index) ? as_scalar(node[index])
                       : is_given && number == std::floor(number)
                           ? as_scalar(node.sizes(name))
                           : node.writer.scalar(DType::F64, Scalar::of_real(number)));
  }
  // A fraction that is written as an argument means its digits, and not its f32.
  if (!is_whole && !node.is_dynamic()) return {};
  for (Wire& setting : settings) setting = as_type(setting, is_whole ? DType::I64 : DType::F64);
  return op("Range", settings);
}

}  // namespace

Rules movement_rules() {
  return {
      {"reshape", write_reshape},
      {"transpose", write_transpose},
      {"broadcast", write_broadcast},
      {"slice", write_slice},
      {"concat", [](NodeExport& node) { return write_joined(node, false); }},
      {"stack", [](NodeExport& node) { return write_joined(node, true); }},
      {"pad", write_pad},
      {"split", write_split},
      {"squeeze", write_squeeze},
      {"unsqueeze", [](NodeExport& node) { return unsqueeze(node.held(0), {node.call.integer("axis")}); }},
      {"roll", write_roll},
      {"tril", triangle(false)},
      {"triu", triangle(true)},
      // From the table as it is stored, so that only the rows that are taken are widened.
      {"take", [](NodeExport& node) { return take(node.arg(0).wire, node[1], node.axis()); }},
      {"take_along", write_take_along},
      {"top_k", [](NodeExport& node) { return write_ranked(node, true); }},
      {"sort", [](NodeExport& node) { return write_ranked(node, false); }},
      {"argsort", write_argsort},
      {"arange", write_arange},
  };
}

}  // namespace gradc::onnx::exporting
