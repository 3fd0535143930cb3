#include "train/literal_batch.h"

#include <algorithm>
#include <optional>

#include "support/error.h"

namespace gradc::train {
namespace {

// An axis's place in row-major order: the products of the sizes before it, and of those up to and with it.
struct AxisSpan {
  AxisSpan(const Shape& shape, size_t axis)
      : start(element_count(std::span(shape).first(axis))), end(start * shape[axis]) {}
  bool contains(const AxisSpan& other) const { return other.start % start == 0 && end % other.end == 0; }

  int64_t start;
  int64_t end;
};

template <class Test>
std::optional<size_t> only_axis(const Shape& shape, const Test& test) {
  std::vector<size_t> found;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (test(axis)) found.push_back(axis);
  }
  return found.size() == 1 ? std::optional(found[0]) : std::nullopt;
}

// The axis of `to` that holds a batch of `rows`, where another size of batch turns `from` into `resized`.
std::optional<size_t> batch_axis_after(const Shape& from, const Shape& resized, const Shape& to, int64_t rows) {
  if (from.size() != resized.size() || element_count(from) == 0) return std::nullopt;
  const std::optional<size_t> grown = only_axis(from, [&](size_t axis) { return from[axis] != resized[axis]; });
  if (!grown) return std::nullopt;
  const AxisSpan batch(from, *grown);
  return only_axis(to, [&](size_t axis) {
    const AxisSpan span(to, axis);
    // A batch of one leaves no trace in an axis that it is merged with or split from.
    if (rows == 1) return span.contains(batch) && batch.contains(span);
    return span.contains(batch) || (batch.contains(span) && to[axis] % rows == 0);
  });
}

bool is_literal_reshape(const NodeDecl& node, const std::string& dimension) {
  if (node.op != "reshape" || node.args[0].kind != Argument::Kind::Name) return false;
  const Json& shape = node.attributes.at("shape");
  return !shape.is_array() || std::ranges::none_of(shape.as_array(), [&](const Json& size) {
    const Json& name = size.is_object() ? size.at("dim") : size;
    return name.is_string() && name.as_string() == dimension;
  });
}

bool is_inferred(const Json& shape, size_t axis) {
  const Json& size = shape.is_array() ? shape.as_array()[axis] : shape;
  return size.is_integer() && size.as_integer() == -1;
}

}  // namespace

std::vector<std::string> free_literal_batch(Model& model, const std::set<std::string>& needed,
                                            const std::string& dimension, int64_t written, int64_t other,
                                            const ShapesAt& shapes_at) {
  std::vector<std::string> freed;
  for (NodeDecl& node : model.nodes) {
    if (!needed.contains(node.name) || !is_literal_reshape(node, dimension)) continue;
    std::vector<Shape> own;
    Shape resized;
    try {
      own = shapes_at({node.args[0].name, node.name}, written);
      resized = shapes_at({node.args[0].name}, other)[0];
    } catch (const Error&) {
      continue;  // Something before it is in the way, which the caller's check will name.
    }
    Shape& shape = own[1];
    const std::optional<size_t> axis = batch_axis_after(own[0], resized, shape, written);
    if (!axis || is_inferred(node.attributes.at("shape"), *axis)) continue;
    shape[*axis] = -1;
    node.attributes.set("shape", Json::Array(shape.begin(), shape.end()));
    freed.push_back(node.name);
  }
  return freed;
}

}  // namespace gradc::train
