#include "runtime/graph_fingerprint.h"

#include <algorithm>
#include <bit>
#include <set>

#include "support/error.h"
#include "support/hashes.h"
#include "support/text.h"

namespace gradc {
namespace {

// A number is its bits as an f64, so that this never changes with how JSON is written.
std::string canonical(const Json& value) {
  if (value.is_string()) return fmt::format("{}'{}", value.as_string().size(), value.as_string());
  if (value.is_number()) return fmt::format("{:x}", std::bit_cast<uint64_t>(value.as_number()));
  if (!value.is_array()) return value.is_bool() ? fmt::to_string(value.as_bool()) : "null";
  std::vector<std::string> parts;
  std::ranges::transform(value.as_array(), std::back_inserter(parts), canonical);
  return "[" + join(parts, ",") + "]";
}

std::string describe_node(const NodeDecl& node, int64_t version) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : node.attributes.as_object())
    parts.push_back(name + "=" + (version == 1 ? value.dump() : canonical(value)));
  std::ranges::sort(parts);
  for (const Argument& argument : node.args) {
    const double number = argument.number.real;
    parts.push_back(argument.name + ":" + (version == 1 ? fmt::to_string(number) : canonical(number)));
  }
  for (const auto& body : node.bodies) {
    for (const TensorDecl& argument : body->tensors) parts.push_back(argument.name);
    parts.push_back("{" + graph_fingerprint(*body, body->outputs, version) + "}");
  }
  return fmt::format("{}({}){}", node.op, join(parts, ","), join(node.results, ","));
}

}  // namespace

std::string graph_fingerprint(const Model& model, const std::vector<std::string>& roots, int64_t version) {
  std::string text = join(roots, ",");
  for (const std::string& name : needed_for(model, roots)) {
    const Symbol& symbol = model.symbol(name);
    text += ";" + name + "=";
    text += symbol.is_tensor ? name_of(model.tensors[symbol.index].role)
                             : describe_node(model.nodes[symbol.index], version);
  }
  return fmt::format("{:016x}", fingerprint(text));
}

GraphFingerprints graph_fingerprints(const Model& model) {
  std::vector<std::string> roots;
  if (model.loss) roots.push_back(*model.loss);
  for (const TensorDecl& declared : model.tensors) {
    if (declared.role == Role::State) roots.push_back(declared.next);
  }
  return {graph_fingerprint(model, roots, 1), graph_fingerprint(model, roots, 2)};
}

}  // namespace gradc
