#include "fuzz/recipes.h"

namespace gradc::fuzz {
namespace {

Made random_factor(GraphMaker& maker, const std::string& op, const Made& x) {
  Json::Object attributes = {{"shape", list_of(maker.broadcastable(x.shape()))}, {"dtype", name_of(x.dtype())}};
  if (maker.dice.one_in(2)) attributes.emplace_back(op == "random_normal" ? "std" : "high", 2);
  return maker.node("mul", {x.name, maker.node(op, {}, attributes).name});
}

Made random_class(GraphMaker& maker, const std::string& op, const Made& x) { return maker.node(op, {x.name}); }

}  // namespace

std::vector<Recipe> numerical_recipes() {
  return {
      {"random_uniform", 0, 4, random_factor},
      {"random_normal", 0, 4, random_factor},
      {"categorical", 1, 4, random_class},
  };
}

}  // namespace gradc::fuzz
