#include "fuzz/body_edits.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace gradc::fuzz {
namespace {

void rename_uses(Model& body, const std::string& from, const std::string& to) {
  for (NodeDecl& node : body.nodes) {
    for (Argument& argument : node.args) {
      if (argument.kind == Argument::Kind::Name && argument.name == from) argument.name = to;
    }
  }
  std::ranges::replace(body.outputs, from, to);
}

void drop_unused_nodes(Model& body) {
  std::unordered_set<std::string> needed(body.outputs.begin(), body.outputs.end());
  const auto has = [&](const std::string& name) { return needed.contains(name); };
  const auto is_dead = [&](const NodeDecl& node) { return !has(node.name) && std::ranges::none_of(node.results, has); };
  for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
    if (is_dead(*node)) continue;
    for (const Argument& argument : node->args) needed.insert(argument.name);
  }
  std::erase_if(body.nodes, is_dead);
}

// Edits every body, the innermost first, and works out again what each captures.
void edit_bodies(Model& model, const std::function<void(Model&)>& edit) {
  for (NodeDecl& node : model.nodes) {
    if (node.bodies.empty()) continue;
    std::vector<Model> open;
    for (const auto& closed : std::exchange(node.bodies, {})) {
      Model& body = open.emplace_back(*closed);
      for (size_t i = 1; i <= node.captures; ++i) {
        rename_uses(body, body.tensors.back().name, node.args[node.args.size() - i].name);
        body.tensors.pop_back();
      }
      edit_bodies(body, edit);
      edit(body);
      drop_unused_nodes(body);
    }
    node.args.resize(node.own_args().size());
    node.close_over(std::move(open));
  }
}

}  // namespace

std::string outermost_node(const Model& model, const std::string& name) {
  for (const NodeDecl& node : model.nodes) {
    bool holds = false;
    for (const auto& body : node.bodies)
      for_each_node(*body, [&](const NodeDecl& inner) { holds |= inner.name == name; });
    if (holds) return node.name;
  }
  return name;
}

void bypass_in_body(Model& model, const std::string& name, size_t position) {
  edit_bodies(model, [&](Model& body) {
    const auto node = std::ranges::find(body.nodes, name, &NodeDecl::name);
    if (node == body.nodes.end() || position >= node->args.size()) return;
    if (const Argument stand_in = node->args[position]; stand_in.kind == Argument::Kind::Name)
      rename_uses(body, name, stand_in.name);
  });
}

void halve_passes(Model& model, const std::string& name) {
  const auto halve = [&](Model& holder) {
    const auto node = std::ranges::find(holder.nodes, name, &NodeDecl::name);
    if (node == holder.nodes.end() || stated_passes(*node) < 2) return;
    node->attributes.set(node->op == "scan" ? "steps" : "max_steps", stated_passes(*node) / 2);
  };
  halve(model);
  edit_bodies(model, halve);
}

int64_t stated_passes(const NodeDecl& node) {
  const Json* passes = node.bodies.empty() ? nullptr : node.attributes.find(node.op == "scan" ? "steps" : "max_steps");
  return passes != nullptr && passes->is_integer() ? passes->as_integer() : 0;
}

}  // namespace gradc::fuzz
