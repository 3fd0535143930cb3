#include "model/model.h"

#include <algorithm>
#include <array>

#include <unordered_set>
#include "support/error.h"
#include "support/text.h"
#include "tensor/formula.h"

namespace gradc {
namespace {

constexpr size_t kLongestCycleShown = 8;
constexpr size_t kSuggestionEffort = 200'000'000;  // In pairs of characters compared: about a second.

std::string line_prefix(int line) { return line > 0 ? fmt::format("line {}: ", line) : ""; }

bool is_in_body(const Model& model, const std::string& name) {
  bool found = false;
  for_each_node(model, [&](const NodeDecl& node) {
    for (const auto& body : node.bodies) {
      const auto entry = body->symbols.find(name);
      found |= entry != body->symbols.end() && !entry->second.is_tensor;
    }
  });
  return found;
}

std::string nearest_name(const Model& model, const std::string& name, bool tensors_only) {
  if (is_in_body(model, name)) return " (a value leaves a loop or a branch only as an output of its block)";
  std::vector<std::string_view> names;
  size_t effort = 0;
  const auto offer = [&](const std::string& candidate) {
    effort += candidate.size() * name.size();
    if (effort < kSuggestionEffort) names.push_back(candidate);
  };
  for (const TensorDecl& tensor : model.tensors) offer(tensor.name);
  if (tensors_only) return suggestion(name, names);
  for (const NodeDecl& node : model.nodes) {
    offer(node.name);
    for (const std::string& result : node.results) offer(result);
  }
  return suggestion(name, names);
}

void declare(Model& model, const std::string& name, Symbol symbol) {
  if (is_reserved_name(name)) {
    fail("the name {} is reserved, as are 'all', 'nan', 'inf', '-inf' and any that starts with 'grad.'",
         in_quotes(name));
  }
  const auto [entry, is_new] = model.symbols.emplace(name, symbol);
  if (is_new) return;
  const auto kind = [&](const Symbol& of) { return of.is_tensor ? name_of(model.tensors[of.index].role) : "node"; };
  fail("duplicate name {}: it is declared as {} and again as {}", in_quotes(name), kind(entry->second), kind(symbol));
}

void declare_all(Model& model) {
  model.symbols.clear();
  model.symbols.reserve(model.tensors.size() + model.nodes.size());
  for (size_t i = 0; i < model.tensors.size(); ++i) declare(model, model.tensors[i].name, {true, i, 0});
  for (size_t i = 0; i < model.nodes.size(); ++i) {
    const NodeDecl& node = model.nodes[i];
    declare(model, node.name, {false, i, 0});
    for (size_t r = 0; r < node.results.size(); ++r) declare(model, node.results[r], {false, i, r + 1});
  }
}

struct Visit {
  size_t node;
  size_t next_argument = 0;
};

[[noreturn]] void fail_cycle(const Model& model, const std::vector<Visit>& path, size_t repeated) {
  auto visit = std::find_if(path.begin(), path.end(), [&](const Visit& step) { return step.node == repeated; });
  std::vector<std::string> names;
  for (; visit != path.end() && names.size() < kLongestCycleShown; ++visit) {
    names.push_back(in_quotes(model.nodes[visit->node].name));
  }
  if (visit != path.end()) names.emplace_back("...");
  names.push_back(names.front());
  fail("{}: it depends on itself through the cycle {}", place_of(model.nodes[repeated]), join(names, " -> "));
}

// Depth first, on a stack of its own because a chain may be a million nodes long.
std::vector<size_t> dependency_order(const Model& model) {
  enum class Mark : uint8_t { New, Open, Done };
  std::vector<Mark> marks(model.nodes.size(), Mark::New);
  std::vector<size_t> order;
  std::vector<Visit> path;
  const auto enter = [&](size_t node) {
    if (marks[node] == Mark::Open) fail_cycle(model, path, node);
    if (marks[node] == Mark::Done) return;
    marks[node] = Mark::Open;
    path.push_back({node});
  };
  for (size_t root = 0; root < model.nodes.size(); ++root) {
    enter(root);
    while (!path.empty()) {
      Visit& visit = path.back();
      const NodeDecl& node = model.nodes[visit.node];
      if (visit.next_argument == node.args.size()) {
        marks[visit.node] = Mark::Done;
        order.push_back(visit.node);
        path.pop_back();
        continue;
      }
      const Argument& argument = node.args[visit.next_argument++];
      if (argument.kind != Argument::Kind::Name) continue;
      const auto entry = model.symbols.find(argument.name);
      if (entry == model.symbols.end()) {
        const std::string hint =
            model.dims.contains(argument.name)
                ? fmt::format(" (a dimension is written {{\"dim\": {}}})", Json(argument.name).dump())
                : nearest_name(model, argument.name, false);
        fail("{}: unknown name {}{}", place_of(node), in_quotes(argument.name), hint);
      }
      if (!entry->second.is_tensor) enter(entry->second.index);
    }
  }
  return order;
}

}  // namespace

void Model::link() {
  declare_all(*this);
  const std::vector<size_t> order = dependency_order(*this);
  if (!std::is_sorted(order.begin(), order.end())) {
    std::vector<NodeDecl> ordered;
    ordered.reserve(nodes.size());
    for (const size_t index : order) ordered.push_back(std::move(nodes[index]));
    nodes = std::move(ordered);
    declare_all(*this);
  }
  for (const TensorDecl& declared : tensors) {
    if (declared.role != Role::State) continue;
    within(fmt::format("state {}: next", in_quotes(declared.name)), [&] { symbol(declared.next); });
  }
  for (const std::string& name : outputs) within("outputs", [&] { symbol(name); });
  if (loss) within("loss", [&] { symbol(*loss); });
}

void NodeDecl::close_over(std::vector<Model> open) {
  std::vector<std::string> captured;
  std::unordered_set<std::string> seen;
  for (Model& body : open) {
    declare_all(body);
    const auto use = [&](const std::string& used) {
      if (!body.symbols.contains(used) && seen.insert(used).second) captured.push_back(used);
    };
    for (const NodeDecl& node : body.nodes) {
      for (const Argument& argument : node.args) {
        if (argument.kind == Argument::Kind::Name) use(argument.name);
      }
    }
    std::ranges::for_each(body.outputs, use);
  }
  for (Model& body : open) {
    for (const std::string& outer : captured) body.tensors.push_back({outer});
    body.link();
    bodies.push_back(std::make_shared<const Model>(std::move(body)));
  }
  for (const std::string& outer : captured) args.push_back({.name = outer});
  captures = captured.size();
}

std::set<std::string> needed_for(const Model& model, std::vector<std::string> names) {
  std::set<std::string> needed;
  while (!names.empty()) {
    const std::string name = std::move(names.back());
    names.pop_back();
    const Symbol& symbol = model.symbol(name);
    if (!needed.insert(name).second || symbol.is_tensor) continue;
    const NodeDecl& node = model.nodes[symbol.index];
    if (symbol.result > 0) names.push_back(node.name);
    for (const Argument& argument : node.args) {
      if (argument.kind == Argument::Kind::Name) names.push_back(argument.name);
    }
  }
  return needed;
}

void for_each_node(const Model& model, const std::function<void(const NodeDecl&)>& visit) {
  for (const NodeDecl& node : model.nodes) {
    visit(node);
    for (const auto& body : node.bodies) for_each_node(*body, visit);
  }
}

const Symbol& Model::symbol(const std::string& name) const {
  const auto entry = symbols.find(name);
  if (entry == symbols.end()) fail("unknown name {}{}", in_quotes(name), nearest_name(*this, name, false));
  return entry->second;
}

const TensorDecl& Model::tensor(const std::string& name) const {
  const auto entry = symbols.find(name);
  if (entry == symbols.end()) fail("unknown tensor {}{}", in_quotes(name), nearest_name(*this, name, true));
  if (!entry->second.is_tensor) fail("{} is a node, not an input, a param or state", in_quotes(name));
  return tensors[entry->second.index];
}

const TensorDecl* Model::find_tensor(const std::string& name) const {
  const auto entry = symbols.find(name);
  return entry != symbols.end() && entry->second.is_tensor ? &tensors[entry->second.index] : nullptr;
}

const TensorDecl* Model::find_input(const std::string& name) const {
  const TensorDecl* found = find_tensor(name);
  return found != nullptr && found->role == Role::Input ? found : nullptr;
}

bool is_reserved_name(std::string_view name) {
  return name == "all" || name == "nan" || name == "inf" || name == "-inf" || name.starts_with("grad.");
}

std::string_view name_of(Role role) {
  constexpr std::array<std::string_view, 4> kNames = {"input", "param", "state", "constant"};
  return kNames[static_cast<size_t>(role)];
}

std::string place(int line, std::string_view kind, std::string_view name) {
  return fmt::format("{}{} {}", line_prefix(line), kind, in_quotes(name));
}

std::string place(const Json& value, std::string_view key) { return line_prefix(value.line()) + std::string(key); }

std::string place_of(const NodeDecl& node) {
  return place(node.attributes.line(), "node", node.name) +
         (node.column > 0 ? ": " + place_of_column(node.column) : "");
}

std::string format_extents(const std::vector<Extent>& shape) {
  std::vector<std::string> parts;
  for (const Extent& extent : shape) {
    const auto* name = std::get_if<std::string>(&extent);
    parts.push_back(name != nullptr ? printable(*name) : std::to_string(std::get<int64_t>(extent)));
  }
  return "[" + join(parts, ", ") + "]";
}

Json::Array extents_to_json(const std::vector<Extent>& shape) {
  Json::Array sizes;
  for (const Extent& extent : shape) std::visit([&](const auto& size) { sizes.emplace_back(size); }, extent);
  return sizes;
}

bool is_bound(const Extent& extent, const Dims& dims) {
  const auto* text = std::get_if<std::string>(&extent);
  if (text == nullptr || dims.contains(*text)) return true;
  const std::optional<Formula> formula = Formula::parse(*text, dims);
  return formula && std::ranges::all_of(formula->names(), [&](const std::string& name) { return dims.contains(name); });
}

Shape resolve_extents(const std::vector<Extent>& shape, const Dims& dims) {
  Shape sizes;
  for (const Extent& extent : shape) {
    const auto* name = std::get_if<std::string>(&extent);
    sizes.push_back(name != nullptr ? size_of_dim(*name, dims) : std::get<int64_t>(extent));
    if (name != nullptr && sizes.back() < 0)
      fail("the size {} is {}, which is negative", in_quotes(*name), sizes.back());
  }
  return sizes;
}

void check_element_count(const std::vector<Extent>& shape) {
  Shape sizes;
  for (const Extent& extent : shape) sizes.push_back(is_named(extent) ? 1 : std::get<int64_t>(extent));
  element_count(sizes);
}

}  // namespace gradc
