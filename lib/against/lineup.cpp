#include "against/lineup.h"

#include <fmt/format.h>

#include <algorithm>

#include "load/load.h"

namespace gradc::against {

Lineup::Lineup(Network& in, const Unit& of)
    : network(in), unit(of), node(of.nodes.back()), op(find_op(node.op)), name(short_op(node.op)) {}

bool Lineup::is(std::initializer_list<std::string_view> ops) const { return std::ranges::find(ops, name) != ops.end(); }

bool Lineup::has_arg(size_t index) const {
  return index < node.args.size() && node.args[index].kind != Argument::Kind::Absent;
}

bool Lineup::is_weight(size_t index) const { return has_arg(index) && network.is_weight(node.args[index].name); }

Json Lineup::attribute(std::string_view key) const {
  if (const Json* given = node.attributes.find(key)) return *given;
  const Attribute* known = op.find_attribute(key);
  return known != nullptr && !known->fallback.empty() ? parse_json(known->fallback) : Json();
}

const NamedValue* Lineup::value_at(size_t index) const {
  const auto id = has_arg(index) && node.args[index].kind == Argument::Kind::Name ? network.find(node.args[index].name)
                                                                                  : std::nullopt;
  return id ? &network[*id] : nullptr;
}

const Unit* Lineup::maker_of(size_t index) const {
  const NamedValue* value = value_at(index);
  return value != nullptr && !value->unit.is_none() ? &network.unit(value->unit) : nullptr;
}

std::optional<double> Lineup::scalar_at(size_t index) const {
  const Argument& arg = node.args[index];
  if (arg.kind == Argument::Kind::Number) return arg.number.real;
  if (const NamedValue* value = value_at(index); value != nullptr && !value->varies && value->size() == 1)
    return value->plain->at(0).real;
  if (std::ranges::count(unit.weights, arg.name) == 0 || element_count(network.shape_of_tensor(arg.name)) != 1)
    return std::nullopt;
  return network.weight(arg.name).at(0).real;
}

void Lineup::add(std::string cause, std::string description, Edit edit) {
  suspects.push_back({std::move(cause), std::move(description),
                      [edit = std::move(edit)](UnitEditor& editor, double) { edit(editor); }});
}

void Lineup::add_fitted(std::string cause, const std::string& what, double ours, double other,
                        std::function<void(UnitEditor&, double)> edit) {
  suspects.push_back({std::move(cause), fmt::format("their {} is {{}}, and ours is {:.4g}", what, ours),
                      std::move(edit), std::pair(ours, other)});
}

void Lineup::add_fitted_attribute(std::string cause, const std::string& key, double ours, double other) {
  add_fitted(std::move(cause), key, ours, other, [key](UnitEditor& editor, double value) { editor.set(key, value); });
}

}  // namespace gradc::against
