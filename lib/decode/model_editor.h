// Adds tensors and nodes to a copy of a model, under names of their own.
#pragma once

#include <string>
#include <vector>

#include "model/model.h"

namespace gradc::decode {

// An argument of a new node: a value's name, or a number.
struct Term : Argument {
  Term(Argument given) : Argument(std::move(given)) {}
  Term(std::string value) : Argument{.name = std::move(value)} {}
  Term(int64_t whole) : Argument{.kind = Kind::Number, .number = Scalar::of_integer(whole)} {}
  Term(int whole) : Term(int64_t{whole}) {}
  Term(double real) : Argument{.kind = Kind::Number, .number = Scalar::of_real(real)} {}

  static Term absent() { return Argument{.kind = Kind::Absent}; }
  static Term dimension(std::string dim) { return Argument{.kind = Kind::Dim, .name = std::move(dim)}; }
};

class ModelEditor {
 public:
  explicit ModelEditor(Model model) : model_(std::move(model)), original_nodes_(model_.nodes.size()) {}

  // Each returns the new name, which is `role` with a prefix, and with a number if that is taken.
  std::string add_tensor(std::string_view role, TensorDecl declared);
  std::string add_node(std::string_view role, std::string op, const std::vector<Term>& args,
                       Json::Object attributes = {});
  std::string add_constant(std::string_view role, Tensor values);

  // Makes the original nodes read `replacement` wherever they read `name`.
  void redirect(const std::string& name, std::string replacement) { redirects_[name] = std::move(replacement); }
  // The same for a tensor, in whose dtype the value arrives.
  void supply(const std::string& name, const std::string& value);
  // An argument of an original node, as a new node must name it.
  Term redirected(Argument argument) const;

  // References last until the next addition.
  NodeDecl& node(const std::string& name) { return model_.nodes[model_.symbol(name).index]; }
  TensorDecl& tensor(const std::string& name) { return model_.tensors[model_.symbol(name).index]; }

  Model finish(std::vector<std::string> outputs) &&;

 private:
  std::string claim(std::string_view role, Symbol symbol);

  Model model_;
  size_t original_nodes_;
  std::unordered_map<std::string, std::string> redirects_;
  std::unordered_map<std::string, int> uses_of_role_;
};

Json::Array extents_to_json(const std::vector<Extent>& shape);

}  // namespace gradc::decode
