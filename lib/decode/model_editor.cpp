#include "decode/model_editor.h"

#include <fmt/format.h>

namespace gradc::decode {

std::string ModelEditor::claim(std::string_view role, Symbol symbol) {
  for (int& uses = uses_of_role_[std::string(role)];;) {
    std::string name = ++uses == 1 ? fmt::format("decode.{}", role) : fmt::format("decode.{}{}", role, uses);
    if (model_.symbols.emplace(name, symbol).second) return name;
  }
}

std::string ModelEditor::add_tensor(std::string_view role, TensorDecl declared) {
  declared.name = claim(role, {true, model_.tensors.size()});
  return model_.tensors.emplace_back(std::move(declared)).name;
}

std::string ModelEditor::add_node(std::string_view role, std::string op, const std::vector<Term>& args,
                                  Json::Object attributes) {
  NodeDecl added{
      claim(role, {false, model_.nodes.size()}), std::move(op), {args.begin(), args.end()}, std::move(attributes)};
  return model_.nodes.emplace_back(std::move(added)).name;
}

std::string ModelEditor::add_constant(std::string_view role, Tensor values) {
  const std::vector<Extent> shape(values.shape().begin(), values.shape().end());
  const DType dtype = values.dtype();
  return add_tensor(role, {"", Role::Constant, dtype, shape, source::Data{std::move(values)}});
}

void ModelEditor::supply(const std::string& name, const std::string& value) {
  redirect(name, add_node("given", "cast", {value}, {{"dtype", name_of(tensor(name).dtype)}}));
}

Term ModelEditor::redirected(Argument argument) const {
  const auto found = argument.kind == Argument::Kind::Name ? redirects_.find(argument.name) : redirects_.end();
  if (found != redirects_.end()) argument.name = found->second;
  return argument;
}

Model ModelEditor::finish(std::vector<std::string> outputs) && {
  for (NodeDecl& original : std::span(model_.nodes).first(original_nodes_)) {
    for (Argument& argument : original.args) argument = redirected(argument);
  }
  model_.outputs = std::move(outputs);
  model_.loss.reset();
  model_.link();
  return std::move(model_);
}

Json::Array extents_to_json(const std::vector<Extent>& shape) {
  Json::Array sizes;
  for (const Extent& extent : shape) std::visit([&](const auto& size) { sizes.emplace_back(size); }, extent);
  return sizes;
}

}  // namespace gradc::decode
