// Loop and Scan, and the If that is inside one.
#include "onnx/operators/control.h"

#include <algorithm>

#include "graph/evaluate.h"
#include "graph/views.h"
#include "onnx/operators/families.h"
#include "ops/control.h"

namespace gradc::onnx {
namespace {

using Values = std::vector<Value>;

bool is_known_true(OpCall& call, Value condition) { return call.environment().known(condition).at(0).integer != 0; }

// The body takes (pass, condition, carried...), and gives (condition, carried..., values to stack...).
class LoopImport {
 public:
  LoopImport(OpCall& call, const Subgraph& body)
      : call_(call), graph_(call.graph()), body_(body), most_(call.integer("max_steps")) {
    for (size_t i = 2; i < call.args().size(); ++i) first_.push_back(call[i]);
    require_count("inputs of its body", body.arguments, first_.size() + 2);
    if (body.outputs.size() <= first_.size()) fail("its body needs outputs for its condition and each carried value");
    if (most_ < 1) fail("\"max_steps\" must be at least 1, not {}", most_);
    if (call[0]) trips_ = std::max<int64_t>(call.environment().known(reshape(call[0], {})).at(0).integer, 0);
    if (call[1]) begins_ = as_condition(call[1], "the condition");
  }

  // ONNX lets shapes change from pass to pass, which only copies of the body can follow.
  Results build() {
    try {
      return as_loop();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::BadInput) throw;
      return unrolled();
    }
  }

 private:
  Value truth() const { return fill(graph_, DType::Bool, {}, Scalar::of_integer(1)); }
  Value count(int64_t passes) const { return fill(graph_, DType::I32, {}, Scalar::of_integer(passes)); }
  bool has_stacks() const { return call_.wanted_results() > first_.size(); }

  Results as_loop() {
    if (!begins_) return passes({.steps = trips_}, nullptr);
    const int64_t steps = trips_ <= kMostPasses ? trips_ : most_;
    Value made;
    Results results = passes({.steps = steps, .count = where(begins_, count(steps), count(0))}, &made);
    // The length of a stack is a shape, and a loop that never stops early is better as a scan.
    if (has_stacks() && !never_stops_) return passes({.steps = call_.environment().known(made).at(0).integer}, nullptr);
    if (!never_stops_ || (!has_stacks() && !is_constant_true(begins_))) return results;
    return passes({.steps = is_known_true(call_, begins_) ? trips_ : 0}, nullptr);
  }

  bool is_constant_true(Value x) const {
    const auto given = [&](NodeId id) {
      return graph_[id].is<prim::Input>() || graph_[id].is<prim::Loop>() ? std::optional(false) : std::nullopt;
    };
    const auto all = [](NodeId, const std::vector<bool>& args) { return std::ranges::count(args, false) == 0; };
    const Value outside = outside_open_loops(x);
    return outside && evaluate_in_order<bool>(graph_, {outside.id()}, given, all)[0] && is_known_true(call_, outside);
  }

  // With `made`, the body's condition ends the loop.
  Results passes(const LoopOptions& options, Value* made) {
    LoopBuilder loop(graph_, options);
    Values given = {cast(loop.pass(), DType::I64), truth()};
    for (const Value first : first_) given.push_back(loop.carry(first));
    const Value unfinished = loop.carry(~truth());
    const Values outputs = body_.build(given);
    const auto carried = std::span(given).subspan(2);
    carry_on(loop, carried, body_, outputs, 1);
    const Value go_on = as_condition(outputs[0], "its body's condition");
    never_stops_ = is_constant_true(go_on);
    loop.set_next(unfinished, go_on);
    loop.finish(made != nullptr ? go_on : Value());

    const auto checked = [&](Value x) {
      return made != nullptr && options.steps < trips_ ? unless(loop.last(unfinished), too_long(), x) : x;
    };
    if (made != nullptr) *made = checked(loop.passes());
    Results results;
    for (const Value value : carried) results.push_back(checked(loop.last(value)));
    for (size_t i = first_.size() + 1; i < outputs.size(); ++i) results.push_back(loop.stack(outputs[i]));
    return results;
  }

  Results unrolled() {
    Values carried = first_;
    std::vector<Values> stacks(body_.outputs.size() - first_.size() - 1);
    Value go_on = begins_;
    for (int64_t pass = 0; pass < trips_ && (!begins_ || is_known_true(call_, go_on)); ++pass) {
      if (pass == most_) fail("{}", too_long());
      Values given = {fill(graph_, DType::I64, {}, Scalar::of_integer(pass)), truth()};
      given.insert(given.end(), carried.begin(), carried.end());
      const Values outputs = body_.build_copy(given, static_cast<uint64_t>(pass));
      go_on = as_condition(outputs[0], "its body's condition");
      std::copy_n(outputs.begin() + 1, carried.size(), carried.begin());
      for (size_t i = 0; i < stacks.size(); ++i) {
        const Value x = outputs[carried.size() + 1 + i];
        Shape shape = x.shape();
        shape.insert(shape.begin(), 1);
        stacks[i].push_back(reshape(x, shape));
        require_shape(stacks[i].back(), "each value to stack", stacks[i][0].shape());
      }
    }
    for (const Values& stack : stacks) {
      if (stack.empty() && has_stacks()) fail("it makes no pass, so the shape of what it stacks is not known");
      if (!stack.empty()) carried.push_back(concat(stack, 0));
    }
    return carried;
  }

  std::string too_long() const { return fmt::format("the loop has not ended after its \"max_steps\" of {}", most_); }

  OpCall& call_;
  Graph& graph_;
  const Subgraph& body_;
  int64_t most_;
  int64_t trips_ = INT64_MAX;
  Value begins_;
  Values first_;
  bool never_stops_ = false;
};

Results build_onnx_loop(OpCall& call, const std::vector<Subgraph>& bodies) {
  return LoopImport(call, bodies[0]).build();
}

Results build_onnx_scan(OpCall& call, const std::vector<Subgraph>& bodies) {
  const Subgraph& body = bodies[0];
  const int64_t sequences = call.integer("num_scan_inputs");
  if (sequences < 1 || sequences > std::ssize(call.args()))
    fail("num_scan_inputs is {}, but it has {} inputs", sequences, call.args().size());
  const size_t carries = call.args().size() - static_cast<size_t>(sequences);
  require_count("inputs of its body", body.arguments, call.args().size());
  if (body.outputs.size() < carries) fail("its body needs an output for each carried value");
  const auto each = [&](std::string_view name, size_t count) {
    std::vector<int64_t> values = call.has(name) ? call.integers(name) : std::vector<int64_t>(count);
    require_count(name, values.size(), count);
    return values;
  };
  const std::vector<int64_t> input_axes = each("scan_input_axes", static_cast<size_t>(sequences));
  const std::vector<int64_t> input_directions = each("scan_input_directions", input_axes.size());
  const std::vector<int64_t> output_axes = each("scan_output_axes", body.outputs.size() - carries);
  const std::vector<int64_t> output_directions = each("scan_output_directions", output_axes.size());

  Values given = call.args();
  for (size_t i = 0; i < input_axes.size(); ++i) {
    Value& x = given[carries + i];
    x = move_axis(x, resolve_axis(input_axes[i], x.rank()), 0);
    require_count("steps", static_cast<size_t>(x.dim(0)), static_cast<size_t>(given[carries].dim(0)));
  }
  LoopBuilder loop(call.graph(), {.steps = given[carries].dim(0)});
  for (size_t i = 0; i < given.size(); ++i)
    given[i] = i < carries ? loop.carry(given[i]) : loop.element(given[i], input_directions[i - carries] != 0);
  Values outputs = body.build(given);
  carry_on(loop, std::span(given).first(carries), body, outputs);
  loop.finish();
  for (size_t i = 0; i < carries; ++i) outputs[i] = loop.last(given[i]);
  for (size_t i = 0; i < output_axes.size(); ++i) {
    const Value stack = loop.stack(outputs[carries + i], output_directions[i] != 0);
    outputs[carries + i] = move_axis(stack, 0, resolve_axis(output_axes[i], stack.rank()));
  }
  return outputs;
}

// A condition that is the same in every pass picks its branch now, and so the two may differ in shape.
Results build_if_in_loop(OpCall& call, const std::vector<Subgraph>& bodies) {
  for (const Subgraph& body : bodies) require_count("inputs of a branch", body.arguments, 0);
  const Value condition = as_condition(call[0], "the condition");
  if (!outside_open_loops(condition)) return branch(condition, bodies, {});
  return bodies[is_known_true(call, condition) ? 0 : 1].build({});
}

Operator row_with_bodies(std::string_view name, std::string_view signature, std::vector<Attribute> attributes,
                         std::vector<std::string_view> keys, Results (*build)(OpCall&, const std::vector<Subgraph>&)) {
  Operator made = row(name, signature, std::move(attributes), AsBuilt, static_cast<Results (*)(OpCall&)>(nullptr));
  made.op->bodies = std::move(keys);
  made.op->build_with_bodies = build;
  return made;
}

}  // namespace

std::vector<Operator> control_rows() {
  const Inference unknown = [](const Translation& /*t*/, ValueInfo& y) { y = {}; };
  return {
      row_with_bodies("Loop", "M?:index, cond?:other, carried...?:other", {{"max_steps", Integer, "65536"}}, {"body"},
                      build_onnx_loop)
          .infers(unknown),
      row_with_bodies("Scan", "values...:other",
                      {{"num_scan_inputs", Integer, "", true},
                       {"scan_input_axes", Integers},
                       {"scan_input_directions", Integers},
                       {"scan_output_axes", Integers},
                       {"scan_output_directions", Integers}},
                      {"body"}, build_onnx_scan)
          .since(9)
          .infers(unknown),
      row_with_bodies(kBranchInLoop.substr(kOpPrefix.size()), "condition:other", {}, {"then", "else"}, build_if_in_loop)
          .matched_at("If"),
  };
}

}  // namespace gradc::onnx
