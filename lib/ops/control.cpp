#include "ops/control.h"

#include <algorithm>

#include "graph/views.h"
#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

void require_arguments(const Subgraph& body, std::string_view key, size_t given, std::string_view what) {
  if (body.arguments != given)
    fail("the block under \"{}\" takes {} arguments, but it is given {}: {}", key, body.arguments, given, what);
}

int64_t count_steps(OpCall& call, const std::vector<Value>& sequences) {
  if (sequences.empty() && !call.has("steps")) fail("it needs a sequence after its carried values, or \"steps\"");
  const int64_t steps = call.has("steps") ? call.integer("steps") : sequences[0].dim(0);
  if (steps < 0) fail("\"steps\" is {}, which is negative", steps);
  for (const Value sequence : sequences) {
    if (sequence.dim(0) == steps) continue;
    fail("a sequence has {} steps along axis {}, but {} {}", sequence.dim(0), call.integer("axis"),
         call.has("steps") ? "\"steps\" is" : "the first has", steps);
  }
  return steps;
}

Results build_scan(OpCall& call, const std::vector<Subgraph>& bodies) {
  const Subgraph& body = bodies[0];
  const std::vector<Value>& args = call.args();
  const int64_t count = call.integer("carry");
  if (count < 0 || count > std::ssize(args)) fail("\"carry\" is {}, but it has {} arguments", count, args.size());
  const auto carries = static_cast<size_t>(count);
  require_arguments(body, "body", args.size(), "the carried values, and then a slice of each sequence");
  if (body.outputs.size() < carries)
    fail("its body has {} outputs, but needs one for each of the {} carried values", body.outputs.size(), carries);
  std::vector<Value> sequences;
  for (const Value x : std::span(args).subspan(carries)) {
    require_rank(x, "a sequence", 1);
    sequences.push_back(move_axis(x, call.axis(x), 0));
  }

  const bool reversed = call.flag("reverse");
  LoopBuilder loop(call.graph(), {.steps = count_steps(call, sequences)});
  std::vector<Value> given;
  for (const Value first : std::span(args).first(carries)) given.push_back(loop.carry(first));
  for (const Value sequence : sequences) given.push_back(loop.element(sequence, reversed));
  std::vector<Value> outputs = body.build(given);
  carry_on(loop, std::span(given).first(carries), body, outputs);
  loop.finish();

  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = i < carries ? loop.last(given[i]) : loop.stack(outputs[i], reversed);
    if (i >= carries && i < call.wanted_results()) outputs[i] = move_axis(outputs[i], 0, call.axis(outputs[i]));
  }
  return outputs;
}

Results build_while(OpCall& call, const std::vector<Subgraph>& bodies) {
  const Subgraph& body = bodies[0];
  const size_t carries = call.args().size();
  require_arguments(body, "body", carries, "the carried values");
  if (body.outputs.size() != carries + 1) {
    fail("its body has {} outputs, but needs {}: the next carried values, and then whether to go on",
         body.outputs.size(), carries + 1);
  }
  const int64_t most = call.integer("max_steps");
  if (most < 1) fail("\"max_steps\" must be at least 1, not {}", most);

  Graph& graph = call.graph();
  const Value count = fill(graph, DType::I32, {}, Scalar::of_integer(std::min(most, kMostPasses)));
  LoopBuilder loop(graph, {.steps = most, .count = count});
  std::vector<Value> carried;
  for (const Value first : call.args()) carried.push_back(loop.carry(first));
  const Value unfinished = loop.carry(fill(graph, DType::Bool, {}, {}));
  const std::vector<Value> outputs = body.build(carried);
  carry_on(loop, carried, body, outputs);
  const std::string role = fmt::format("the body's last output, {},", in_quotes(body.outputs.back()));
  if (outputs.back().dtype() != DType::Bool)
    fail("{} says whether to go on, so it must be bool, not {}", role, name_of(outputs.back().dtype()));
  const Value go_on = as_condition(outputs.back(), role);
  loop.set_next(unfinished, go_on);
  loop.finish(go_on);

  const Value fails = loop.last(unfinished);
  const std::string failure = fmt::format("the loop has not ended after its \"max_steps\" of {}", most);
  for (Value& value : carried) value = unless(fails, failure, loop.last(value));
  return carried;
}

Results build_if(OpCall& call, const std::vector<Subgraph>& bodies) {
  const std::vector<Value> values(call.args().begin() + 1, call.args().end());
  for (size_t i = 0; i < bodies.size(); ++i)
    require_arguments(bodies[i], call.op().bodies[i], values.size(), "the values after the condition");
  return branch(as_condition(call[0], "the condition"), bodies, values);
}

// A loop of one pass or none.
std::vector<Value> run_if(Value condition, const Subgraph& body, std::vector<Value> args) {
  LoopBuilder loop(condition.graph(), {.steps = 1, .count = cast(condition, DType::I32)});
  for (Value& argument : args) argument = loop.capture(argument);
  std::vector<Value> outputs = body.build(std::move(args));
  loop.finish();
  for (Value& output : outputs) output = reshape(loop.stack(output), output.shape());
  return outputs;
}

}  // namespace

void carry_on(LoopBuilder& loop, std::span<const Value> carried, const Subgraph& body,
              const std::vector<Value>& outputs, size_t first_output) {
  for (size_t i = 0; i < carried.size(); ++i) {
    const Value next = outputs[first_output + i];
    if (next.dtype() != carried[i].dtype() || next.shape() != carried[i].shape()) {
      fail("carried value {} starts as {}, but the body's output {} is {}: it must keep its dtype and shape", i,
           carried[i].type(), in_quotes(body.outputs[first_output + i]), next.type());
    }
    loop.set_next(carried[i], next);
  }
}

Value as_condition(Value x, std::string_view role) {
  if (x.size() != 1) fail("{} must have one element, but it is {}; where() chooses for each element", role, x.type());
  return reshape(to_bool(x), {});
}

std::vector<Value> branch(Value condition, const std::vector<Subgraph>& bodies, const std::vector<Value>& args) {
  if (bodies[0].outputs.size() != bodies[1].outputs.size())
    fail("one branch has {} outputs, and the other {}", bodies[0].outputs.size(), bodies[1].outputs.size());
  std::vector<Value> results = run_if(condition, bodies[0], args);
  const std::vector<Value> others = run_if(~condition, bodies[1], args);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].dtype() != others[i].dtype() || results[i].shape() != others[i].shape()) {
      fail("the branches must agree, but {} is {} and {} is {}", in_quotes(bodies[0].outputs[i]), results[i].type(),
           in_quotes(bodies[1].outputs[i]), others[i].type());
    }
    results[i] = where(condition, results[i], others[i]);
  }
  return results;
}

std::vector<Op> control_ops() {
  using enum AttributeType;
  return {
      {.name = "scan",
       .signature = "values...?:other",
       .attributes = {{"carry", Integer, "1"}, {"axis", Integer, "0"}, {"reverse", Flag, "false"}, {"steps", Integer}},
       .typing = Typing::AsBuilt,
       .summary = "Runs a block on the carried values and each slice of the sequences. Gives the last carried values, "
                  "then stacks.",
       .build = {},
       .bodies = {"body"},
       .build_with_bodies = build_scan},
      {.name = "while",
       .signature = "carried...:other",
       .attributes = {{"max_steps", Integer, "", true}},
       .typing = Typing::AsBuilt,
       .summary = "Runs a block on the carried values, and again while its last output is true.",
       .build = {},
       .bodies = {"body"},
       .build_with_bodies = build_while},
      {.name = "if",
       .signature = "condition:other, values...?:other",
       .attributes = {},
       .typing = Typing::AsBuilt,
       .summary = "Runs one of two blocks on the values.",
       .build = {},
       .bodies = {"then", "else"},
       .build_with_bodies = build_if},
  };
}

}  // namespace gradc
