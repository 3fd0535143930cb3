#include "onnx/operators/table.h"

#include <algorithm>

#include "onnx/operators/support.h"

namespace gradc::onnx {

const std::vector<Op>& rows() {
  static const std::vector<Op> all = [] {
    std::vector<Op> joined;
    for (const auto family :
         {elementwise_rows, movement_rows, generator_rows, index_rows, reduction_rows, product_rows, window_rows,
          normalise_rows, loss_rows, attention_rows, resample_rows, recurrent_rows, quantise_rows, withdrawn_rows}) {
      std::ranges::move(family(), std::back_inserter(joined));
    }
    std::ranges::sort(joined, {}, &Op::name);
    return joined;
  }();
  return all;
}

const Op* find_row(std::string_view name) {
  const auto found = std::ranges::lower_bound(rows(), name, std::less<>(), &Op::name);
  return found != rows().end() && found->name == name ? &*found : nullptr;
}

}  // namespace gradc::onnx
