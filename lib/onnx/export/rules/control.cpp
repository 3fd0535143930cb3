// Loops and branches. Every scan is a Loop, since ONNX's Scan needs a sequence, and one that is not empty.
#include <fmt/format.h>

#include "onnx/operators/control.h"

#include <algorithm>

#include "graph/views.h"
#include "onnx/export/rules.h"

namespace gradc::onnx::exporting {
namespace {

struct BodyArgument {
  Wire wire;
  // One of its dtype and shape, from the node's arguments in some probe.
  std::function<Value(Graph& graph, const std::vector<Value>& args)> example;
  bool changes = true;  // From pass to pass.
};

BodyArgument like_argument(Wire wire, size_t index, bool changes = true) {
  return {wire, [index](Graph&, const std::vector<Value>& args) { return args[index]; }, changes};
}

BodyArgument like_number(Wire wire, int64_t first) {
  return {wire, [=](Graph& graph, const std::vector<Value>&) {
            return fill(graph, wire.dtype, {}, Scalar::of_integer(first));
          }};
}

// One of a node's bodies, elaborated in each probe for its first pass.
class Body {
 public:
  Body(NodeExport& node, size_t which, std::vector<BodyArgument> args)
      : node_(node), model_(*node.declared.bodies[which]), args_(std::move(args)), scope_(node.scope.file, model_, {}) {
    for (const std::shared_ptr<Frame>& outer : node.scope.frames)
      scope_.frames.push_back(outer ? frame_in(*outer) : nullptr);
  }

  // Whether an argument from `first` on may come back, as the output `offset` places before it, in another shape.
  bool changes_shapes(size_t first, size_t offset) {
    return std::ranges::any_of(scope_.frames, [&](const std::shared_ptr<Frame>& frame) {
      if (!frame || !frame->can_build(model_.outputs)) return false;
      for (size_t i = first; i < args_.size(); ++i) {
        if (frame->value(model_.tensors[i].name).shape() != frame->value(model_.outputs[i - offset]).shape())
          return true;
      }
      return frame->any_reads_inputs();
    });
  }

  // Its outputs, in their held types.
  Wires write(bool is_dynamic = false) {
    for (size_t i = 0; i < model_.tensors.size(); ++i) {
      const std::string& name = model_.tensors[i].name;
      const bool is_own = i < args_.size();
      const Exported outer = is_own ? Exported{.wire = args_[i].wire,
                                               .dims = node_.dims(),
                                               .is_dynamic = is_dynamic || has_dynamic_args(),
                                               .hides_inputs = node_.hides_inputs()}
                                    : node_.scope.at(captured()[i - args_.size()].name);
      Exported value = scope_.describe(name, outer.dims, outer.is_dynamic, outer.hides_inputs);
      value.wire = outer.wire;
      value.stored = outer.stored;
      scope_.bind(name, std::move(value));
    }
    outputs_ = scope_.write(model_.outputs);
    Wires wires;
    for (const Exported& output : outputs_) wires.push_back(as_type(output.wire, held_type(output.dtype)));
    return wires;
  }

  // Once it is written. `first` outputs come before those that are carried.
  Pass as_pass(const Wires& outputs, size_t first, size_t carries) const {
    Pass pass;
    for (size_t i = first; i < outputs.size(); ++i) {
      (i < first + carries ? pass.next : pass.stacked).push_back(outputs[i]);
      if (i >= first + carries) pass.stacked_shapes.push_back(scope_.declared_shape(outputs_[i]));
    }
    return pass;
  }

 private:
  std::span<const Argument> captured() const { return std::span(node_.declared.args).last(node_.declared.captures); }

  bool has_dynamic_args() const {
    return std::ranges::any_of(node_.declared.args, [&](const Argument& argument) {
      return argument.kind == Argument::Kind::Name && node_.scope.at(argument.name).is_dynamic;
    });
  }

  std::shared_ptr<Frame> frame_in(Frame& outer) const {
    std::vector<Value> tensors;
    for (const BodyArgument& argument : args_)
      tensors.push_back(outer.stand_in(argument.example(outer.probe()->graph, outer.built(node_.declared.name).args),
                                       argument.changes));
    for (const Argument& argument : captured()) tensors.push_back(outer.stand_in(outer.value(argument.name), false));
    return std::make_shared<Frame>(model_, outer.probe(), tensors);
  }

  NodeExport& node_;
  const Model& model_;
  std::vector<BodyArgument> args_;
  Scope scope_;
  std::vector<Exported> outputs_;
};

Wires held_args(const NodeExport& node, size_t first, size_t end) {
  Wires wires;
  for (size_t i = first; i < end; ++i) wires.push_back(node.held(i));
  return wires;
}

Wire as_truth(Wire x) { return as_scalar(as_type(x, DType::Bool)); }

// How a sequence is read, or a stack is built.
struct Direction {
  int64_t axis;
  bool is_reversed;
};

// `steps` is an i64 vector of one element. `direction` is asked of each argument and each result by its number.
Written write_passes(NodeExport& node, size_t carries, Wire steps,
                     const std::function<Direction(bool is_result, size_t)>& direction) {
  steps = as_scalar(steps);
  Wires results = loop(steps, {}, held_args(node, 0, carries), [&](Wire pass, const Wires& carried) {
    std::vector<BodyArgument> args;
    for (const Wire wire : carried) args.push_back(like_argument(wire, args.size()));
    for (size_t i = carries; i < node.arg_count(); ++i) {
      const Direction along = direction(false, i);
      const size_t axis = resolve_axis(along.axis, node.arg(i).rank());
      args.push_back({take(node.held(i), along.is_reversed ? steps - 1 - pass : pass, along.axis),
                      [=](Graph&, const std::vector<Value>& given) {
                        return gradc::squeeze(slice(given[i], axis, 0, 1), {axis});
                      }});
    }
    Body body(node, 0, std::move(args));
    Wires outputs = body.write();
    outputs.resize(std::max(carries, node.results().size()));
    return body.as_pass(outputs, 0, carries);
  });
  for (size_t i = carries; i < results.size(); ++i) {
    const Direction along = direction(true, i);
    const size_t rank = node.results()[i].rank();
    results[i] = with_axis_moved(along.is_reversed ? flipped(results[i], 0) : results[i], rank, 0,
                                 resolve_axis(along.axis, rank));
  }
  return results;
}

Written write_scan(NodeExport& node) {
  const auto carries = static_cast<size_t>(node.call.integer("carry"));
  const Direction along{node.call.integer("axis"), node.call.flag("reverse")};
  return write_passes(node, carries, node.call.has("steps") ? node.sizes("steps") : node.size(carries, along.axis),
                      [&](bool, size_t) { return along; });
}

Written write_onnx_scan(NodeExport& node) {
  const size_t carries = node.arg_count() - static_cast<size_t>(node.call.integer("num_scan_inputs"));
  const auto direction = [&](bool is_result, size_t index) {
    const auto setting = [&](std::string_view what) {
      const std::string name = fmt::format("scan_{}_{}", is_result ? "output" : "input", what);
      return node.call.has(name) ? node.call.integers(name)[index - carries] : 0;
    };
    return Direction{setting("axes"), setting("directions") != 0};
  };
  return write_passes(node, carries, node.size(carries, direction(false, carries).axis), direction);
}

Written write_while(NodeExport& node) {
  const int64_t most = node.call.integer("max_steps");
  const Wire begins = node.writer.truth(true);
  Wires first = held_args(node, 0, node.arg_count());
  first.push_back(begins);
  Wires results = loop(as_scalar(node.sizes("max_steps")), begins, first, [&](Wire, const Wires& carried) {
    std::vector<BodyArgument> args;
    while (args.size() < node.arg_count()) args.push_back(like_argument(carried[args.size()], args.size()));
    Wires outputs = Body(node, 0, std::move(args)).write();
    outputs.back() = as_truth(outputs.back());
    return Pass{outputs.back(), outputs};
  });
  const Wire has_ended =
      equal(zero_unless(results.back(), fmt::format("the loop has not ended after {} steps", most)), 0);
  for (Wire& result : results) result = where(has_ended, widened(result), widened(result));
  return results;
}

Written write_onnx_loop(NodeExport& node) {
  if (!node.has(0) && !node.has(1)) return {};
  const Wire most = node.has(0) ? as_scalar(as_type(node[0], DType::I64)) : Wire();
  return loop(most, node.has(1) ? as_truth(node[1]) : Wire(), held_args(node, 2, node.arg_count()),
              [&](Wire number, const Wires& carried) {
                std::vector<BodyArgument> args = {like_number(number, 0), like_number(node.writer.truth(true), 1)};
                args[1].changes = false;
                for (const Wire wire : carried) args.push_back(like_argument(wire, args.size()));
                Body body(node, 0, std::move(args));
                const Wires outputs = body.write(body.changes_shapes(2, 1));
                Pass pass = body.as_pass(outputs, 1, carried.size());
                if (node.has(1)) pass.go_on = as_truth(outputs[0]);
                return pass;
              });
}

Written write_if(NodeExport& node) {
  return branch(as_truth(node[0]), [&](size_t which) {
    std::vector<BodyArgument> args;
    for (size_t i = 1; i < node.arg_count(); ++i) args.push_back(like_argument(node.held(i), i, false));
    return Body(node, which, std::move(args)).write();
  });
}

}  // namespace

Rules control_rules() {
  return {{"scan", write_scan},           {"while", write_while},         {"if", write_if},
          {"onnx.Scan", write_onnx_scan}, {"onnx.Loop", write_onnx_loop}, {kBranchInLoop, write_if}};
}

}  // namespace gradc::onnx::exporting
