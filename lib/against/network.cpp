#include "against/network.h"

#include <algorithm>
#include <initializer_list>

#include "load/load.h"
#include "support/error.h"

namespace gradc::against {
namespace {

constexpr size_t kMostOpenUnits = 128;
constexpr int64_t kElementsPerWork = 1 << 15;
constexpr int64_t kWorkOfOpening = 8;

using Words = std::initializer_list<std::string_view>;

bool is_one_of(std::string_view op, Words ops) { return std::ranges::find(ops, short_op(op)) != ops.end(); }

bool mentions(std::string_view op, Words words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return op.find(word) != std::string_view::npos; });
}

bool op_only_moves(std::string_view op) {
  return is_one_of(op, {"reshape", "transpose", "squeeze", "unsqueeze", "identity", "cast", "dropout", "stop_gradient",
                        "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Cast", "Dropout"});
}

bool op_quantises(std::string_view op) {
  return mentions(op, {"uantize", "uantise", "QLinear", "QGemm", "Integer", "NBits", "Bnb4"});
}

Product product_of(const NodeDecl& node) {
  if (mentions(node.op, {"conv", "Conv"})) return Product::Convolution;
  const bool multiplies = mentions(node.op, {"matmul", "MatMul", "Gemm", "insum", "ttention"}) ||
                          is_one_of(node.op, {"linear", "lstm", "gru", "LSTM", "GRU", "RNN"});
  return multiplies || !node.bodies.empty() ? Product::Matrix : Product::None;
}

std::vector<std::string> names_of(const NodeDecl& node) {
  std::vector<std::string> names = {node.name};
  names.insert(names.end(), node.results.begin(), node.results.end());
  return names;
}

// The nodes that a call builds, which leaves out the branches that it does not take.
std::set<std::string> built_nodes(Session& session, const Call& call) {
  const Model& model = session.model();
  const auto branches = [](const NodeDecl& node) { return find_op(node.op).branches; };
  std::set<std::string> built;
  if (std::ranges::none_of(model.nodes, branches)) {
    for (const std::string& name : needed_for(model, *call.outputs)) {
      if (const Symbol& symbol = model.symbol(name); !symbol.is_tensor) built.insert(model.nodes[symbol.index].name);
    }
    return built;
  }
  const Graph graph = session.program({.call = call}).program.graph;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto source = static_cast<size_t>(graph[id].origin.source);
    if (source >= model.tensors.size() && source < model.tensors.size() + model.nodes.size())
      built.insert(graph.sources[source].name);
  }
  return built;
}

std::vector<Extent> extents_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

// An op that refuses its inputs is no fault of the search that gave them.
template <class Work>
std::optional<std::vector<Tensor>> unless_refused(Work work) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::BadInput) throw;
    return std::nullopt;
  }
}

}  // namespace

std::string_view short_op(std::string_view op) { return op.substr(op.rfind('.') + 1); }

Network::Network(Session session, std::shared_ptr<DevicePool> devices, const SessionOptions& options, Call call,
                 const std::vector<std::string>& outputs, const std::function<bool(const std::string&)>& is_wanted)
    : session_(std::move(session)),
      devices_(std::move(devices)),
      unit_options_{.device = options.device, .seed = options.seed},
      call_{.outputs = outputs,
            .training = call.training,
            .eager = call.eager,
            .options = call.options,
            .advances_state = false},
      whole_call_(call_) {
  call_.options.memory.reset();  // It keeps every value.
  const std::set<std::string> live = built_nodes(session_, call_);
  std::set<std::string> kept;
  std::vector<const NodeDecl*> nodes;
  std::vector<std::string> names;
  for (const TensorDecl& tensor : model().tensors) kept.insert(tensor.name);
  std::vector<std::string> roots = outputs;
  for (const NodeDecl& node : model().nodes) {
    if (!live.contains(node.name) && is_wanted(node.name)) roots.push_back(node.name);
  }
  const std::set<std::string> needed = needed_for(model(), roots);
  const std::set<std::string> reachable = needed_for(model(), outputs);
  for (const NodeDecl& node : model().nodes) {
    const auto is_kept = [&](const Argument& arg) {
      if (arg.kind != Argument::Kind::Name) return true;
      const Symbol& symbol = model().symbol(arg.name);
      // A node that no output needs may read an input that has no value.
      const bool is_input = symbol.is_tensor && model().tensors[symbol.index].role == Role::Input;
      return kept.contains(arg.name) && (!is_input || reachable.contains(arg.name) || session_.host_value(arg.name));
    };
    const bool is_extra =
        needed.contains(node.name) && !reachable.contains(node.name) && std::ranges::all_of(node.args, is_kept);
    if (!live.contains(node.name) && !is_extra) continue;
    for (const std::string& name : names_of(node)) kept.insert(name);
    const auto is_stored = [&](const Argument& arg) { return arg.kind != Argument::Kind::Name || is_weight(arg.name); };
    if ((op_only_moves(node.op) || op_quantises(node.op)) && node.results.empty() &&
        std::ranges::all_of(node.args, is_stored) && std::ranges::count(outputs, node.name) == 0) {
      weight_nodes_.insert(node.name);
      continue;
    }
    nodes.push_back(&node);
    std::ranges::copy(names_of(node), std::back_inserter(names));
  }
  for (const TensorDecl& tensor : model().tensors) {
    const bool is_used =
        reachable.contains(tensor.name) || (needed.contains(tensor.name) && session_.host_value(tensor.name));
    if (tensor.role == Role::Input && is_used) names.push_back(tensor.name);
  }

  Step dumping{.call = call_};
  dumping.call.outputs = names;
  for (auto& [name, value] : session_.call(dumping).outputs) {
    add_value({.name = name,
               .dtype = value.dtype(),
               .shape = value.shape(),
               .plain = value,
               .is_output = std::ranges::count(outputs, name) > 0,
               .varies = model().symbol(name).is_tensor});
  }
  for (const NodeDecl* node : nodes) add_node(*node, live.contains(node->name));
}

std::optional<NamedId> Network::find(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? std::optional(found->second) : std::nullopt;
}

bool Network::is_weight(const std::string& name) const {
  const auto found = model().symbols.find(name);
  if (found == model().symbols.end()) return false;
  return found->second.is_tensor ? model().tensors[found->second.index].role != Role::Input
                                 : weight_nodes_.contains(name);
}

Shape Network::shape_of_tensor(const std::string& name) const {
  return resolve_extents(session_.declaration(name).shape, session_.dims());
}

bool Network::reads_params(const Unit& unit) const {
  return std::ranges::any_of(unit.weights,
                             [&](const std::string& name) { return model().tensor(name).role == Role::Param; });
}

bool Network::is_quantised() const { return std::ranges::any_of(units_, &Unit::is_quantised); }

NamedTensors Network::run_whole() {
  session_.set_random_counter(0);
  return session_.call({.release = true, .call = whole_call_}).outputs;
}

NamedId Network::add_value(NamedValue value) {
  const NamedId id(values_.size());
  by_name_.emplace(value.name, id);
  values_.push_back(std::move(value));
  return id;
}

void Network::add_unit(Unit unit) {
  const bool varies = !unit.reads_only_shapes() &&
                      std::ranges::any_of(unit.inputs, [&](NamedId input) { return values_[input].varies; });
  const bool is_learned = !unit.reads_only_shapes() &&
                          (reads_params(unit) ||
                           std::ranges::any_of(unit.inputs, [&](NamedId input) { return values_[input].is_learned; }));
  for (const NamedId input : unit.inputs) values_[input].readers.push_back(end());
  for (const NamedId output : unit.outputs) {
    values_[output].unit = end();
    values_[output].varies = varies;
    values_[output].is_learned = is_learned;
  }
  units_.push_back(std::move(unit));
}

void Network::add_node(const NodeDecl& node, bool is_live) {
  Unit unit{.name = node.name,
            .op = node.op,
            .nodes = {node},
            .results = names_of(node),
            .product = product_of(node),
            .is_live = is_live,
            .only_moves = op_only_moves(node.op)};
  // A gradient is taken through the nodes before it, so its unit has them all.
  const bool differentiates = node.op == "grad";
  if (differentiates) unit.product = Product::Matrix;
  std::set<std::string> seen;
  for (size_t i = 0; i < unit.nodes.size(); ++i) {
    unit.is_quantised |= op_quantises(unit.nodes[i].op);
    for (const Argument& arg : std::vector(unit.nodes[i].args)) {
      if (arg.kind != Argument::Kind::Name || !seen.insert(arg.name).second) continue;
      const std::optional<NamedId> value = find(arg.name);
      if (weight_nodes_.contains(arg.name) || (differentiates && value && !values_[*value].unit.is_none())) {
        const NodeDecl& earlier = unit.nodes.emplace_back(model().nodes[model().symbol(arg.name).index]);
        std::ranges::copy(names_of(earlier), std::inserter(seen, seen.end()));
      } else if (value) {
        unit.inputs.push_back(*value);
      } else if (is_weight(arg.name)) {
        unit.weights.push_back(arg.name);
      }
    }
  }
  std::ranges::reverse(unit.nodes);
  for (const std::string& name : unit.weights) {
    const std::optional<Tensor> held = session_.host_value(name);
    const std::optional<BlockFormat> format = held ? held->format() : std::nullopt;
    const DType dtype = model().tensor(name).dtype;
    unit.is_quantised |= format && !traits_of(*format).plain;
    unit.is_quantised |= format && call_.options.matmul_precision == MatmulPrecision::Int8;
    unit.has_half_weights |= (format && traits_of(*format).plain) || (is_float(dtype) && is_narrow(dtype));
  }
  for (const std::string& name : unit.results) unit.outputs.push_back(by_name_.at(name));
  add_unit(std::move(unit));
}

std::unique_ptr<Session> Network::open(const Unit& unit, const std::vector<Tensor>& inputs) {
  auto part = std::make_shared<Model>();
  part->path = model().path;
  part->dims = session_.dims();
  part->nodes = unit.nodes;
  std::set<std::string> declared;
  for (size_t i = 0; i < inputs.size(); ++i) {
    // The names of gradients are reserved, so nodes know them with a space in front.
    const NamedValue& input = values_[unit.inputs[i]];
    const std::string name = input.gradient_of.empty() ? input.name : " " + input.name;
    part->tensors.push_back({name, Role::Input, inputs[i].dtype(), extents_of(inputs[i].shape())});
  }
  for (const std::string& name : unit.weights) {
    const auto other = std::ranges::find(unit.other_weights, name, &NamedTensors::value_type::first);
    const Tensor value = other != unit.other_weights.end() ? other->second
                         : unit.is_backward                ? weight(name).decoded()
                                                           : weight(name);
    const Role role = model().tensor(name).role == Role::Constant ? Role::Constant : Role::Param;
    part->tensors.push_back({name, role, value.dtype(), extents_of(value.shape()), source::Data{value}});
    work_ += value.size() / kElementsPerWork;
  }
  for (const TensorDecl& tensor : part->tensors) declared.insert(tensor.name);
  for (const NodeDecl& node : unit.nodes) std::ranges::copy(names_of(node), std::inserter(declared, declared.end()));
  // What a branch that is not taken would read.
  for (const NodeDecl& node : unit.nodes) {
    for (const Argument& arg : node.args) {
      if (arg.kind == Argument::Kind::Name && declared.insert(arg.name).second) part->tensors.push_back({arg.name});
    }
  }
  part->outputs = unit.results;
  part->link();
  work_ += kWorkOfOpening;
  return std::make_unique<Session>(std::move(part), devices_, unit_options_);
}

std::vector<Tensor> Network::call(Session& session, const Unit& unit, const std::vector<Tensor>& inputs) {
  Step step{.call = call_};
  step.call.outputs = unit.results;
  int64_t elements = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    step.set.emplace_back(session.model().tensors[i].name, TensorSpec{.source = source::Data{inputs[i]}});
    elements += inputs[i].size();
  }
  std::vector<Tensor> results;
  for (auto& output : session.call(step).outputs) elements += results.emplace_back(std::move(output.second)).size();
  work_ += 1 + elements * (unit.product == Product::None ? 1 : 8) / kElementsPerWork;
  return results;
}

std::optional<std::vector<Tensor>> Network::run_edited(const Unit& unit, const std::vector<Tensor>& inputs) {
  return unless_refused([&] { return call(*open(unit, inputs), unit, inputs); });
}

std::optional<std::vector<Tensor>> Network::run(UnitId id, const std::vector<Tensor>& inputs) {
  const Unit& unit = units_[id];
  bool is_usual = true;
  for (size_t i = 0; i < inputs.size(); ++i) is_usual &= inputs[i].shape() == values_[unit.inputs[i]].shape;
  if (!is_usual) return run_edited(unit, inputs);
  return unless_refused([&] {
    const auto found = std::ranges::find_if(recent_, [&](const auto& entry) { return entry.first == id; });
    if (found != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, found);
      recent_.front().second->set_random_counter(0);  // So that it draws what the model did.
    } else {
      recent_.emplace_front(id, open(unit, inputs));
      if (recent_.size() > kMostOpenUnits) recent_.pop_back();
    }
    return call(*recent_.front().second, unit, inputs);
  });
}

}  // namespace gradc::against
