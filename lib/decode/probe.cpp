#include "decode/probe.h"

#include <algorithm>

#include "load/load.h"
#include "model/realize.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::decode {

Probe::Probe(const Model& model, Dims dims, const std::vector<std::string>& outputs, StandIns stand_ins)
    : model_(model), dims_(std::move(dims)), stand_ins_(std::move(stand_ins)) {
  Elaborator elaborator(model, find_op, program_.graph, *this);
  program_.outputs = ids_of(elaborator.values(outputs));
  std::vector<bool> is_built(graph().sources.size());
  for (NodeId id = 0; id < graph().size(); ++id) {
    const Node& node = graph()[id];
    if (node.origin.source >= 0) is_built[node.origin.source] = true;
    const auto* input = node.as<prim::Input>();
    reads_data_.push_back(
        input != nullptr ? stand_ins_.contains(program_.slots[input->slot].name)
                         : std::ranges::any_of(data_args(node), [&](NodeId arg) { return bool{reads_data_[arg]}; }));
  }
  std::vector<std::string> names;
  for (const auto& [name, symbol] : model.symbols) {
    if (is_built[symbol.index + (symbol.is_tensor ? 0 : model.tensors.size())]) names.push_back(name);
  }
  const std::vector<Value> values = elaborator.values(names);
  for (size_t i = 0; i < names.size(); ++i) ids_[names[i]] = values[i].id();
  feeds_outputs_ = ancestors_of(graph(), program_.outputs);
}

Value Probe::random_counter() { return fill(program_.graph, DType::I32, {}, {}); }

Value Probe::tensor(const TensorDecl& declared) {
  const auto given = stand_ins_.find(declared.name);
  const bool is_given = given != stand_ins_.end();
  if (const auto* value = is_given ? std::get_if<Tensor>(&given->second) : nullptr)
    return constant(program_.graph, value->converted(declared.dtype));
  if (!is_given && declared.role == Role::Constant) return constant(program_.graph, value_of(declared));
  const Shape shape = within(fmt::format("{} {}", name_of(declared.role), in_quotes(declared.name)), [&] {
    Shape sizes = is_given ? std::get<Shape>(given->second) : resolve_extents(declared.shape, dims_);
    element_count(sizes);
    return sizes;
  });
  program_.slots.push_back({declared.name, declared.dtype, shape});
  return {program_.graph, program_.graph.add(prim::Input{program_.slots.size() - 1}, {}, declared.dtype, shape)};
}

Tensor Probe::known(Value x) { return (known_[x.id()] = evaluate({x.id()}, {}, true)[0]).rounded(); }

Value Probe::load(const std::filesystem::path& /*path*/, const std::string& /*name*/) {
  fail("a model that is decoded cannot load a file as it runs");
}

void Probe::print(const std::string& /*name*/, Value /*x*/) { fail("a model that is decoded cannot print"); }

Tensor Probe::value_of(const TensorDecl& declared) const {
  DimBinder binder{dims_};
  return realize({.source = declared.source}, declared, binder, seed()).decoded();
}

std::vector<reference::Array> Probe::evaluate(const std::vector<NodeId>& ids, const reference::Given& given,
                                              bool rounds) {
  const auto supply = [&](NodeId id) -> std::optional<reference::Array> {
    if (std::optional<reference::Array> own = given ? given(id) : std::nullopt) return own;
    if (const auto found = known_.find(id); found != known_.end()) return found->second;
    const auto* input = graph()[id].as<prim::Input>();
    if (input == nullptr) return std::nullopt;
    const Slot& slot = program_.slots[input->slot];
    if (graph()[id].size() == 0) return reference::Array(slot.dtype, slot.shape);
    if (stand_ins_.contains(slot.name))
      fail("a size or a branch depends on the values of {}, which change with each token", in_quotes(slot.name));
    return reference::Array(value_of(model_.tensor(slot.name)));
  };
  reference::Evaluation evaluation = reference::evaluate(graph(), ids, supply, rounds);
  if (const std::optional<NodeId> check = evaluation.failed_check)
    fail("node {}: {}", graph().describe(graph()[*check].origin), describe_failure(graph(), *check));
  return std::move(evaluation.values);
}

reference::Array Probe::evaluate(const std::string& name, const reference::Given& given) {
  return evaluate({id_of(name)}, given, !given)[0];
}

void Probe::check_indices() {
  std::vector<NodeId> checks;
  for (NodeId id = 0; id < graph().size(); ++id) {
    if (graph()[id].is<prim::CheckIndex>() && feeds_outputs_[id] && !reads_data_[id]) checks.push_back(id);
  }
  evaluate(checks, {}, true);
}

}  // namespace gradc::decode
