#include "backends/reference/interpreter.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/reference/attention.h"
#include "backends/reference/elimination.h"
#include "backends/reference/evaluate.h"
#include "backends/reference/fourier.h"
#include "backends/reference/product.h"
#include "backends/reference/scalar.h"
#include "support/error.h"
#include "support/overloaded.h"
#include "support/threads.h"

namespace gradc::reference {
namespace {

// Follows affine indices through the positions of a shape, in row-major order from `start`, a run at a time. A run
// is the rest of the last axis.
class Walk {
 public:
  Walk(const Shape& shape, const std::vector<Affine>& indices, int64_t start)
      : shape_(shape), indices_(indices), position_(shape.size()) {
    for (const Affine& index : indices) values_.push_back(index.offset);
    for (size_t axis = shape.size(); axis-- > 0 && start > 0; start /= shape[axis]) move(axis, start % shape[axis]);
  }

  int64_t operator[](size_t index) const { return values_[index]; }
  int64_t run() const { return shape_.empty() ? 1 : shape_.back() - position_.back(); }
  // How far an index moves with each element of a run.
  int64_t step(size_t index) const { return shape_.empty() ? 0 : indices_[index].strides.back(); }

  void next_run() {
    for (size_t axis = shape_.size(); axis-- > 0;) {
      if (axis + 1 < shape_.size() && position_[axis] + 1 < shape_[axis]) return move(axis, 1);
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

// Calls `visit(first term, count, first total, step between totals)` over a reduction from `whole` to `kept`. Threads
// share out the result's longest axis, so that each total takes its terms in their order.
template <class Visit>
void for_each_run_of_terms(const Shape& whole, const Shape& kept, const Visit& visit) {
  if (element_count(whole) == 0) return;
  const size_t longest = std::ranges::max_element(kept) - kept.begin();
  for_ranges(kept[longest], element_count(whole) / kept[longest], [&](int64_t first, int64_t end) {
    Shape part = whole;
    if (kept[longest] > 1) part[longest] = end - first;
    std::vector<Affine> indices = {{0, contiguous_strides(whole)}, {0, contiguous_strides(kept)}};
    for (Affine& index : indices) index.offset = first * index.strides[longest];
    for (size_t axis = 0; axis < kept.size(); ++axis) {
      if (kept[axis] == 1) indices[1].strides[axis] = 0;
    }
    Walk walk(part, indices, 0);
    for (int64_t left = element_count(part); left > 0; left -= walk.run(), walk.next_run()) {
      visit(walk[0], walk.run(), walk[1], walk.step(1));
    }
  });
}

// Copies strided lines. Those that start side by side, as in a transposition, are read together, since they share
// their cache lines.
class LineCopier {
 public:
  explicit LineCopier(int64_t step) : step_(step) {}

  void add(const Number* from, Number* to, int64_t count) {
    constexpr int64_t kMostLines = 8;
    const bool follows = count == count_ && from == from_ + lines_ && to == to_ + lines_ * count;
    if (!follows || lines_ == kMostLines) {
      finish();
      std::tie(from_, to_, count_) = std::tuple(from, to, count);
    }
    ++lines_;
  }

  void finish() {
    const auto [from, to, count, step, lines] = std::tuple(from_, to_, count_, step_, std::exchange(lines_, 0));
    if (lines == 1) {
      for (int64_t i = 0; i < count; ++i) to[i] = from[i * step];
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t line = 0; line < lines; ++line) to[line * count + i] = from[i * step + line];
    }
  }

 private:
  int64_t step_;
  const Number* from_ = nullptr;
  Number* to_ = nullptr;
  int64_t count_ = 0;
  int64_t lines_ = 0;
};

// Moves the exponent of `x` into a sum of them, so that a partial product cannot leave the range.
double without_exponent(double x, int64_t& exponents) {
  if (!std::isfinite(x)) return x;
  int exponent = 0;
  x = std::frexp(x, &exponent);
  exponents += exponent;
  return x;
}

struct NodeEvaluator {
  const Node& node;
  const std::vector<Array>& args;

  template <class Element>
  Array generate(Element element) const {
    Array result = Array::unfilled(node.dtype, node.shape);
    for_ranges(result.size(), 1, [&](int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) result[i] = element(i);
    });
    return result;
  }

  Array same_numbers() const { return args[0].relabelled(node.dtype, node.shape); }

  Array operator()(const prim::Input& /*input*/) const { fail_system("internal error: an input has no value"); }
  Array operator()(const prim::Constant& constant) const { return Array(constant.value); }
  template <OneOf<prim::Reshape, prim::Materialize, prim::Decomposable, prim::Alias, prim::Carried, prim::Captured,
                  prim::Last>
                P>
  Array operator()(const P& /*primitive*/) const {
    return same_numbers();
  }
  template <OneOf<prim::Cancel, prim::Loop, prim::LoopEnd> P>
  Array operator()(const P& /*primitive*/) const {
    return {node.dtype, node.shape};
  }
  Array operator()(const prim::Eliminate& how) const { return eliminate(args[0], how.pivots); }
  Array operator()(const prim::Substitute& triangle) const { return substitute(triangle, args[0], args[1]); }
  Array operator()(const prim::Fourier& how) const { return fourier(how, args[0], node.shape); }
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
    Array result = Array::unfilled(node.dtype, node.shape);
    for_ranges(result.size(), is_costly(map.function) ? 4 : 1, [&](int64_t first, int64_t end) {
      apply_each(map.function, last.dtype(), &args[0][first], &second[first], &last[first], &result[first],
                 end - first);
    });
    return result;
  }

  Array operator()(const prim::Convert& conversion) const {
    if (is_float(args[0].dtype()) && is_float(node.dtype) && !conversion.rounds) return same_numbers();
    return generate([&](int64_t i) { return convert(args[0][i], args[0].dtype(), node.dtype, conversion.rounds); });
  }

  Array operator()(const prim::Dequantise& blocks) const {
    return Array(Tensor::of_blocks(blocks.format, args[0].rounded()).decoded()).relabelled(node.dtype, node.shape);
  }

  Array operator()(const prim::UpdateSlice& how) const {
    using enum prim::UpdateSlice::Operand;
    const int64_t inner = contiguous_strides(node.shape)[how.axis];
    const int64_t whole = node.shape[how.axis] * inner;
    const int64_t own = args[kUpdate].shape()[how.axis] * inner;
    return generate([&](int64_t i) {
      const int64_t place = i % whole - args[kStart][0].integer * inner;
      return place >= 0 && place < own ? args[kUpdate][i / whole * own + place] : args[kBase][i];
    });
  }

  Array operator()(const prim::Reduce& reduction) const {
    Array result = (*this)(prim::Fill{identity_of(reduction.function, node.dtype)});
    const Array& x = args[0];
    if (reduction.function != Function::Mul || !is_float(node.dtype)) {
      for_each_run_of_terms(x.shape(), node.shape, [&](int64_t term, int64_t count, int64_t total, int64_t step) {
        apply_onto(reduction.function, node.dtype, &result[total], step, &x[term], count);
      });
      return result;
    }
    std::vector<int64_t> exponents(result.size());
    for_each_run_of_terms(x.shape(), node.shape, [&](int64_t term, int64_t count, int64_t total, int64_t step) {
      for (; count > 0; --count, ++term, total += step) {
        const double factor = without_exponent(x[term].real, exponents[total]);
        result[total].real = without_exponent(result[total].real * factor, exponents[total]);
      }
    });
    return generate([&](int64_t i) { return Number{.real = std::scalbln(result[i].real, exponents[i])}; });
  }

  Array operator()(const prim::Cumulative& totals) const {
    Array result(node.dtype, node.shape);
    const int64_t inner = node.shape[2];
    for (int64_t i = 0; i < result.size(); ++i) {
      result[i] = i / inner % node.shape[1] == 0 ? args[0][i]
                                                 : apply(totals.function, node.dtype, result[i - inner], args[0][i]);
    }
    return result;
  }

  Array operator()(const prim::View& view) const {
    Array result = Array::unfilled(node.dtype, node.shape);
    if (result.size() == 0) return result;
    // The indices that can leave their axes, and then the element that all of them point to.
    std::vector<Affine> indices;
    Shape limits;
    Affine source = Affine::constant(node.shape.size(), 0);
    const Shape& from = args[0].shape();
    const std::vector<int64_t> strides = contiguous_strides(from);
    for (size_t axis = 0; axis < from.size(); ++axis) {
      source.add(view.axes[axis], strides[axis]);
      if (view.axes[axis].stays_below(from[axis], node.shape)) continue;
      indices.push_back(view.axes[axis]);
      limits.push_back(from[axis]);
    }
    indices.push_back(source);
    const Number fill = number_of(view.fill, node.dtype);
    for_ranges(result.size(), 1, [&](int64_t first, int64_t end) {
      Walk walk(node.shape, indices, first);
      const auto is_inside = [&](int64_t element) {
        for (size_t i = 0; i < limits.size(); ++i) {
          const int64_t index = walk[i] + element * walk.step(i);
          if (index < 0 || index >= limits[i]) return false;
        }
        return true;
      };
      const int64_t step = walk.step(limits.size());
      LineCopier lines(step);
      for (int64_t i = first; i < end; walk.next_run()) {
        const int64_t count = std::min(walk.run(), end - i);
        const int64_t start = walk[limits.size()];
        // A line whose ends are inside a box is all inside it.
        if (is_inside(0) && is_inside(count - 1)) {
          lines.add(&args[0][start], &result[i], count);
        } else {
          for (int64_t element = 0; element < count; ++element)
            result[i + element] = is_inside(element) ? args[0][start + element * step] : fill;
        }
        i += count;
      }
      lines.finish();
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

  static int64_t start_of_row(const Shape& rows, int64_t pass, bool reversed) {
    return (reversed ? rows[0] - 1 - pass : pass) * (element_count(rows) / rows[0]);
  }

  Array operator()(const prim::Element& element) const {
    const int64_t start = start_of_row(args[0].shape(), args[1][0].integer, element.reversed);
    return generate([&](int64_t i) { return args[0][start + i]; });
  }

  Array operator()(const prim::Stack& stack) const {
    Array result(node.dtype, node.shape);
    for (int64_t pass = 0; pass < std::ssize(args); ++pass) {
      const int64_t start = start_of_row(node.shape, pass, stack.reversed);
      for (int64_t i = 0; i < args[pass].size(); ++i) result[start + i] = args[pass][i];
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

  Array operator()(const prim::Scatter& scatter) const {
    Array result = (*this)(prim::Fill{identity_of(scatter.function, node.dtype)});
    for (int64_t i = 0; i < args[0].size(); ++i) {
      Number& total = result[pointed_at(args[1], i, node.shape[1])];
      total = apply(scatter.function, node.dtype, total, args[0][i]);
    }
    return result;
  }

  Array operator()(const prim::Top& top) const {
    const Array& keys = args[0];
    const auto is_below = [&](Number a, Number b) {
      return is_float(keys.dtype()) ? a.real < b.real || (std::isnan(b.real) && !std::isnan(a.real))
                                    : a.integer < b.integer;
    };
    Array result(node.dtype, node.shape);
    const int64_t inner = node.shape[2];
    std::vector<int64_t> order(keys.shape()[1]);
    for (int64_t line = 0; line < node.shape[0] * inner; ++line) {
      const auto key = [&](int64_t at) { return keys[(line / inner * std::ssize(order) + at) * inner + line % inner]; };
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
        return top.largest ? is_below(key(b), key(a)) : is_below(key(a), key(b));
      });
      for (int64_t i = 0; i < node.shape[1]; ++i)
        result[(line / inner * node.shape[1] + i) * inner + line % inner].integer = order[i];
    }
    return result;
  }

  Array operator()(const prim::Contract& product) const {
    Array result(node.dtype, node.shape);
    contract(product, args[0], args[1], result);
    return result;
  }
};

bool fails(const Node& node, const Array& argument, const Array& value) {
  const auto* check = node.as<prim::CheckIndex>();
  for (int64_t i = 0; i < value.size(); ++i) {
    if (value[i].integer != argument[i].integer || (check != nullptr && check->limit == 0)) return true;
  }
  return false;
}

}  // namespace

Array evaluate_node(const Node& node, const std::vector<Array>& args) {
  return std::visit(NodeEvaluator{node, args}, node.primitive);
}

Evaluation evaluate(const Graph& graph, const std::vector<NodeId>& wanted, const Given& given, bool rounds_each) {
  Evaluation evaluation;
  Passes passes;
  const auto compute = [&](NodeId id, const std::vector<Array>& args) {
    Array value = evaluate_node(graph[id], args);
    if (rounds_each && value.further_results.empty()) value = Array(value.rounded());
    ++evaluation.nodes;
    if (traits_of(graph[id]).can_fail && !evaluation.failed_check && fails(graph[id], args[0], value)) {
      evaluation.failed_check = id;
      evaluation.failed_passes = passes;
    }
    return value;
  };
  evaluation.values = evaluate_each<Array>(graph, wanted, given, compute, &passes);
  return evaluation;
}

}  // namespace gradc::reference
