// The op table, from which write_ops.py makes gradc.ops.
#include <array>

#include "bindings.h"
#include "ops/op.h"
#include "values.h"

namespace gradc::python {
namespace {

Json attribute_row(const Attribute& attribute) {
  constexpr std::array kTypes = {"integer", "number", "flag", "text", "integers", "numbers", "pairs", "any"};
  return Json::Object{{"name", attribute.name},
                      {"type", kTypes.at(static_cast<size_t>(attribute.type))},
                      {"default", attribute.fallback.empty() ? Json() : parse_json(attribute.fallback)},
                      {"required", attribute.required},
                      {"choices", Json::Array(attribute.choices.begin(), attribute.choices.end())}};
}

Json op_row(const Op& op) {
  Json::Array parameters;
  for (const Parameter& parameter : op.parameters()) {
    parameters.emplace_back(
        Json::Object{{"name", parameter.name}, {"optional", parameter.optional}, {"variadic", parameter.variadic}});
  }
  Json::Array attributes;
  for (const Attribute& attribute : op.attributes) attributes.push_back(attribute_row(attribute));
  return Json::Object{{"name", op.name},
                      {"summary", op.summary},
                      {"parameters", std::move(parameters)},
                      {"attributes", std::move(attributes)},
                      {"bodies", Json::Array(op.bodies.begin(), op.bodies.end())}};
}

}  // namespace

void bind_op_table(nb::module_& module) {
  module.def("op_table", [] {
    Json::Array rows;
    for (const OpFamily& family : op_families()) {
      for (const Op& op : family.ops) rows.push_back(op_row(op));
    }
    return from_json(rows);
  });
}

}  // namespace gradc::python
