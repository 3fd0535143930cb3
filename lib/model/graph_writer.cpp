#include <algorithm>
#include <set>
#include "model/expressions.h"
#include "model/graph_body.h"
#include "model/graph_file.h"
#include "model/tensor_spec.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

Json argument_to_json(const Argument& argument) {
  switch (argument.kind) {
    case Argument::Kind::Name: return argument.name;
    case Argument::Kind::Number: return scalar_to_json(argument.number);
    case Argument::Kind::List: return parse_json(argument.name);
    case Argument::Kind::Dim: return Json::Object{{"dim", argument.name}};
    case Argument::Kind::Absent: break;
  }
  return {};
}

Json list_of(const std::vector<std::string>& names) { return Json::Array(names.begin(), names.end()); }

std::string member(std::string_view key, const Json& value) { return Json(key).dump() + ": " + value.dump(); }

std::string indented(const std::vector<std::string>& lines, std::string_view brackets, size_t depth) {
  const std::string margin = "\n" + std::string(2 * depth, ' ');
  return brackets[0] + margin + "  " + join(lines, "," + margin + "  ") + margin + brackets[1];
}

std::string format_body(const Json& body, size_t depth) {
  std::vector<std::string> sections;
  for (const auto& [key, section] : body.as_object()) {
    if (key == "dims" || !section.is_object()) {
      sections.push_back(member(key, section));
      continue;
    }
    std::vector<std::string> lines;
    for (const auto& [name, value] : section.as_object())
      lines.push_back(key == "blocks" ? Json(name).dump() + ": " + format_body(value, depth + 2) : member(name, value));
    if (!lines.empty()) sections.push_back(Json(key).dump() + ": " + indented(lines, "{}", depth + 1));
  }
  return indented(sections, "{}", depth);
}

// Each body becomes a block, which is given what it captures under "with".
class NodeWriter {
 public:
  explicit NodeWriter(NodeStyle style) : style_(style) {}

  std::vector<std::string> blocks;

  std::vector<std::string> lines_of(const Model& model) {
    std::vector<std::string> lines;
    for (const NodeDecl& node : model.nodes) lines.push_back(member(node.name, to_json(node)));
    return lines;
  }

 private:
  Json to_json(const NodeDecl& node) {
    if (const auto text = style_ == NodeStyle::Readable ? as_expression(node) : std::nullopt) return *text;
    const auto arguments = [](std::span<const Argument> args) {
      Json::Array list;
      for (const Argument& argument : args) list.push_back(argument_to_json(argument));
      return list;
    };
    Json::Object members = {{"op", node.op}, {"args", arguments(node.own_args())}};
    for (size_t i = 0; i < node.bodies.size(); ++i) {
      const std::string_view key = body_keys(node.bodies.size())[i];
      const std::string prefix = node.name + (node.bodies.size() > 1 ? fmt::format(".{}.", key) : ".");
      members.emplace_back(key,
                           add_block(fmt::format("{}.{}", node.name, key), without_prefix(*node.bodies[i], prefix)));
    }
    if (node.captures > 0) members.emplace_back("with", arguments(std::span(node.args).last(node.captures)));
    members.insert(members.end(), node.attributes.as_object().begin(), node.attributes.as_object().end());
    if (!node.results.empty()) members.emplace_back("results", list_of(node.results));
    return members;
  }

  // Reading the block puts the prefix back.
  static Model without_prefix(Model body, const std::string& prefix) {
    const auto strip = [&](std::string& name) {
      if (!name.starts_with(prefix)) return;
      const std::string rest = name.substr(prefix.size());
      if (!body.symbols.contains(rest)) name = rest;
    };
    for (TensorDecl& tensor : body.tensors) strip(tensor.name);
    std::ranges::for_each(body.outputs, strip);
    for (NodeDecl& node : body.nodes) {
      strip(node.name);
      std::ranges::for_each(node.results, strip);
      for (Argument& argument : node.args) {
        if (argument.kind == Argument::Kind::Name) strip(argument.name);
      }
      for (auto& inner : node.bodies) inner = std::make_shared<const Model>(without_prefix(*inner, prefix));
    }
    return body;
  }

  std::string add_block(std::string name, const Model& body) {
    while (!block_names_.insert(name).second) name += '_';
    std::vector<std::string> args;
    for (const TensorDecl& tensor : body.tensors) args.push_back(tensor.name);
    std::vector<std::string> keys = {member("args", list_of(args))};
    if (!body.nodes.empty()) keys.push_back("\"nodes\": " + indented(lines_of(body), "{}", 3));
    keys.push_back(member("outputs", list_of(body.outputs)));
    blocks.push_back(Json(name).dump() + ": " + indented(keys, "{}", 2));
    return name;
  }

  NodeStyle style_;
  std::set<std::string> block_names_;
};

}  // namespace

std::string format_graph(const Json& graph) { return format_body(graph, 0) + "\n"; }

std::string format_model(const Case& model, const std::filesystem::path& folder, NodeStyle style) {
  std::vector<std::string> sections;
  const auto add_lines = [&](std::string_view key, const std::vector<std::string>& lines, std::string_view brackets) {
    if (!lines.empty()) sections.push_back(Json(key).dump() + ": " + indented(lines, brackets, 1));
  };
  if (!model.about.empty()) sections.push_back(member("about", model.about));
  if (!model.dims.empty()) sections.push_back(member("dims", Json::Object(model.dims.begin(), model.dims.end())));

  std::array<std::vector<std::string>, kRoleKeys.size()> tensors;
  for (const TensorDecl& tensor : model.tensors) {
    tensors[static_cast<size_t>(tensor.role)].push_back(member(tensor.name, tensor_to_json(tensor, folder)));
  }
  for (size_t role = 0; role < tensors.size(); ++role) add_lines(kRoleKeys[role], tensors[role], "{}");
  NodeWriter writer(style);
  const std::vector<std::string> nodes = writer.lines_of(model);
  add_lines("blocks", writer.blocks, "{}");
  add_lines("nodes", nodes, "{}");

  sections.push_back(member("outputs", list_of(model.outputs)));
  if (model.loss) sections.push_back(member("loss", *model.loss));
  if (!model.devices.empty()) sections.push_back(member("devices", list_of(model.devices)));
  std::vector<std::string> steps;
  for (const Json& step : model.steps) steps.push_back(step.dump());
  add_lines("steps", steps, "[]");
  return "{\n  " + join(sections, ",\n  ") + "\n}\n";
}

}  // namespace gradc
