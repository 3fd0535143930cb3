#include "reference/interpreter.h"

#include <algorithm>
#include <array>

#include "graph/evaluate.h"
#include "reference/attention.h"
#include "reference/scalar.h"
#include "support/error.h"

namespace gradc::reference {
namespace {

// Follows affine indices through the positions of a shape, in row-major order from `start`.
class Walk {
 public:
  Walk(const Shape& shape, const std::vector<Affine>& indices, int64_t start)
      : shape_(shape), indices_(indices), position_(shape.size()) {
    for (const Affine& index : indices) values_.push_back(index.offset);
    for (size_t axis = shape.size(); axis-- > 0 && start > 0; start /= shape[axis]) move(axis, start % shape[axis]);
  }

  int64_t operator[](size_t index) const { return values_[index]; }

  void advance() {
    for (size_t axis = shape_.size(); axis-- > 0;) {
      if (position_[axis] + 1 < shape_[axis]) return move(axis, 1);
      move(axis, -position_[axis]);
    }
  }

 private:
  void move(size_t axis, int64_t steps) {
    position_[axis] += steps;
    for (size_t i = 0; i < values_.size(); ++i) values_[i] += steps * indices_[i].strides[axis];
  }

  const Shape& shape_;
  const std::vector<Affine>& indices_;
  Shape position_;
  std::vector<int64_t> values_;
};

struct NodeEvaluator {
  const Node& node;
  const std::vector<Array>& args;

  template <class Element>
  Array generate(Element element, int64_t cost = 1) const {
    Array result(node.dtype, node.shape);
    for_ranges(result.size(), cost, [&](int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) result[i] = element(i);
    });
    return result;
  }

  Array same_numbers() const { return args[0].relabelled(node.dtype, node.shape); }
  Number add(Number a, Number b) const { return apply(Function::Add, node.dtype, a, b); }

  Array operator()(const prim::Input& /*input*/) const { fail_system("internal error: an input has no value"); }
  Array operator()(const prim::Constant& constant) const { return Array(constant.value); }
  Array operator()(const prim::Reshape& /*reshape*/) const { return same_numbers(); }
  Array operator()(const prim::Alias& /*alias*/) const { return same_numbers(); }
  Array operator()(const prim::Result& result) const { return args[0].further_results.at(result.index - 1); }
  Array operator()(const prim::Attention& how) const { return attention(how, args); }
  Array operator()(const prim::AttentionBack& back) const { return attention_back(back.forward, args); }

  Array operator()(const prim::Fill& fill) const {
    return generate([number = number_of(fill.value, node.dtype)](int64_t) { return number; });
  }

  Array operator()(const prim::Iota& /*iota*/) const {
    return generate([](int64_t i) { return Number{.integer = i}; });
  }

  Array operator()(const prim::Map& map) const {
    const Array& second = args[std::min<size_t>(1, args.size() - 1)];
    const Array& last = args.back();
    return generate([&](int64_t i) { return apply(map.function, last.dtype(), args[0][i], second[i], last[i]); });
  }

  Array operator()(const prim::Convert& conversion) const {
    if (is_float(args[0].dtype()) && is_float(node.dtype) && !conversion.rounds) return same_numbers();
    return generate([&](int64_t i) { return convert(args[0][i], args[0].dtype(), node.dtype, conversion.rounds); });
  }

  Array operator()(const prim::Reduce& reduction) const {
    Array result = (*this)(prim::Fill{identity_of(reduction.function, node.dtype)});
    std::vector<Affine> target = {{0, contiguous_strides(node.shape)}};
    for (const size_t axis : reduction.axes) target[0].strides[axis] = 0;
    Walk walk(args[0].shape(), target, 0);
    for (int64_t i = 0; i < args[0].size(); ++i, walk.advance()) {
      result[walk[0]] = apply(reduction.function, node.dtype, result[walk[0]], args[0][i]);
    }
    return result;
  }

  Array operator()(const prim::Scan& /*scan*/) const {
    Array result(node.dtype, node.shape);
    const int64_t inner = node.shape[2];
    for (int64_t i = 0; i < result.size(); ++i) {
      result[i] = i / inner % node.shape[1] == 0 ? args[0][i] : add(result[i - inner], args[0][i]);
    }
    return result;
  }

  Array operator()(const prim::View& view) const {
    Array result(node.dtype, node.shape);
    const Shape& from = args[0].shape();
    for_ranges(result.size(), 1, [&](int64_t first, int64_t end) {
      Walk walk(node.shape, view.axes, first);
      for (int64_t i = first; i < end; ++i, walk.advance()) {
        int64_t source = 0;
        bool inside = true;
        for (size_t axis = 0; axis < from.size() && inside; ++axis) {
          inside = walk[axis] >= 0 && walk[axis] < from[axis];
          source = source * from[axis] + walk[axis];
        }
        result[i] = inside ? args[0][source] : number_of(view.fill, node.dtype);
      }
    });
    return result;
  }

  Array operator()(const prim::Concat& concat) const {
    Array result(node.dtype, node.shape);
    const int64_t run = element_count(std::span(node.shape).subspan(concat.axis));
    int64_t start = 0;
    for (const Array& part : args) {
      const int64_t own = element_count(std::span(part.shape()).subspan(concat.axis));
      for (int64_t i = 0; i < part.size(); ++i) result[i / own * run + start + i % own] = part[i];
      start += own;
    }
    return result;
  }

  Array operator()(const prim::CheckIndex& check) const {
    return generate([&](int64_t i) {
      return args[0][i].integer >= 0 && args[0][i].integer < check.limit ? args[0][i] : Number{.integer = 0};
    });
  }

  // Where element i of `index` points, in a tensor with `length` along the middle axis.
  static int64_t pointed_at(const Array& index, int64_t i, int64_t length) {
    const int64_t inner = index.shape()[2];
    return (i / inner / index.shape()[1] * length + index[i].integer) * inner + i % inner;
  }

  Array operator()(const prim::Gather& /*gather*/) const {
    return generate([&](int64_t i) { return args[0][pointed_at(args[1], i, args[0].shape()[1])]; });
  }

  Array operator()(const prim::Scatter& /*scatter*/) const {
    Array result(node.dtype, node.shape);
    for (int64_t i = 0; i < args[0].size(); ++i) {
      Number& total = result[pointed_at(args[1], i, node.shape[1])];
      total = add(total, args[0][i]);
    }
    return result;
  }

  Array operator()(const prim::Contract& product) const {
    const std::span<const int64_t> a = args[0].shape();
    const int64_t depth = element_count(a.last(product.depth_axes));
    const int64_t rows =
        element_count(a.subspan(product.batch_axes, a.size() - product.batch_axes - product.depth_axes));
    const int64_t columns = element_count(std::span(node.shape).subspan(a.size() - product.depth_axes));
    return generate(
        [&](int64_t i) {
          const Number* left = &args[0][i / columns * depth];
          const Number* right = &args[1][(i / columns / rows * columns + i % columns) * depth];
          std::array<double, 4> sums{};  // Independent, so that the additions overlap.
          int64_t k = 0;
          for (; k + 4 <= depth; k += 4) {
            for (int64_t lane = 0; lane < 4; ++lane) sums[lane] += left[k + lane].real * right[k + lane].real;
          }
          for (; k < depth; ++k) sums[0] += left[k].real * right[k].real;
          return Number{.real = (sums[0] + sums[1]) + (sums[2] + sums[3])};
        },
        depth);
  }
};

bool differ(const Array& a, const Array& b) {
  for (int64_t i = 0; i < a.size(); ++i) {
    if (a[i].integer != b[i].integer) return true;
  }
  return false;
}

}  // namespace

Array evaluate_node(const Node& node, const std::vector<Array>& args) {
  return std::visit(NodeEvaluator{node, args}, node.primitive);
}

Evaluation evaluate(const Graph& graph, const std::vector<NodeId>& wanted, const Given& given, bool rounds_each) {
  Evaluation evaluation;
  evaluation.values = evaluate_in_order<Array>(graph, wanted, given, [&](NodeId id, const std::vector<Array>& args) {
    Array value = evaluate_node(graph[id], args);
    if (rounds_each && value.further_results.empty()) value = Array(value.rounded());
    ++evaluation.nodes;
    if (const auto* check = graph[id].as<prim::CheckIndex>(); check != nullptr && !evaluation.failed_check) {
      if (differ(value, args[0]) || (check->limit == 0 && value.size() > 0)) evaluation.failed_check = id;
    }
    return value;
  });
  return evaluation;
}

}  // namespace gradc::reference
