// Attention, as ONNX's operator where the two agree on every input, and otherwise spelled out.
#include <cmath>
#include <tuple>

#include "onnx/export/rules.h"

namespace gradc::onnx::exporting {
namespace {

enum AttentionArgument : uint8_t { kQueries, kKeys, kValues, kMask, kKeep, kKeyLength };

Wire masked(const NodeExport& node, Wire scores) {
  if (node.has(kKeep)) scores = where(node[kKeep], scores, 0);
  if (!node.has(kMask)) return scores;
  const Wire mask = node[kMask];
  return scores + (is_float(mask.dtype) ? as_type(mask, scores.dtype)
                                        : where(mask, node.writer.scalar(scores.dtype, {}), -INFINITY));
}

Wire weights_of(Wire scores, std::string_view kind) {
  const Wire weights = op("Softmax", {scores}, {{"axis", -1}});
  if (kind == "plain") return weights;
  if (kind == "guarded") return where(is_nan(weights), 0, weights);
  const Wire is_hidden = as_type(equal(scores, -INFINITY), DType::U8);
  return where(as_type(op("ReduceMin", {is_hidden, scores.writer->integers({-1})}), DType::Bool), 0, weights);
}

Wire positions_in(Wire x, int64_t axis) { return positions(as_scalar(size_along(x, axis))); }

// With a `length`, the queries are the newest of that many keys.
Wire causally_masked(Wire scores, int64_t window, Wire length) {
  const Wire key = positions_in(scores, -1);
  Wire query = unsqueeze(positions_in(scores, -2), {1});
  if (length) query = query + binary("Max", length - size_along(scores, -2), 0);
  const Wire is_past = key <= query;
  return where(window == 0 ? is_past : is_past & (query - key < scores.writer->integer(window)), scores, -INFINITY);
}

// Shaped to broadcast against the scores.
Wire checked_length(const NodeExport& node) {
  std::vector<int64_t> added;
  for (size_t axis = node.arg(kKeyLength).rank(); axis < node.results()[0].rank(); ++axis)
    added.push_back(static_cast<int64_t>(axis));
  const Wire length = unsqueeze(as_type(node[kKeyLength], DType::I64), added);
  return length + zero_unless((length < 0) | (length > node.size(kKeys, -2)), "key_length is out of range");
}

Wire for_each_query_head(const NodeExport& node, size_t index) {
  const Exported& q = node.arg(kQueries);
  const Exported& x = node.arg(index);
  if (q.rank() < 3 || x.rank() < 3 || q.always_equals(-3, x, -3)) return node[index];
  if ((q.is_fixed(-3) && q.size(-3) == 1) || (x.is_fixed(-3) && x.size(-3) == 1)) return node[index];
  const Wire own = as_scalar(node.size(index, -3));
  const Wire heads = binary("Max", as_scalar(node.size(kQueries, -3)), own);
  return take(node[index], positions(heads) * own / heads, -3);
}

bool is_onnx_attention(const NodeExport& node) {
  const OpCall& call = node.call;
  const auto& [q, k, v] = std::tie(node.arg(kQueries), node.arg(kKeys), node.arg(kValues));
  if (node.has(kMask) || node.has(kKeep) || node.has(kKeyLength) || call.text("softmax") != "safe" ||
      node[kQueries].dtype != DType::F32)
    return false;
  if (q.rank() != 4 || k.rank() != 4 || v.rank() != 4 || call.integer("window") != 0) return false;
  return q.always_equals(0, k, 0) && q.always_equals(0, v, 0) && k.always_equals(1, v, 1) && q.is_fixed(1) &&
         k.is_fixed(1) && q.size(1) % k.size(1) == 0 && (!call.flag("causal") || q.always_equals(2, k, 2));
}

Written write_attention(NodeExport& node) {
  constexpr int64_t kFirstWithAttention = 23;
  const OpCall& call = node.call;
  if (!call.has("scale") && !node.arg(kQueries).is_fixed(-1)) return {};
  if (node.has(kKeyLength) && node.arg(kKeyLength).rank() > node.results()[0].rank()) return {};
  const double scale =
      call.has("scale") ? call.number("scale") : 1 / std::sqrt(static_cast<double>(node.arg(kQueries).size(-1)));
  const double cap = call.number("softcap");
  if (is_onnx_attention(node) && scale > 0) {
    node.writer.require_opset(kFirstWithAttention);
    return op("Attention", {node[kQueries], node[kKeys], node[kValues]},
              {{"is_causal", call.flag("causal")},
               {"scale", static_cast<float>(scale)},
               {"softcap", static_cast<float>(cap)}});
  }
  const Wire keys = for_each_query_head(node, kKeys);
  Wire values = for_each_query_head(node, kValues);
  const Wire length = node.has(kKeyLength) ? checked_length(node) : Wire();
  const size_t rank = node.arg(kKeys).rank();
  Wire scores = op("MatMul", {node[kQueries], with_axis_moved(keys, rank, rank - 1, rank - 2)}) * scale;
  if (cap != 0) scores = op("Tanh", {scores / cap}) * cap;
  scores = masked(node, scores);
  if (length) {
    // A weight of zero would not hide a NaN among the values.
    values = where(unsqueeze(positions_in(values, -2), {1}) < length, values, 0);
    scores = where(positions_in(scores, -1) < length, scores, -INFINITY);
  }
  if (call.flag("causal")) scores = causally_masked(scores, call.integer("window"), length);
  return op("MatMul", {weights_of(scores, call.text("softmax")), values});
}

Written write_spelled_attention(NodeExport& node) {
  if (node.call.integer("axis") != -1) return {};
  const Wire scores = op("MatMul", {node[kQueries], node[kKeys]}) * node.call.number("scale");
  return op("MatMul", {weights_of(masked(node, scores), node.call.text("softmax")), node[kValues]});
}

}  // namespace

Rules attention_rules() { return {{"attention", write_attention}, {"onnx.SpelledAttention", write_spelled_attention}}; }

}  // namespace gradc::onnx::exporting
