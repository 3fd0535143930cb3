#include "model/graph_body.h"
#include "model/graph_file.h"
#include "model/tensor_spec.h"
#include "support/text.h"

namespace gradc {
namespace {

Json argument_to_json(const Argument& argument) {
  switch (argument.kind) {
    case Argument::Kind::Name: return argument.name;
    case Argument::Kind::Number: return scalar_to_json(argument.number);
    case Argument::Kind::Dim: return Json::Object{{"dim", argument.name}};
    case Argument::Kind::Absent: break;
  }
  return {};
}

Json list_of(const std::vector<std::string>& names) { return Json::Array(names.begin(), names.end()); }

Json node_to_json(const NodeDecl& node) {
  Json::Array args;
  for (const Argument& argument : node.args) args.push_back(argument_to_json(argument));
  Json::Object members = {{"op", node.op}, {"args", std::move(args)}};
  members.insert(members.end(), node.attributes.as_object().begin(), node.attributes.as_object().end());
  if (!node.results.empty()) members.emplace_back("results", list_of(node.results));
  return members;
}

std::string member(std::string_view key, const Json& value) { return Json(key).dump() + ": " + value.dump(); }

}  // namespace

std::string format_model(const Case& model, const std::filesystem::path& folder) {
  std::vector<std::string> sections;
  const auto add_lines = [&](std::string_view key, const std::vector<std::string>& lines, std::string_view brackets) {
    if (lines.empty()) return;
    sections.push_back(Json(key).dump() + ": " + brackets[0] + "\n    " + join(lines, ",\n    ") + "\n  " +
                       brackets[1]);
  };
  if (!model.about.empty()) sections.push_back(member("about", model.about));
  if (!model.dims.empty()) sections.push_back(member("dims", Json::Object(model.dims.begin(), model.dims.end())));

  std::array<std::vector<std::string>, kRoleKeys.size()> tensors;
  for (const TensorDecl& tensor : model.tensors) {
    tensors[static_cast<size_t>(tensor.role)].push_back(member(tensor.name, tensor_to_json(tensor, folder)));
  }
  for (size_t role = 0; role < tensors.size(); ++role) add_lines(kRoleKeys[role], tensors[role], "{}");
  std::vector<std::string> nodes;
  for (const NodeDecl& node : model.nodes) nodes.push_back(member(node.name, node_to_json(node)));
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
