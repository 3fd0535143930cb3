#include "model/graph_body.h"

#include <algorithm>

#include "model/tensor_spec.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

Argument parse_argument(const Json& json) {
  if (json.is_null()) return {Argument::Kind::Absent};
  if (json.is_number() || json.is_bool()) return {.kind = Argument::Kind::Number, .number = parse_scalar(json)};
  if (json.is_string()) return {Argument::Kind::Name, json.as_string()};
  if (json.is_array()) fail("an argument is a name or a number, not a list; declare a list under \"constants\"");
  if (json.find("op") != nullptr) fail("an argument is a name or a number; give the inner node a name of its own");
  json.allow_keys({"dim"});
  return {Argument::Kind::Dim, json.at("dim").as_string()};
}

BlockUse parse_use(const Json& json) {
  json.allow_keys({"block", "args", "dims", "repeat", "results", "about"});
  BlockUse use{within("block", [&] { return json.at("block").as_string(); })};
  if (const Json* dims = json.find("dims")) {
    within("dims", [&] {
      for (const auto& [name, value] : dims->as_object())
        use.dims[name] = value.is_string() ? parse_extent(value) : value.as_integer();
    });
  }
  if (const Json* repeat = json.find("repeat")) use.repeat = within("repeat", [&] { return parse_extent(*repeat); });
  return use;
}

[[noreturn]] void fail_without_op(const Json& json) {
  for (const auto& member : json.as_object()) {
    const std::string hint =
        member.first.size() <= 5 && member.first != "args" ? suggestion(member.first, {"op", "block"}) : "";
    if (!hint.empty()) fail("it has no \"op\", but the unknown key {}{}", in_quotes(member.first), hint);
  }
  fail("it needs an \"op\", or a \"block\" to use");
}

BodyNode parse_node(const std::string& name, const Json& json) {
  BodyNode node{{.name = name, .op = ""}};
  NodeDecl& declaration = node.declaration;
  declaration.attributes.place = json.place;
  if (json.find("op") == nullptr) {
    if (json.find("block") == nullptr) fail_without_op(json);
    node.use = parse_use(json);
  }
  for (const auto& member : json.as_object()) {
    const std::string& key = member.first;
    const Json& value = member.second;
    within(key, [&] {
      if (key == "op") {
        declaration.op = value.as_string();
      } else if (key == "args") {
        if (!value.is_array()) return declaration.args.push_back(parse_argument(value));
        for (const Json& argument : value.as_array()) declaration.args.push_back(parse_argument(argument));
      } else if (key == "results") {
        declaration.results = parse_names(value);
      } else if (key != "about" && !node.use) {
        declaration.attributes.as_object().push_back(member);
      }
    });
  }
  return node;
}

BodyTensor parse_tensor(const std::string& name, Role role, const Json& json, const std::filesystem::path& folder) {
  const Json* next = json.is_object() ? json.find("next") : nullptr;
  if (role == Role::State && next == nullptr)
    fail("it needs a \"next\": the node whose value it takes after each call");
  if (role != Role::State && next != nullptr) fail("only a tensor under \"state\" has a \"next\"");
  BodyTensor tensor{name, role, parse_tensor_spec(json, folder, {"next"}), "", json.line()};
  if (next != nullptr) tensor.next = within("next", [&] { return next->as_string(); });
  return tensor;
}

// Adds what `parse` makes of the name and value of each member of the object under `key`, if there is one.
template <class List, class Parse>
void parse_members(const Json& json, std::string_view key, std::string_view kind, List& list, const Parse& parse) {
  const Json* section = json.find(key);
  if (section == nullptr) return;
  if (!section->is_object()) fail("{}: expected an object, with a name for each {}", place(*section, key), kind);
  for (const auto& member : section->as_object()) {
    within(place(member.second.line(), kind, member.first),
           [&] { list.push_back(parse(member.first, member.second)); });
  }
}

}  // namespace

GraphBody parse_body(const Json& json, const std::filesystem::path& folder) {
  GraphBody body;
  for (const Role role : {Role::Input, Role::Param, Role::State, Role::Constant}) {
    parse_members(json, kRoleKeys[static_cast<size_t>(role)], name_of(role), body.tensors,
                  [&](const std::string& name, const Json& value) { return parse_tensor(name, role, value, folder); });
  }
  parse_members(json, "nodes", "node", body.nodes, parse_node);
  if (const Json* outputs = json.find("outputs"))
    body.outputs = within(place(*outputs, "outputs"), [&] { return parse_names(*outputs); });
  return body;
}

std::vector<std::string> parse_names(const Json& json) {
  if (json.is_string()) return {json.as_string()};
  std::vector<std::string> names;
  for (const Json& name : json.as_array()) names.push_back(name.as_string());
  return names;
}

std::vector<std::string> parse_device_kinds(const Json& json) {
  const std::vector<std::string_view> kinds = {"cpu", "vulkan", "ref"};
  std::vector<std::string> devices = parse_names(json);
  for (const std::string& device : devices) {
    if (std::ranges::find(kinds, device) != kinds.end()) continue;
    fail("unknown device kind {}{}; the kinds are cpu, vulkan and ref", in_quotes(device), suggestion(device, kinds));
  }
  return devices;
}

}  // namespace gradc
