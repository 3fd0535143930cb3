#include "onnx/import/inference.h"

#include <algorithm>

#include "onnx/import/translation.h"

namespace gradc::onnx {
namespace {

std::optional<DType> result_dtype(const Translation& t) {
  const Operator& row = t.row;
  if (!row.dtype_attribute.empty() && t.has(row.dtype_attribute)) return dtype_of(t.integer(row.dtype_attribute));
  if (row.dtype) return row.dtype;
  if (row.dtype_input) return t.input(*row.dtype_input).dtype;
  const Op& op = row.op ? *row.op : *find_any_op(row.target);
  if (op.typing == Typing::Compare) return DType::Bool;
  if (op.typing == Typing::AsBuilt) return std::nullopt;
  // Promote and Counts keep the dtype too, since ONNX gives the first only floats, and the second only bools.
  const std::vector<Parameter> parameters = op.parameters();
  return t.input(std::ranges::find(parameters, Parameter::Kind::Operand, &Parameter::kind) - parameters.begin()).dtype;
}

const SmallType* result_small_type(const Translation& t, size_t result) {
  const Operator& row = t.row;
  if (!row.dtype_attribute.empty() && t.has(row.dtype_attribute)) return small_type(t.integer(row.dtype_attribute));
  if (row.small_types != Operator::SmallTypes::Moved) return nullptr;
  return t.input(row.op && row.op->branches ? 1 + result : 0).small_type;
}

}  // namespace

void same_rank(const Translation& t, ValueInfo& y) { y.rank = t.input(0).rank; }

void same_shape(const Translation& t, ValueInfo& y) {
  y.rank = t.input(0).rank;
  y.is_matrix = t.input(0).is_matrix;
  y.width = t.input(0).width;
}

void broadcast_shape(const Translation& t, ValueInfo& y) {
  y.rank = 0;
  for (size_t i = 0; i < t.file.inputs.size(); ++i) {
    const ValueInfo& x = t.input(i);
    y.rank = y.rank && x.rank ? std::max(y.rank, x.rank) : std::nullopt;
    y.is_matrix |= x.is_matrix;
    if (!y.width && x.width != 1) y.width = x.width;  // Any input that is not 1 wide decides it.
  }
}

int64_t sliced_length(int64_t length, int64_t start, int64_t end) {
  const auto inside = [&](int64_t at) { return std::clamp<int64_t>(at < 0 ? at + length : at, 0, length); };
  return std::max<int64_t>(inside(end) - inside(start), 0);
}

std::vector<ValueInfo> infer_results(const Translation& t) {
  ValueInfo y{.dtype = result_dtype(t), .small_type = result_small_type(t, 0)};
  if (t.row.inference) t.row.inference(t, y);
  y.is_matrix |= y.rank >= 2;
  if (y.rank > kMaxRank) y.rank.reset();  // It will be refused, and a chain could double it each time.
  if (y.width > kMaxElements) y.width.reset();
  y.is_literal = y.value && t.input(0).is_literal;
  std::vector results(t.file.outputs.size(), t.row.has_equal_outputs ? y : ValueInfo{});
  results[0] = y;
  for (size_t i = 1; i < results.size(); ++i) results[i].small_type = result_small_type(t, i);
  return results;
}

}  // namespace gradc::onnx
