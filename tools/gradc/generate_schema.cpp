// embedded/graph.schema.json holds the fixed part of the format. The ops, dtypes and stats are added from their tables.
#include <algorithm>
#include <array>

#include "generate.h"
#include "onnx/operators/table.h"
#include "runtime/call.h"

namespace gradc::cli {
namespace {

constexpr std::pair<std::string_view, std::string_view> kSchemaFile[] = {
#include "embedded_files.inc"
};

// In the order of AttributeType.
constexpr std::array<std::string_view, 8> kAttributeKinds = {"integer",  "number",  "flag",  "text",
                                                             "integers", "numbers", "pairs", "any"};

Json reference(std::string_view name) { return Json::Object{{"$ref", fmt::format("#/definitions/{}", name)}}; }

Json arguments_schema(const Op& op) {
  const std::vector<Parameter> parameters = op.parameters();
  Json json = Json::Object{{"description", fmt::format("{}({})", op.name, format_signature(op))},
                           {"minItems", std::ranges::count(parameters, false, &Parameter::optional)}};
  if (parameters.empty() || !parameters.back().variadic) json.set("maxItems", parameters.size());
  return json;
}

// Applies to a node that names this op.
Json op_schema(const Op& op) {
  Json properties = Json::Object{{"op", Json::Object{{"description", op.summary}}},
                                 {"args", arguments_schema(op)},
                                 {"results", true},
                                 {"about", true}};
  Json::Array required;
  if (properties.at("args").at("minItems").as_integer() > 0) required.emplace_back("args");
  for (const Attribute& attribute : op.attributes) {
    Json::Array forms = {reference(kAttributeKinds.at(static_cast<size_t>(attribute.type)))};
    if (!attribute.required) forms.emplace_back(Json::Object{{"type", "null"}});
    Json& schema = properties.set(attribute.name, Json::Object{{"anyOf", std::move(forms)}});
    if (!attribute.fallback.empty()) schema.set("default", parse_json(attribute.fallback));
    if (attribute.required) required.emplace_back(attribute.name);
  }
  for (const std::string_view key : op.bodies) {
    properties.set(key, Json::Object{{"description", "The name of a block."}, {"type", "string"}});
    properties.set("with", reference("arguments"));
    properties.set("dims", reference("block_dims"));
    required.emplace_back(key);
  }
  Json names_op = parse_json(R"({"required": ["op"]})");
  names_op.set("properties", Json()).set("op", Json()).set("const", op.name);
  return Json::Object{
      {"if", names_op},
      {"then", Json::Object{{"properties", properties}, {"required", required}, {"additionalProperties", false}}}};
}

}  // namespace

std::string json_schema() {
  Json::Array names;
  Json::Array rules;
  const auto add = [&](const Op& op) {
    names.emplace_back(op.name);
    rules.push_back(op_schema(op));
  };
  for (const OpFamily& family : op_families()) std::ranges::for_each(family.ops, add);
  for (const Op* op : onnx::defined_ops()) add(*op);
  Json::Array dtypes;
  for (const DType dtype : all_dtypes()) dtypes.emplace_back(name_of(dtype));
  Json stats;
  for (const auto& stat : Stats{}.named()) stats.set(stat.first, reference("bound"));

  Json schema = parse_json(kSchemaFile[0].second);
  Json& definitions = schema.set("definitions", schema.at("definitions"));
  definitions.set("op", Json::Object{{"enum", names}});
  definitions.set("op_rules", Json::Object{{"allOf", rules}});
  definitions.set("short_dtype", Json::Object{{"enum", dtypes}});
  definitions.set("stats", Json::Object{{"type", "object"}, {"properties", stats}, {"additionalProperties", false}});
  return schema.dump() + "\n";
}

}  // namespace gradc::cli
