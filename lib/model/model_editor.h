// Adds tensors and nodes to a model, under names that it does not use.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "model/model.h"

namespace gradc {

// Lets a value's name, or a number, be written as an argument.
struct NewArgument : Argument {
  NewArgument(Argument given) : Argument(std::move(given)) {}
  NewArgument(std::string value) : Argument{.name = std::move(value)} {}
  NewArgument(int64_t whole) : Argument{.kind = Kind::Number, .number = Scalar::of_integer(whole)} {}
  NewArgument(int whole) : NewArgument(int64_t{whole}) {}
  NewArgument(double real) : Argument(gradc::number(real)) {}

  static NewArgument dimension(std::string dim) { return Argument{.kind = Kind::Dim, .name = std::move(dim)}; }
};

// New nodes join the model only at the end, so its own can be walked meanwhile.
class ModelEditor {
 public:
  explicit ModelEditor(Model& model, std::string prefix = "") : model_(model), prefix_(std::move(prefix)) {}
  ModelEditor(const ModelEditor&) = delete;

  // Each returns the new name, which is `role` after the prefix, and with a number if that is taken.
  std::string add_tensor(std::string_view role, TensorDecl declared);
  std::string add_node(std::string_view role, std::string op, const std::vector<NewArgument>& args,
                       Json::Object attributes = {});
  std::string add_constant(std::string_view role, Tensor values);

  // Makes the original nodes read `replacement` wherever they read `name`.
  void redirect(const std::string& name, std::string replacement) { redirects_[name] = std::move(replacement); }
  // The same for a tensor, in whose dtype the value arrives.
  void supply(const std::string& name, const std::string& value);
  // An argument of an original node, as a new node must name it.
  NewArgument redirected(Argument argument) const;

  // References last until the next addition.
  NodeDecl& node(const std::string& name);
  TensorDecl& tensor(const std::string& name) { return model_.tensors[model_.symbol(name).index]; }

  void finish() &&;
  void finish(std::vector<std::string> outputs) &&;  // With no other outputs, and no loss.

 private:
  std::string free_name(std::string_view role);

  Model& model_;
  std::string prefix_;
  std::vector<NodeDecl> added_;
  std::unordered_map<std::string, size_t> added_by_name_;
  std::unordered_map<std::string, std::string> redirects_;
  std::unordered_map<std::string, int> uses_of_role_;
};

}  // namespace gradc
