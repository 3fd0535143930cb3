#include "onnx/export/writer.h"

#include <algorithm>
#include <numeric>

#include "onnx/file/file.h"
#include "support/error.h"

namespace gradc::onnx::exporting {
namespace {

Wires wires_of(WireOperand a, WireOperand b) {
  const Wire partner = a.wire ? a.wire : b.wire;
  const auto wire = [&](const WireOperand& term) {
    return term.wire ? term.wire : partner.writer->scalar(partner.dtype, Scalar::of_real(term.number));
  };
  return {wire(a), wire(b)};
}

Wire on_bits(std::string_view name, Wire a, WireOperand b) {
  return binary(fmt::format("{}{}", a.dtype == DType::Bool ? "" : "Bitwise", name), a, b);
}

// A body cannot give a value from outside it, or one value twice.
void add_body_outputs(DraftGraph& body, const Wires& values, std::vector<DType>& results) {
  for (const Wire value : values) {
    body.outputs.push_back({op("Identity", {value}).id, value.dtype});
    results.push_back(value.dtype);
  }
}

}  // namespace

Wire Writer::declare(DType dtype, Label label) {
  if (label.claim == Label::MadeUp) label.text = fmt::format("{}/{}", owner_, label.text);
  labels.push_back(std::move(label));
  return {this, next_id() - 1, dtype};
}

Wires Writer::add(std::string_view name, const Wires& inputs, DraftAttributes attributes,
                  const std::vector<DType>& results) {
  DraftNode node{std::string(name), {}, {}, std::move(attributes)};
  for (const Wire input : inputs) node.inputs.push_back(input.id);
  while (!node.inputs.empty() && node.inputs.back() == kNoValue && name != "Loop") node.inputs.pop_back();
  Wires outputs;
  for (const DType dtype : results) {
    outputs.push_back(declare(dtype, {std::string(name.substr(name.rfind('.') + 1))}));
    node.outputs.push_back(outputs.back().id);
  }
  graph_->nodes.push_back(std::move(node));
  return outputs;
}

Wire Writer::constant(Tensor value) {
  const DType dtype = value.dtype();
  return add("Constant", {}, {{"value", std::move(value)}}, {dtype})[0];
}

Wire Writer::integers(const std::vector<int64_t>& values) {
  return constant(Tensor::of_integers(DType::I64, {std::ssize(values)}, values));
}

Wire Writer::named(Wire x, Label label, ValueId first) {
  if (x.id < first || labels[x.id].claim != Label::MadeUp) x = op("Identity", {x});
  labels[x.id] = std::move(label);
  return x;
}

Wire op(std::string_view name, const Wires& inputs, DraftAttributes attributes) {
  return op_giving(inputs[0].dtype, name, inputs, std::move(attributes));
}

Wire op_giving(DType dtype, std::string_view name, const Wires& inputs, DraftAttributes attributes) {
  return inputs[0].writer->add(name, inputs, std::move(attributes), {dtype})[0];
}

Wire binary(std::string_view name, WireOperand a, WireOperand b) { return op(name, wires_of(a, b)); }
Wire compare(std::string_view name, WireOperand a, WireOperand b) {
  return op_giving(DType::Bool, name, wires_of(a, b));
}

Wire operator&(Wire a, WireOperand b) { return on_bits("And", a, b); }
Wire operator|(Wire a, WireOperand b) { return on_bits("Or", a, b); }
Wire operator^(Wire a, WireOperand b) { return on_bits("Xor", a, b); }
Wire operator~(Wire x) { return op(x.dtype == DType::Bool ? "Not" : "BitwiseNot", {x}); }

Wire where(Wire condition, WireOperand a, WireOperand b) {
  const Wires choices = wires_of(a, b);
  if (choices[0].dtype != DType::Bool) return op_giving(choices[0].dtype, "Where", {condition, choices[0], choices[1]});
  const Wire chosen = condition & choices[0];  // ONNX Runtime has no Where of bools.
  return chosen | (~condition & choices[1]);
}

Wire as_type(Wire x, DType dtype) {
  return !x || x.dtype == dtype ? x : op_giving(dtype, "Cast", {x}, {{"to", type_of(dtype)}});
}

Wire reshape(Wire x, const Shape& shape) {
  const Wire sizes = x.writer->integers(shape);
  return std::ranges::count(shape, -1) > 0 ? op("Reshape", {x, sizes}) : reshape_to(x, sizes);
}

Wire reshape_to(Wire x, Wire shape) { return op("Reshape", {x, shape}, {{"allowzero", 1}}); }

Wire unsqueeze(Wire x, const std::vector<int64_t>& axes) {
  return axes.empty() ? x : op("Unsqueeze", {x, x.writer->integers(axes)});
}

Wire squeeze(Wire x, const std::vector<int64_t>& axes) {
  return axes.empty() ? x : op("Squeeze", {x, x.writer->integers(axes)});
}

Wire transpose(Wire x, const std::vector<int64_t>& order) {
  return std::ranges::is_sorted(order) ? x : op("Transpose", {x}, {{"perm", order}});
}

Wire with_axis_moved(Wire x, size_t rank, size_t from, size_t to) {
  std::vector<int64_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + static_cast<ptrdiff_t>(from));
  order.insert(order.begin() + static_cast<ptrdiff_t>(to), static_cast<int64_t>(from));
  return transpose(x, order);
}

Wire concat(const Wires& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : op("Concat", parts, {{"axis", axis}});
}

Wire take(Wire x, Wire indices, int64_t axis) { return op("Gather", {x, indices}, {{"axis", axis}}); }

Wire flipped(Wire x, int64_t axis) {
  Writer& writer = *x.writer;
  const Wire back = writer.integers({-1});
  return op("Slice", {x, back, writer.integers({INT64_MIN}), writer.integers({axis}), back});
}

Wire shape_of(Wire x) { return op_giving(DType::I64, "Shape", {x}); }

Wire size_along(Wire x, int64_t axis) {
  DraftAttributes range = {{"start", axis}};
  if (axis != -1) range.emplace_back("end", axis + 1);
  return op_giving(DType::I64, "Shape", {x}, std::move(range));
}

Wire positions(Wire count) {
  Writer& writer = *count.writer;
  return op("Range", {writer.scalar(count.dtype, {}), count, writer.scalar(count.dtype, Scalar::of_integer(1))});
}

Wire filled(Wire shape, DType dtype, Scalar value) {
  return op_giving(dtype, "ConstantOfShape", {shape}, {{"value", Tensor::filled(dtype, {1}, value)}});
}

Wires loop(Wire most, Wire begins, const Wires& first, const std::function<Pass(Wire, Wires)>& body) {
  Writer& writer = *(most ? most : begins).writer;
  const auto graph = std::make_shared<DraftGraph>();
  std::vector<DType> results;
  {
    const auto inside = writer.writing_to(*graph);
    const Wire number = writer.declare(DType::I64, {"pass"});
    const Wire going = writer.declare(DType::Bool, {"going"});
    graph->inputs = {{number.id, number.dtype, std::vector<Extent>{}}, {going.id, going.dtype, std::vector<Extent>{}}};
    Wires carried;
    for (const Wire value : first) {
      carried.push_back(writer.declare(value.dtype, {"carried"}));
      graph->inputs.push_back({carried.back().id, value.dtype});
    }
    const Pass pass = body(number, carried);
    graph->outputs = {{op("Identity", {pass.go_on ? pass.go_on : going}).id, DType::Bool, std::vector<Extent>{}}};
    add_body_outputs(*graph, pass.next, results);
    add_body_outputs(*graph, pass.stacked, results);
    for (size_t i = 0; i < pass.stacked_shapes.size(); ++i)
      graph->outputs[1 + first.size() + i].shape = pass.stacked_shapes[i];
  }
  Wires inputs = {most, begins};
  inputs.insert(inputs.end(), first.begin(), first.end());
  return writer.add("Loop", inputs, {{"body", graph}}, results);
}

Wires branch(Wire condition, const std::function<Wires(size_t)>& body) {
  DraftAttributes bodies;
  std::vector<DType> results;
  for (const char* key : {"then_branch", "else_branch"}) {
    const auto graph = std::make_shared<DraftGraph>();
    const auto inside = condition.writer->writing_to(*graph);
    results.clear();
    add_body_outputs(*graph, body(bodies.size()), results);
    bodies.emplace_back(key, graph);
  }
  return condition.writer->add("If", {condition}, std::move(bodies), results);
}

}  // namespace gradc::onnx::exporting
