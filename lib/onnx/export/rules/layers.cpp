// Products, convolutions, pooling, Fourier transforms, norms and recurrent layers.
#include <algorithm>
#include <bit>
#include <cmath>

#include "onnx/export/rules.h"

namespace gradc::onnx::exporting {
namespace {

// ONNX's attributes are f32, and ONNX Runtime has few layers for other dtypes.
Rule for_f32(Rule rule) {
  return [rule = std::move(rule)](NodeExport& node) { return node[0].dtype == DType::F32 ? rule(node) : Written(); };
}

Wire multipliable(Wire x) { return x.dtype == DType::Bool ? as_type(x, DType::I32) : x; }
float as_float(const NodeExport& node, std::string_view name) { return static_cast<float>(node.call.number(name)); }

Wire given_or(const NodeExport& node, size_t index, Wire size, int64_t fallback) {
  return node.has(index) ? node[index] : filled(size, node[0].dtype, Scalar::of_integer(fallback));
}

Written write_linear(NodeExport& node) {
  const Wire x = multipliable(node[0]);
  const Wire w = multipliable(node[1]);
  const bool is_matrix = node.arg(1).rank() == 2;
  if (is_matrix && node.arg(0).rank() == 2 && is_float(x.dtype)) return op("Gemm", {x, w, node[2]}, {{"transB", 1}});
  const Wire product = op("MatMul", {x, is_matrix ? transpose(w, {1, 0}) : w});
  return node.has(2) ? product + multipliable(node[2]) : product;
}

Written write_einsum(NodeExport& node) {
  Wires operands;
  for (size_t i = 0; i < node.arg_count(); ++i) operands.push_back(node[i]);
  return op("Einsum", operands, {{"equation", node.call.text("equation")}});
}

std::vector<int64_t> on_both_sides(std::vector<int64_t> pads) {
  const std::vector<int64_t> after = pads;
  pads.insert(pads.end(), after.begin(), after.end());
  return pads;
}

// As in PyTorch, x may leave out its batch axis.
Wire over_batch(const NodeExport& node, size_t axes_of_space, const std::function<Wire(Wire)>& layer) {
  return node.arg(0).rank() == axes_of_space + 2 ? layer(node[0]) : squeeze(layer(unsqueeze(node[0], {0})), {0});
}

Written write_convolution(NodeExport& node) {
  const OpCall& call = node.call;
  const Exported& w = node.arg(1);
  const size_t rank = w.rank() - 2;
  if (!w.is_fixed()) return {};
  const std::vector<int64_t> kernel(w.shape.begin() + 2, w.shape.end());
  const std::vector<int64_t> dilations = call.integers("dilation", rank, 1);
  const std::string named = call.attribute("padding").is_string() ? call.text("padding") : "";
  std::vector<int64_t> pads =
      on_both_sides(named == "same" || named == "valid" ? Shape(rank) : call.integers("padding", rank, 0));
  for (size_t i = 0; i < rank && named == "same"; ++i) {
    const int64_t reach = (kernel[i] - 1) * dilations[i];
    pads[i] = reach / 2;
    pads[rank + i] = reach - reach / 2;
  }
  DraftAttributes how = {{"kernel_shape", kernel},
                         {"strides", call.integers("stride", rank, 1)},
                         {"pads", pads},
                         {"dilations", dilations},
                         {"group", call.integer("groups")}};
  const bool is_transposed = call.op().find_attribute("output_padding") != nullptr;
  if (is_transposed) {
    const std::vector<int64_t> extra = call.integers("output_padding", rank, 0);
    if (!std::ranges::equal(extra, call.integers("stride", rank, 1), std::less())) return {};  // For ONNX Runtime.
    how.emplace_back("output_padding", extra);
  }
  return over_batch(node, rank, [&](Wire x) {
    return op(is_transposed ? "ConvTranspose" : "Conv", {x, node[1], node[2]}, how);
  });
}

Wire pooled(const NodeExport& node, Wire x, std::string_view name, DraftAttributes how = {}) {
  const OpCall& call = node.call;
  how.emplace_back("kernel_shape", call.integers("kernel", 2, 1));
  how.emplace_back("strides", call.integers(call.has("stride") ? "stride" : "kernel", 2, 1));
  how.emplace_back("pads", on_both_sides(call.integers("padding", 2, 0)));
  return op(name, {x}, std::move(how));
}

// With no batch axis the channels stand for one, since only that axis may be empty.
Wire over_planes(const NodeExport& node, const std::function<Wire(Wire)>& pool) {
  return node.arg(0).rank() == 4 ? pool(node[0]) : squeeze(pool(unsqueeze(node[0], {1})), {1});
}

// Through the first argument of each node.
bool follows_convolution(const Model& model, const NodeDecl* node) {
  while (!node->op.starts_with("conv") && node->op.find("Conv") == std::string::npos) {
    if (node->args.empty() || node->args[0].kind != Argument::Kind::Name) return false;
    const Symbol& symbol = model.symbol(node->args[0].name);
    if (symbol.is_tensor) return false;
    node = &model.nodes[symbol.index];
  }
  return true;
}

// ONNX Runtime passes over NaN and -infinity. Mending that takes a second pool, and would keep a convolutional network
// out of the runtime's fast layout, for values that only a broken one has.
Written write_max_pool(NodeExport& node) {
  return over_planes(node, [&](Wire x) {
    const Wire peaks = pooled(node, x, "MaxPool");
    if (follows_convolution(node.scope.model, &node.declared)) return peaks;
    const Wire kinds = pooled(node, where(is_nan(x), 2, as_type(x > -INFINITY, x.dtype)), "MaxPool");
    return where(equal(kinds, 1), peaks, where(equal(kinds, 0), -INFINITY, kinds * NAN));
  });
}

Written write_average_pool(NodeExport& node) {
  return over_planes(node, [&](Wire x) { return pooled(node, x, "AveragePool", {{"count_include_pad", 1}}); });
}

// ONNX's inverse divides by the length, and its forward transform by nothing.
Written write_fourier(NodeExport& node, bool is_real, bool is_inverse) {
  const auto axis = static_cast<int64_t>(resolve_axis(node.call.integer("axis"), node.results()[0].rank() - 1));
  // At other lengths than powers of two, ONNX Runtime loses digits that products keep.
  const int64_t points = node.call.has("n") ? node.call.integer("n") : node.arg(0).size(axis);
  const bool is_fixed = node.arg(0).is_fixed(axis) && node.results()[0].is_fixed(axis) && !node.is_dynamic();
  if (is_fixed && !std::has_single_bit(static_cast<uint64_t>(points))) return {};
  const Wire length = as_scalar(node.call.has("n") ? node.sizes("n") : node.size(0, axis));
  // It needs an axis before that of the signal.
  const Wire x = unsqueeze(node[0], is_real ? Shape{0, -1} : Shape{0});
  const Wire y = squeeze(
      op("DFT", {x, length, node.writer.integer(axis + 1)}, {{"inverse", is_inverse}, {"onesided", is_real}}), {0});
  const std::string norm = node.call.text("norm");
  if (norm == "backward") return y;
  const Wire count = as_type(length, y.dtype);
  return binary(is_inverse ? "Mul" : "Div", y, norm == "ortho" ? op("Sqrt", {count}) : count);
}

// PyTorch and ONNX round the positions of the nearest elements differently, unless the factors are whole.
Written write_resize(NodeExport& node) {
  const OpCall& call = node.call;
  const size_t rank = node.arg(0).rank();
  const std::string mode = call.text("mode");
  const bool is_nearest = mode.starts_with("nearest");
  const bool is_cubic = mode.ends_with("cubic");
  if (call.flag("antialias") || rank < 3 || rank > 5 || (is_cubic && rank != 4) || (is_nearest && call.has("size")))
    return {};
  const char* coordinates = is_nearest ? "asymmetric" : call.flag("align_corners") ? "align_corners" : "half_pixel";
  DraftAttributes how = {{"mode", is_nearest ? "nearest"
                                  : is_cubic ? "cubic"
                                             : "linear"},
                         {"coordinate_transformation_mode", coordinates}};
  if (is_nearest) how.emplace_back("nearest_mode", "floor");
  if (call.has("size")) {
    Wires sizes = {node.size(0, 0), node.size(0, 1)};
    sizes.insert(sizes.end(), call.integers("size").size() == 1 ? rank - 2 : 1, node.sizes("size"));
    return op("Resize", {node[0], {}, {}, concat(sizes, 0)}, how);
  }
  std::vector<double> factors = call.numbers("scale_factor");
  if (std::ranges::any_of(factors, [](double factor) { return factor != std::floor(factor); })) return {};
  factors.resize(rank - 2, factors[0]);
  factors.insert(factors.begin(), 2, 1);
  return op("Resize", {node[0], {}, node.writer.constant(Tensor::of_reals(DType::F32, {std::ssize(factors)}, factors))},
            how);
}

Rule along_axis(std::string_view name) {
  return [=](NodeExport& node) {
    return node.arg(0).rank() == 0 ? Written() : op(name, {node[0]}, {{"axis", node.axis()}});
  };
}

Written write_norm(NodeExport& node, std::string_view name) {
  return op(name, {node[0], given_or(node, 1, node.size(0, -1), 1), node[2]},
            {{"axis", -1}, {"epsilon", as_float(node, "eps")}});
}

Written write_rms_norm(NodeExport& node) {
  constexpr int64_t kFirstWithRmsNorm = 23;
  node.writer.require_opset(kFirstWithRmsNorm);
  return write_norm(node, "RMSNormalization");
}

Written write_batch_norm(NodeExport& node) {
  if (!node.has(1) || (node[0].dtype == DType::F64 && as_float(node, "eps") != node.call.number("eps"))) return {};
  const Wire channels = node.size(0, 1);
  const Wire y = op("BatchNormalization",
                    {node[0], given_or(node, 3, channels, 1), given_or(node, 4, channels, 0), node[1], node[2]},
                    {{"epsilon", as_float(node, "eps")}});
  return {y, node[1], node[2]};
}

// ONNX defines GroupNormalization by reshapes that fail on an empty axis. So where there may be one, each group is
// an instance.
Written write_group_norm(NodeExport& node) {
  Writer& writer = node.writer;
  const Wire x = node[0];
  const int64_t count = node.call.integer("groups");
  const float epsilon = as_float(node, "eps");
  if (node.arg(0).is_fixed()) {
    const Wire channels = node.size(0, 1);
    return op("GroupNormalization", {x, given_or(node, 1, channels, 1), given_or(node, 2, channels, 0)},
              {{"num_groups", count}, {"epsilon", epsilon}});
  }
  const Wire groups = writer.integers({count});
  Wire length = node.size(0, 1) / groups;
  std::vector<int64_t> space;  // Its axes, counted from that of the channels.
  for (int64_t axis = 2; axis < std::ssize(node.arg(0).shape); ++axis) {
    length = length * node.size(0, axis);
    space.push_back(axis - 1);
  }
  const Wire instances = reshape_to(x, concat({node.size(0, 0), groups, length}, 0));
  const Wires unchanged = {instances, filled(groups, x.dtype, Scalar::of_integer(1)), filled(groups, x.dtype, {})};
  Wire y = reshape_to(op("InstanceNormalization", unchanged, {{"epsilon", epsilon}}), shape_of(x));
  if (node.has(1)) y = y * unsqueeze(node[1], space);
  return node.has(2) ? y + unsqueeze(node[2], space) : y;
}

// `order` has PyTorch's number for each of ONNX's gates.
Written write_recurrent(NodeExport& node, std::string_view name, const std::vector<size_t>& order,
                        DraftAttributes how) {
  if (!node.arg(2).is_fixed()) return {};
  Writer& writer = node.writer;
  const auto reordered = [&](Wire stacked) {
    const Wires gates =
        writer.add("Split", {stacked}, {{"num_outputs", std::ssize(order)}}, std::vector(order.size(), DType::F32));
    Wires parts;
    for (const size_t gate : order) parts.push_back(gates[gate]);
    return unsqueeze(concat(parts, 0), {0});
  };
  const auto time_first = [&](Wire x) { return node.call.flag("batch_first") ? transpose(x, {1, 0, 2}) : x; };
  const auto bias = [&](size_t index) { return reordered(given_or(node, index, node.size(2, 0), 0)); };
  const auto state = [&](size_t index) { return node.has(index) ? unsqueeze(node[index], {0}) : Wire(); };
  how.emplace_back("hidden_size", node.arg(2).size(1));
  how.emplace_back("direction", node.call.flag("reverse") ? "reverse" : "forward");
  const Wires inputs = {time_first(node[0]),
                        reordered(node[1]),
                        reordered(node[2]),
                        concat({bias(3), bias(4)}, 1),
                        {},
                        state(5),
                        state(6)};
  Wires results = writer.add(name, inputs, std::move(how), std::vector(node.results().size(), DType::F32));
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = i == 0 ? time_first(squeeze(results[i], {1})) : squeeze(results[i], {0});
  return results;
}

}  // namespace

Rules layer_rules() {
  Rules rules = {
      {"matmul",
       [](NodeExport& node) {
         return op("MatMul", {multipliable(node[0]), multipliable(node[1])});
       }},
      {"linear", write_linear},
      {"einsum", for_f32(write_einsum)},
      {"max_pool2d", for_f32(write_max_pool)},
      {"avg_pool2d", for_f32(write_average_pool)},
      {"fft", for_f32([](NodeExport& node) { return write_fourier(node, false, false); })},
      {"ifft", for_f32([](NodeExport& node) { return write_fourier(node, false, true); })},
      {"rfft", for_f32([](NodeExport& node) { return write_fourier(node, true, false); })},
      {"resize", for_f32(write_resize)},
      {"softmax", along_axis("Softmax")},
      {"log_softmax", along_axis("LogSoftmax")},
      {"layer_norm", for_f32([](NodeExport& node) { return write_norm(node, "LayerNormalization"); })},
      {"rms_norm", for_f32(write_rms_norm)},
      {"batch_norm", write_batch_norm},
      {"group_norm", for_f32(write_group_norm)},
      {"lstm", for_f32([](NodeExport& node) {
         return write_recurrent(node, "LSTM", {0, 3, 1, 2}, {});
       })},
      {"gru", for_f32([](NodeExport& node) {
         return write_recurrent(node, "GRU", {1, 0, 2}, {{"linear_before_reset", 1}});
       })},
  };
  for (const std::string_view name : {"conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"})
    rules[name] = for_f32(write_convolution);
  return rules;
}

}  // namespace gradc::onnx::exporting
