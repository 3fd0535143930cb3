#include "model/model_editor.h"

#include <algorithm>
#include <iterator>

namespace gradc {

std::string ModelEditor::free_name(std::string_view role) {
  const std::string stem = prefix_ + std::string(role);
  for (int& uses = uses_of_role_[stem];;) {
    std::string name = ++uses == 1 ? stem : stem + std::to_string(uses);
    if (!model_.symbols.contains(name) && !added_by_name_.contains(name)) return name;
  }
}

std::string ModelEditor::add_tensor(std::string_view role, TensorDecl declared) {
  declared.name = free_name(role);
  model_.symbols[declared.name] = {true, model_.tensors.size()};
  return model_.tensors.emplace_back(std::move(declared)).name;
}

std::string ModelEditor::add_node(std::string_view role, std::string op, const std::vector<NewArgument>& args,
                                  Json::Object attributes) {
  std::string name = free_name(role);
  added_by_name_[name] = added_.size();
  added_.push_back({name, std::move(op), {args.begin(), args.end()}, std::move(attributes)});
  return name;
}

std::string ModelEditor::add_constant(std::string_view role, Tensor values) {
  const std::vector<Extent> shape(values.shape().begin(), values.shape().end());
  const DType dtype = values.dtype();
  return add_tensor(role, {"", Role::Constant, dtype, shape, source::Data{std::move(values)}});
}

void ModelEditor::supply(const std::string& name, const std::string& value) {
  redirect(name, add_node("given", "cast", {value}, {{"dtype", name_of(tensor(name).dtype)}}));
}

NewArgument ModelEditor::redirected(Argument argument) const {
  const auto found = argument.kind == Argument::Kind::Name ? redirects_.find(argument.name) : redirects_.end();
  if (found != redirects_.end()) argument.name = found->second;
  return argument;
}

NodeDecl& ModelEditor::node(const std::string& name) {
  const auto found = added_by_name_.find(name);
  return found != added_by_name_.end() ? added_[found->second] : model_.nodes[model_.symbol(name).index];
}

void ModelEditor::finish() && {
  for (NodeDecl& original : model_.nodes) {
    for (Argument& argument : original.args) argument = redirected(argument);
  }
  std::ranges::move(added_, std::back_inserter(model_.nodes));
  model_.link();
}

void ModelEditor::finish(std::vector<std::string> outputs) && {
  model_.outputs = std::move(outputs);
  model_.loss.reset();
  std::move(*this).finish();
}

}  // namespace gradc
