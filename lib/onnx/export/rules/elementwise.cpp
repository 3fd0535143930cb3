// Unary and binary ops, and activations.
#include <cmath>

#include "graph/views.h"
#include "onnx/export/primitives.h"
#include "onnx/export/rules.h"

namespace gradc::onnx::exporting {
namespace {

using AttributesOf = DraftAttributes (*)(const OpCall&);

// ONNX's attributes are f32, and ONNX Runtime has few of these for other dtypes.
Rule single_operator(std::string_view name, AttributesOf attributes = nullptr) {
  return [=](NodeExport& node) -> Written {
    if (node[0].dtype != DType::F32) return write_pointwise(node);
    return op(name, {node[0]}, attributes != nullptr ? attributes(node.call) : DraftAttributes{});
  };
}

Rule comparison(std::string_view name) {
  return [=](NodeExport& node) -> Written {
    return node[0].dtype == DType::Bool ? write_pointwise(node) : compare(name, node[0], node[1]);
  };
}

// A bound that Clip is not given is the last finite number, which an infinity would become.
Written write_clamp(NodeExport& node) {
  const Wire x = node[0];
  const auto bound = [&](std::string_view name, double none) {
    if (node.call.has(name)) return node.writer.scalar(x.dtype, node.call.scalar(name, x.dtype));
    return is_float(x.dtype) ? node.writer.scalar(x.dtype, Scalar::of_real(none)) : Wire();
  };
  return op("Clip", {x, bound("min", -INFINITY), bound("max", INFINITY)});
}

}  // namespace

// The op is built again on scalars, so that its primitives hold no shape.
Written write_pointwise(NodeExport& node) {
  Program program;
  Wires slots;
  std::vector<Value> args;
  for (size_t i = 0; i < node.arg_count(); ++i) {
    const Value given = node.call[i];
    const bool may_change = !node.arg(i).dims.empty() || node.arg(i).hides_inputs;
    if (given.node().is<prim::Fill>() && given.rank() == 0 && !may_change) {
      args.emplace_back(program.graph, program.graph.add(given.node().primitive, {}, given.dtype(), {}));
    } else {
      args.emplace_back(program.graph, program.graph.add(prim::Input{slots.size()}, {}, given.dtype(), {}));
      slots.push_back(node.held(i));
    }
  }
  OpCall call(node.call.op(), {node.declared.name, node.declared.attributes, 1}, args, program.graph,
              node.call.environment());
  program.outputs = {call.op().build(call)[0].id()};
  return write_primitives(node.writer, program, slots);
}

Rules elementwise_rules() {
  Rules rules = {
      {"relu", single_operator("Relu")},
      {"reciprocal", single_operator("Reciprocal")},
      {"tan", single_operator("Tan")},
      {"softplus", single_operator("Softplus")},
      {"gelu", single_operator("Gelu",
                               [](const OpCall& call) {
                                 return DraftAttributes{{"approximate", call.text("approximate")}};
                               })},
      {"leaky_relu", single_operator("LeakyRelu",
                                     [](const OpCall& call) {
                                       return DraftAttributes{{"alpha", static_cast<float>(call.number("slope"))}};
                                     })},
      {"elu", single_operator("Elu",
                              [](const OpCall& call) {
                                return DraftAttributes{{"alpha", static_cast<float>(call.number("alpha"))}};
                              })},
      {"gt", comparison("Greater")},
      {"ge", comparison("GreaterOrEqual")},
      {"clamp", write_clamp},
      {"onnx.Cast", write_pointwise},
      {"onnx.CastLike", write_pointwise},
  };
  for (const std::string_view name : {"identity", "stop_gradient", "dropout", "print"})
    rules[name] = [](NodeExport& node) { return node.held(0); };
  for (const OpFamily& family : op_families()) {
    if (family.name != "unary" && family.name != "binary" && family.name != "activation") continue;
    for (const Op& one : family.ops) rules.try_emplace(one.name, write_pointwise);
  }
  return rules;
}

}  // namespace gradc::onnx::exporting
