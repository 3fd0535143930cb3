// ONNX's operators whose result's shape depends on values. So what they select is found while the graph is built.
#include <algorithm>
#include <cmath>
#include <numeric>

#include <optional>
#include <span>
#include "onnx/operators/families.h"

namespace gradc::onnx {
namespace {

std::vector<int64_t> nonzero_positions(OpCall& call, Value x) {
  const Tensor flags = call.environment().known(to_bool(x));
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < flags.size(); ++i) {
    if (flags.at(i).integer != 0) positions.push_back(i);
  }
  return positions;
}

Value build_compress(OpCall& call) {
  const Value x = call.has("axis") ? call[0] : reshape(call[0], {call[0].size()});
  const size_t axis = call.has("axis") ? call.axis(x) : 0;
  const std::vector<int64_t> kept = nonzero_positions(call, call[1]);
  if (!kept.empty() && kept.back() >= x.shape()[axis]) fail("the condition is longer than the axis");
  return pick(x, axis, kept);
}

Value build_nonzero(OpCall& call) {
  const Shape shape = call[0].rank() == 0 ? Shape{1} : call[0].shape();
  const std::vector<int64_t> strides = contiguous_strides(shape);
  const std::vector<int64_t> positions = nonzero_positions(call, call[0]);
  std::vector<int64_t> coordinates;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (const int64_t position : positions) coordinates.push_back(position / strides[axis] % shape[axis]);
  }
  return constant(call.graph(),
                  Tensor::of_integers(DType::I64, {std::ssize(shape), std::ssize(positions)}, coordinates));
}

Value integer_list(OpCall& call, const std::vector<int64_t>& values) {
  return constant(call.graph(), Tensor::of_integers(DType::I64, {std::ssize(values)}, values));
}

// For each row, the position of the first row that is equal to it. `order` gets the rows in rising order.
template <class Number>
std::vector<int64_t> first_equal_rows(const std::vector<Number>& numbers, std::vector<int64_t>& order) {
  const int64_t width = order.empty() ? 0 : std::ssize(numbers) / std::ssize(order);
  const auto is_below = [](Number a, Number b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  const auto precedes = [&](int64_t a, int64_t b) {
    const auto row = [&](int64_t index) { return numbers.begin() + index * width; };
    return std::lexicographical_compare(row(a), row(a + 1), row(b), row(b + 1), is_below);
  };
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, precedes);
  std::vector<int64_t> firsts(order.size());
  for (size_t i = 0; i < order.size(); ++i) {
    firsts[order[i]] = i == 0 || precedes(order[i - 1], order[i]) ? order[i] : firsts[order[i - 1]];
  }
  return firsts;
}

Results build_unique(OpCall& call) {
  const Value x = call.has("axis") ? call[0] : reshape(call[0], {call[0].size()});
  const size_t axis = call.has("axis") ? call.axis(x) : 0;
  const Tensor rows = call.environment().known(move_axis(x, axis, 0));
  std::vector<int64_t> kept(x.shape()[axis]);
  const std::vector<int64_t> firsts =
      is_float(x.dtype()) ? first_equal_rows(rows.reals(), kept) : first_equal_rows(rows.integers(), kept);
  std::erase_if(kept, [&](int64_t row) { return firsts[row] != row; });
  if (!call.flag("sorted")) std::ranges::sort(kept);

  std::vector<int64_t> inverse(firsts.size());
  std::vector<int64_t> counts(kept.size());
  for (int64_t place = 0; place < std::ssize(kept); ++place) inverse[kept[place]] = place;
  for (size_t row = 0; row < firsts.size(); ++row) ++counts[inverse[row] = inverse[firsts[row]]];
  return {pick(x, axis, kept), integer_list(call, kept), integer_list(call, inverse), integer_list(call, counts)};
}

// In f32, as the boxes are, so that an overlap that lies on the threshold falls where it does in other runtimes.
struct DetectedBox {
  float top;
  float left;
  float bottom;
  float right;

  float area() const { return (bottom - top) * (right - left); }

  bool overlaps(const DetectedBox& other, float threshold) const {
    const float height = std::min(bottom, other.bottom) - std::max(top, other.top);
    const float width = std::min(right, other.right) - std::max(left, other.left);
    return height > 0 && width > 0 && height * width / (area() + other.area() - height * width) > threshold;
  }
};

std::vector<DetectedBox> read_boxes(const Tensor& numbers, bool from_centres) {
  std::vector<DetectedBox> boxes;
  for (int64_t first = 0; first < numbers.size(); first += 4) {
    const auto at = [&](int64_t i) { return static_cast<float>(numbers.at(first + i).real); };
    if (from_centres) {
      boxes.push_back({at(1) - at(3) / 2, at(0) - at(2) / 2, at(1) + at(3) / 2, at(0) + at(2) / 2});
    } else {
      boxes.push_back({std::min(at(0), at(2)), std::min(at(1), at(3)), std::max(at(0), at(2)), std::max(at(1), at(3))});
    }
  }
  return boxes;
}

struct Suppression {
  int64_t most = 0;
  float overlap = 0;
  std::optional<float> lowest_score{};

  // Of one class in one image, the best first.
  std::vector<int64_t> survivors(std::span<const DetectedBox> boxes, std::span<const double> scores) const {
    std::vector<int64_t> candidates;
    for (int64_t box = 0; box < std::ssize(boxes); ++box) {
      if (lowest_score ? scores[box] > *lowest_score : !std::isnan(scores[box])) candidates.push_back(box);
    }
    std::ranges::stable_sort(candidates, [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });
    std::vector<int64_t> kept;
    for (const int64_t box : candidates) {
      if (std::ssize(kept) >= most) break;
      const auto suppresses = [&](int64_t better) { return boxes[box].overlaps(boxes[better], overlap); };
      if (std::ranges::none_of(kept, suppresses)) kept.push_back(box);
    }
    return kept;
  }
};

Suppression read_suppression(OpCall& call) {
  const auto setting = [&](size_t index) { return call.environment().known(reshape(call[index], {})).at(0); };
  Suppression how;
  if (call[2]) how.most = setting(2).integer;
  if (call[3]) how.overlap = static_cast<float>(setting(3).real);
  if (call[4]) how.lowest_score = static_cast<float>(setting(4).real);
  if (!(how.overlap >= 0 && how.overlap <= 1)) fail("iou_threshold must be from 0 to 1, not {}", how.overlap);
  return how;
}

Value build_non_max_suppression(OpCall& call) {
  require_rank(call[1], "scores", 3, 3);
  const int64_t classes = call[1].dim(1);
  const int64_t count = call[1].dim(2);
  require_shape(call[0], "boxes", {call[1].dim(0), count, 4});
  const Suppression how = read_suppression(call);
  const std::vector<DetectedBox> boxes = read_boxes(call.environment().known(call[0]), call.flag("center_point_box"));
  const std::vector<double> scores = call.environment().known(call[1]).reals();
  std::vector<int64_t> selected;
  for (int64_t line = 0; line * count < std::ssize(scores); ++line) {
    const int64_t image = line / classes;
    for (const int64_t box : how.survivors(std::span(boxes).subspan(image * count, count),
                                           std::span(scores).subspan(line * count, count))) {
      selected.insert(selected.end(), {image, line % classes, box});
    }
  }
  return reshape(integer_list(call, selected), {std::ssize(selected) / 3, 3});
}

}  // namespace

std::vector<Operator> selection_rows() {
  return {
      row("Compress", "x, condition:other", {{"axis", Integer}}, Same, build_compress),
      row("NonZero", "x", {}, AsBuilt, build_nonzero).gives(DType::I64),
      row("Unique", "x", {{"axis", Integer}, {"sorted", Flag, "1"}}, AsBuilt, build_unique).gives_dtype_of(0),
      row("NonMaxSuppression",
          "boxes, scores, max_output_boxes_per_class?:index, iou_threshold?:other, score_threshold?:other",
          {{"center_point_box", Flag, "0"}}, Float, build_non_max_suppression)
          .constants_from(2)
          .gives(DType::I64),
  };
}

}  // namespace gradc::onnx
