#include "model/dimension_names.h"

#include "tensor/formula.h"

namespace gradc {
namespace {

void collect_dimensions(const Json& json, std::set<std::string>& found) {
  if (json.is_string()) found.merge(dimensions_in(json.as_string()));
  if (json.is_array()) {
    for (const Json& element : json.as_array()) collect_dimensions(element, found);
  }
  if (json.is_object()) {
    for (const auto& member : json.as_object()) collect_dimensions(member.second, found);
  }
}

}  // namespace

std::set<std::string> dimension_names(const Model& model) {
  std::set<std::string> names;
  for (const auto& dim : model.dims) names.insert(dim.first);
  for (const TensorDecl& tensor : model.tensors) {
    for (const Extent& extent : tensor.shape) {
      if (const auto* name = std::get_if<std::string>(&extent)) names.merge(dimensions_in(*name));
    }
  }
  for_each_node(model, [&](const NodeDecl& node) {
    collect_dimensions(node.attributes, names);
    for (const Argument& argument : node.args) {
      if (argument.kind == Argument::Kind::Dim) names.merge(dimensions_in(argument.name));
    }
  });
  return names;
}

}  // namespace gradc
