#include "model/elaborate.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "graph/loops.h"
#include "model/tensor_spec.h"
#include "ops/composites.h"
#include "support/error.h"
#include "support/expression.h"
#include "support/hashes.h"
#include "support/text.h"

namespace gradc {
namespace {

std::string describe(const NodeDecl& node) {
  return fmt::format("node {} ({}){}", in_quotes(node.name), printable(node.op),
                     node.column > 0 ? ": " + place_of_column(node.column) : "");
}

const Parameter& parameter_at(const std::vector<Parameter>& parameters, size_t index) {
  return parameters[std::min(index, parameters.size() - 1)];
}

void check_node(const NodeDecl& node, const Op& op) {
  const std::vector<Parameter> parameters = op.parameters();
  const auto fewest = std::ranges::count(parameters, false, &Parameter::optional);
  const bool unlimited = !parameters.empty() && parameters.back().variadic;
  const std::span<const Argument> args = node.own_args();
  if (node.bodies.size() != op.bodies.size())
    fail("its blocks do not fit the op, which is {}({})", op.name, format_signature(op));
  if (std::ssize(args) < fewest || (!unlimited && args.size() > parameters.size())) {
    fail("{} argument{} given, but the op is {}({}){}", args.size(), args.size() == 1 ? " is" : "s are", op.name,
         format_signature(op), node.column > 0 && !op.attributes.empty() ? ", with those after ';' by keyword" : "");
  }
  for (size_t i = 0; i < args.size(); ++i) {
    const Parameter& parameter = parameter_at(parameters, i);
    if (node.args[i].kind == Argument::Kind::Absent && (!parameter.optional || parameter.variadic)) {
      fail("argument '{}' cannot be null", parameter.name);
    }
  }
  std::vector<std::string_view> names;
  for (const Attribute& attribute : op.attributes) names.push_back(attribute.name);
  for (const auto& [name, value] : node.attributes.as_object()) {
    if (std::ranges::find(names, name) != names.end()) continue;
    names.insert(names.end(), {"args", "results", "about"});
    fail("unknown attribute {}{}; the op is {}({})", in_quotes(name), suggestion(name, names), op.name,
         format_signature(op));
  }
  for (const Attribute& attribute : op.attributes) {
    const Json* given = node.attributes.find(attribute.name);
    if (attribute.required && (given == nullptr || given->is_null())) fail("attribute '{}' is missing", attribute.name);
  }
}

void check_number(Scalar number, DType dtype, DType held, bool compared) {
  if (!fits_exactly(number, dtype)) {
    fail("the number {} does not fit its partner's dtype, {}: cast the tensor", number.real, name_of(dtype));
  }
  if (is_float(held) && !compared && std::isfinite(number.real) && std::isinf(number.cast_to(held).real)) {
    fail("the number {} overflows {}", number.real, name_of(held));
  }
}

Value number_argument(Graph& graph, Scalar number, DType dtype, bool compared) {
  // As in PyTorch, arithmetic with a narrow float uses the number's f32 value.
  const DType held = is_float(dtype) && !compared ? compute_type(dtype) : dtype;
  check_number(number, dtype, held, compared);
  return convert(fill(graph, held, {}, number.cast_to(held)), dtype);
}

Value list_argument(Graph& graph, const Tensor& list, DType dtype, bool compared) {
  const DType held = is_float(dtype) && !compared ? compute_type(dtype) : dtype;
  for (int64_t i = 0; i < list.size(); ++i) check_number(list.at(i), dtype, held, compared);
  return convert(constant(graph, list.converted(held)), dtype);
}

// While a body is built, only what is the same in every pass can be known.
class BodyEnvironment : public ModelEnvironment {
 public:
  BodyEnvironment(ModelEnvironment& outer, uint64_t copy) : outer_(outer), copy_(copy) {}

  const Dims& dims() const override { return outer_.dims(); }
  bool training() const override { return outer_.training(); }
  uint64_t seed() const override { return copy_ == 0 ? outer_.seed() : splitmix64(outer_.seed(), copy_); }
  Value random_counter() override { return outer_.random_counter(); }
  Value tensor(const TensorDecl& declared) override { return outer_.tensor(declared); }
  Value load(const std::filesystem::path& path, const std::string& name) override { return outer_.load(path, name); }
  void print(const std::string& /*name*/, Value /*x*/) override {
    fail("a body cannot print; make the value one of its outputs");
  }
  Tensor known(Value x) override {
    const Value outside = outside_open_loops(x);
    if (!outside) fail("a shape or a setting depends on a value that changes from pass to pass");
    return outer_.known(outside);
  }

 private:
  ModelEnvironment& outer_;
  uint64_t copy_;
};

Value in_result_dtype(Value result, DType operands, Typing typing) {
  const DType computed = operands == DType::Bool ? DType::I32 : compute_type(operands);
  const bool stays = typing == Typing::AsBuilt || result.dtype() != computed ||
                     (!is_float(operands) && (typing == Typing::Counts || typing == Typing::Compare));
  return stays ? result : convert(result, operands);
}

}  // namespace

void check_ops(const Model& model, FindOp find_op) {
  for_each_node(model,
                [&](const NodeDecl& node) { within(describe(node), [&] { check_node(node, find_op(node.op)); }); });
}

Elaborator::Elaborator(const Model& model, FindOp find_op, Graph& graph, ModelEnvironment& environment)
    : model_(model),
      find_op_(find_op),
      graph_(graph),
      environment_(environment),
      tensors_(model.tensors.size()),
      nodes_(model.nodes.size()),
      first_sources_(std::make_shared<std::map<const Model*, size_t>>()) {
  for (const TensorDecl& tensor : model.tensors) graph.sources.push_back({tensor.name, ""});
  add_sources();
}

Elaborator::Elaborator(const Model& body, const Elaborator& outer, ModelEnvironment& environment,
                       std::vector<Value> tensors)
    : model_(body),
      find_op_(outer.find_op_),
      graph_(outer.graph_),
      environment_(environment),
      tensors_(std::move(tensors)),
      nodes_(body.nodes.size()),
      first_sources_(outer.first_sources_) {
  add_sources();
}

void Elaborator::add_sources() {
  if (!first_sources_->emplace(&model_, graph_.sources.size()).second) return;
  for (const NodeDecl& node : model_.nodes) graph_.sources.push_back({node.name, node.op});
}

std::vector<Subgraph> Elaborator::bodies_of(const NodeDecl& node) {
  std::vector<Value> captured;
  for (const Argument& outer : std::span(node.args).last(node.captures))
    captured.push_back(built(model_.symbol(outer.name)));
  std::vector<Subgraph> bodies;
  for (const auto& body : node.bodies) {
    const auto build = [this, body, captured](std::vector<Value> args, uint64_t copy) {
      for (const Value x : captured) args.push_back(graph_.open_loop != nullptr ? graph_.open_loop->capture(x) : x);
      BodyEnvironment environment(environment_, copy);
      return Elaborator(*body, *this, environment, std::move(args)).values(body->outputs);
    };
    bodies.push_back({body->tensors.size() - node.captures, body->outputs, build});
  }
  return bodies;
}

// Last first. What lies behind a branch is left out, since its condition is not known yet.
std::vector<size_t> Elaborator::unbuilt_nodes(const std::vector<std::string>& names) const {
  std::vector<size_t> missing;
  std::unordered_set<size_t> seen;
  const auto need = [&](const std::string& name) {
    const Symbol& symbol = model_.symbol(name);
    if (!symbol.is_tensor && nodes_[symbol.index].empty() && seen.insert(symbol.index).second) {
      missing.push_back(symbol.index);
    }
  };
  for (const std::string& name : names) need(name);
  for (size_t next = 0; next < missing.size();) {
    const NodeDecl& node = model_.nodes[missing[next++]];
    for (const Argument& argument : std::span(node.args).first(find_op_(node.op).branches ? 1 : node.args.size())) {
      if (argument.kind == Argument::Kind::Name) need(argument.name);
    }
  }
  std::ranges::sort(missing, std::greater());
  return missing;
}

std::vector<Value> Elaborator::values(const std::vector<std::string>& names) {
  // A stack of its own, because each branch of a long chain may wait for the one before.
  for (std::vector<size_t> waiting = unbuilt_nodes(names); !waiting.empty();) {
    const size_t index = waiting.back();
    const NodeDecl& node = model_.nodes[index];
    if (!nodes_[index].empty()) {
      waiting.pop_back();
      continue;
    }
    within(describe(node), [&] {
      if (!find_op_(node.op).branches) return build_node(index, node);
      const NodeDecl taken = taken_branch(node);
      std::vector<std::string> needed;
      std::ranges::transform(taken.args, std::back_inserter(needed), &Argument::name);
      const std::vector<size_t> first = unbuilt_nodes(needed);
      if (first.empty()) build_node(index, taken);
      waiting.insert(waiting.end(), first.begin(), first.end());
    });
  }

  std::vector<Value> result;
  result.reserve(names.size());
  for (const std::string& name : names) result.push_back(built(model_.symbol(name)));
  return result;
}

Value Elaborator::built(const Symbol& symbol) {
  if (!symbol.is_tensor) return nodes_[symbol.index][symbol.result];
  Value& value = tensors_[symbol.index];
  if (!value) {
    const auto scope = graph_.with_origin({static_cast<int32_t>(symbol.index), Phase::Forward});
    value = environment_.tensor(model_.tensors[symbol.index]);
  }
  return value;
}

std::vector<Value> Elaborator::arguments(const Op& op, const NodeDecl& node, std::optional<DType>& operand_dtype) {
  const std::vector<Parameter> parameters = op.parameters();
  const auto kind_at = [&](size_t index) { return parameter_at(parameters, index).kind; };
  std::vector<Value> args(node.own_args().size());
  std::string_view last_operand;
  for (size_t i = 0; i < args.size(); ++i) {
    const std::string& name = node.args[i].name;
    if (node.args[i].kind != Argument::Kind::Name) continue;
    args[i] = built(model_.symbol(name));
    if (kind_at(i) != Parameter::Kind::Operand) continue;
    if (operand_dtype && operand_dtype != args[i].dtype()) {
      fail("{} is {} but {} is {}: cast one to the other's dtype", in_quotes(last_operand), name_of(*operand_dtype),
           in_quotes(name), name_of(args[i].dtype()));
    }
    operand_dtype = args[i].dtype();
    last_operand = name;
  }
  for (size_t i = 0; i < args.size(); ++i) {
    const Argument& argument = node.args[i];
    if (argument.kind == Argument::Kind::Name || argument.kind == Argument::Kind::Absent) continue;
    DType dtype = kind_at(i) == Parameter::Kind::Index ? DType::I64 : DType::F32;
    if (kind_at(i) == Parameter::Kind::Operand) operand_dtype = dtype = operand_dtype.value_or(DType::F32);
    if (argument.kind == Argument::Kind::List) {
      const Tensor list = std::get<source::Data>(parse_tensor_spec(parse_json(argument.name), {}).source).values;
      if (list.dtype() == DType::Bool && kind_at(i) == Parameter::Kind::Other) dtype = DType::Bool;
      args[i] = list_argument(graph_, list, dtype, op.typing == Typing::Compare);
      continue;
    }
    const Scalar number = argument.kind == Argument::Kind::Number
                              ? argument.number
                              : Scalar::of_integer(size_of_dim(argument.name, environment_.dims()));
    args[i] = number_argument(graph_, number, dtype, op.typing == Typing::Compare);
  }
  for (size_t i = 0; i < args.size(); ++i) {
    if (!args[i]) continue;
    const DType dtype = args[i].dtype();
    const std::string& role = parameter_at(parameters, i).name;
    if (kind_at(i) == Parameter::Kind::Index && !is_integer(dtype)) {
      fail("'{}' must be integers, not {}: cast it", role, name_of(dtype));
    }
    if (kind_at(i) != Parameter::Kind::Operand || is_float(dtype)) continue;
    if (op.typing == Typing::Float) fail("'{}' must be floating-point, not {}: cast it", role, name_of(dtype));
    if (op.typing == Typing::Promote) {
      args[i] = cast(args[i], DType::F32);
      operand_dtype = DType::F32;
    }
  }
  return args;
}

// The node with only the arguments that its condition picks.
NodeDecl Elaborator::taken_branch(NodeDecl node) {
  const auto is_name = [](const Argument& argument) { return argument.kind == Argument::Kind::Name; };
  if (node.args.size() % 2 == 0 || !std::ranges::all_of(node.args, is_name)) {
    fail("it needs the names of a condition and of two branches of equal length");
  }
  const Tensor condition = environment_.known(reshape(to_bool(built(model_.symbol(node.args[0].name))), {}));
  const auto half = std::ssize(node.args) / 2;
  const auto first = node.args.begin() + (condition.at(0).integer != 0 ? 1 : 1 + half);
  node.args = std::vector(first, first + half);
  return node;
}

void Elaborator::build_node(size_t index, const NodeDecl& node) {
  const Op& op = find_op_(node.op);
  const auto scope = graph_.with_origin({static_cast<int32_t>(first_sources_->at(&model_) + index), Phase::Forward});
  std::optional<DType> operand_dtype;
  const CallSite site{node.name, node.attributes, node.results.size() + 1};
  OpCall call(op, site, arguments(op, node, operand_dtype), graph_, environment_);
  const std::vector<Subgraph> bodies = bodies_of(node);
  const NodeId first_own = graph_.size();
  Results results = bodies.empty() ? op.build(call) : op.build_with_bodies(call, bodies);
  if (results.size() < site.results) {
    fail("{} further results are named, but the op has {}", node.results.size(), results.size() - 1);
  }
  results.resize(site.results);
  for (Value& result : results) {
    if (operand_dtype) result = in_result_dtype(result, *operand_dtype, op.typing);
    if (result.rank() > kMaxRank) fail("the result has rank {}, past the limit of {}", result.rank(), kMaxRank);
    if (result.id() < first_own) result = alias(result);
  }
  nodes_[index].swap(results);
}

}  // namespace gradc
