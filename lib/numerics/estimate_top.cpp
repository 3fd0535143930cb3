// Which of the positions that a selection gives could be others, within the errors of its keys.
#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "backends/reference/interpreter.h"
#include "numerics/estimate.h"

namespace gradc::numerics {

using reference::Array;

Array top_bound(const prim::Top& top, const Estimate& keys, const Shape& shape) {
  const int64_t length = keys.value.shape()[1];
  const int64_t inner = shape[2];
  const Array order = reference::evaluate_node({top, {}, DType::I64, keys.value.shape()}, {keys.value});
  Array bound(DType::F64, shape);
  // The ends of each key's range, in the order of the result, and turned so that the keys rise.
  std::vector<double> low(length);
  std::vector<double> high(length);
  std::vector<double> lowest_after(length);
  for (int64_t line = 0; line < shape[0] * inner; ++line) {
    const auto element = [&](int64_t size, int64_t along) {
      return (line / inner * size + along) * inner + line % inner;
    };
    double lowest = kUnbounded;
    for (int64_t i = length; i-- > 0;) {
      const int64_t at = element(length, order[element(length, i)].integer);
      const reference::Number number = keys.value[at];
      const double key = !is_float(keys.value.dtype()) ? static_cast<double>(number.integer)
                         : std::isnan(number.real)     ? kUnbounded
                                                       : number.real;
      const double radius = keys.bound_at(at);
      const double middle = radius == kUnbounded ? 0 : top.largest ? -key : key;
      low[i] = middle - radius;
      high[i] = middle + radius;
      lowest_after[i] = std::exchange(lowest, std::min(lowest, low[i]));
    }
    double highest_before = -kUnbounded;
    for (int64_t i = 0; i < shape[1]; ++i) {
      bound[element(shape[1], i)].real = highest_before <= low[i] && high[i] <= lowest_after[i] ? 0 : kUnbounded;
      highest_before = std::max(highest_before, high[i]);
    }
  }
  return bound;
}

}  // namespace gradc::numerics
