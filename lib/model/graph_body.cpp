#include "model/graph_body.h"

#include <algorithm>

#include "model/expressions.h"
#include "model/tensor_spec.h"
#include "ops/op.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

Argument parse_argument(const Json& json) {
  if (json.is_null()) return {Argument::Kind::Absent};
  if (json.is_number() || json.is_bool()) return {.kind = Argument::Kind::Number, .number = parse_scalar(json)};
  if (json.is_string()) return {Argument::Kind::Name, json.as_string()};
  if (json.is_array()) {
    parse_tensor_spec(json, {});
    return {Argument::Kind::List, json.dump()};
  }
  if (json.find("op") != nullptr)
    fail("an argument is a name or a number; name the inner node, or write an expression");
  json.allow_keys({"dim"});
  return {Argument::Kind::Dim, json.at("dim").as_string()};
}

std::vector<Argument> parse_arguments(const Json& json) {
  if (!json.is_array()) return {parse_argument(json)};
  std::vector<Argument> args;
  for (const Json& argument : json.as_array()) args.push_back(parse_argument(argument));
  return args;
}

BlockUse parse_use(const Json& json, const std::vector<std::string_view>& block_keys) {
  BlockUse use;
  for (const std::string_view key : block_keys) {
    if (json.find(key) == nullptr) fail("it needs \"{}\": the name of a block", key);
    if (json.at(key).is_object()) fail("{}: expected the name of a block; declare it under \"blocks\"", key);
    use.blocks.push_back(within(key, [&] { return json.at(key).as_string(); }));
  }
  if (const Json* with = json.find("with")) use.with = within("with", [&] { return parse_arguments(*with); });
  if (const Json* dims = json.find("dims")) {
    within("dims", [&] {
      for (const auto& [name, value] : dims->as_object())
        use.dims[name] = value.is_string() ? parse_extent(value) : value.as_integer();
    });
  }
  if (const Json* repeat = json.find("repeat"); repeat != nullptr && json.find("op") == nullptr)
    use.repeat = within("repeat", [&] { return parse_extent(*repeat); });
  return use;
}

// The other tables of ops lie above this folder, so their nodes are taken at their word until check_ops.
size_t count_bodies(std::string_view op, const Json& node) {
  if (const Op* native = find_native_op(op)) return native->bodies.size();
  return node.find("body") != nullptr ? 1 : node.find("then") != nullptr ? 2 : 0;
}

[[noreturn]] void fail_without_op(const Json& json) {
  for (const auto& member : json.as_object()) {
    const std::string hint =
        member.first.size() <= 5 && member.first != "args" ? suggestion(member.first, {"op", "block"}) : "";
    if (!hint.empty()) fail("it has no \"op\", but the unknown key {}{}", in_quotes(member.first), hint);
  }
  fail("it needs an \"op\", or a \"block\" to use");
}

BodyTensor parse_tensor(const std::string& name, Role role, const Json& json, const std::filesystem::path& folder) {
  const Json* next = json.is_object() ? json.find("next") : nullptr;
  if (role == Role::State && next == nullptr)
    fail("it needs a \"next\": the node whose value it takes after each call");
  if (role != Role::State && next != nullptr) fail("only a tensor under \"state\" has a \"next\"");
  BodyTensor tensor{name, role, parse_tensor_spec(json, folder, {"next", "optional"}), "", json.line()};
  if (next != nullptr) tensor.next = within("next", [&] { return next->as_string(); });
  if (const Json* optional = json.is_object() ? json.find("optional") : nullptr)
    tensor.is_optional = within("optional", [&] { return optional->as_bool(); });
  const auto* file = std::get_if<source::File>(&tensor.spec.source);
  if (tensor.is_optional && (file == nullptr || file->offset))
    fail("\"optional\" leaves a tensor out if its file has no member for it, so it needs a \"file\" with members");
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

std::vector<std::string_view> body_keys(size_t bodies) {
  if (bodies == 1) return {"body"};
  return {"then", "else"};
}

BodyNode parse_node(const std::string& name, const Json& json) {
  BodyNode node{{.name = name, .op = ""}};
  NodeDecl& declaration = node.declaration;
  declaration.attributes.place = json.place;
  if (json.is_string()) {
    node.text = json.as_string();
    node.expression = parse_expression(node.text);
    declaration.results = results_named_in(node.expression);
    return node;
  }
  if (!json.is_object()) fail("a node is an expression in a string, or an object with an \"op\"");
  std::vector<std::string_view> own_keys = {"op", "args", "results", "about"};
  if (const Json* op = json.find("op")) {
    declaration.op = within("op", [&] { return op->as_string(); });
    if (const size_t bodies = count_bodies(declaration.op, json); bodies > 0) {
      const std::vector<std::string_view> keys = body_keys(bodies);
      node.use = parse_use(json, keys);
      own_keys.insert(own_keys.end(), keys.begin(), keys.end());
      own_keys.insert(own_keys.end(), {"dims", "with"});
    }
    for (const auto& member : json.as_object()) {
      if (std::ranges::count(own_keys, member.first) == 0) declaration.attributes.as_object().push_back(member);
    }
  } else {
    if (json.find("block") == nullptr) fail_without_op(json);
    json.allow_keys({"block", "args", "dims", "repeat", "results", "about"});
    node.use = parse_use(json, {"block"});
  }
  if (const Json* args = json.find("args")) declaration.args = within("args", [&] { return parse_arguments(*args); });
  if (const Json* more = json.find("results"))
    declaration.results = within("results", [&] { return parse_names(*more); });
  return node;
}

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
