// Loops and branches, whose bodies are made of other recipes.
#include "fuzz/recipes.h"

namespace gradc::fuzz {
namespace {

constexpr int kDeepestBody = 2;

Made a_few_ops(GraphMaker& maker, Made x) {
  for (int64_t tries = maker.dice.between(1, 4); tries > 0; --tries) {
    const Recipe recipe = maker.dice.pick(maker.dice.one_in(8) ? control_recipes() : recipes());
    if (x.rank() < recipe.lowest_rank || x.rank() > recipe.highest_rank) continue;
    try {
      x = recipe.apply(maker, recipe.op, x);
    } catch (const GraphMaker::Refused&) {
      continue;
    }
  }
  return x;
}

// A value of the type of `like` that depends on `y`, and that stays small however often it is fed back.
Made folded_into(GraphMaker& maker, const Made& like, Made y) {
  if (y.dtype() != like.dtype()) y = maker.node("cast", {y.name}, {{"dtype", name_of(like.dtype())}});
  if (y.shape() != like.shape()) y = maker.node(is_float(y.dtype()) ? "mean" : "max", {y.name});
  if (!is_float(like.dtype())) return maker.node("minimum", {like.name, y.name});
  return maker.node("tanh", {maker.node("add", {maker.node("mul", {like.name, 0.5}).name, y.name}).name});
}

Made with_bodies(GraphMaker& maker, NodeDecl node, std::vector<Model> bodies, bool names_second_result) {
  node.close_over(std::move(bodies));
  if (names_second_result) node.results = {node.name + "_more"};
  return maker.node(std::move(node));
}

void refuse_deep_bodies(const GraphMaker& maker) {
  if (maker.open_bodies() == kDeepestBody) throw GraphMaker::Refused{};
}

Made scan_recipe(GraphMaker& maker, const std::string& op, const Made& x) {
  refuse_deep_bodies(maker);
  const int64_t axis = maker.dice.between(0, x.rank() - 1);
  Shape slice = x.shape();
  slice.erase(slice.begin() + axis);
  const Made first = maker.operand(x.dtype(), slice);
  const bool stacks = maker.dice.one_in(2);
  Model body = maker.body({first.value, first.value}, [&](const std::vector<Made>& args) {
    const Made y = a_few_ops(maker, maker.node(is_float(x.dtype()) ? "sub" : "maximum", {args[1].name, args[0].name}));
    std::vector<Made> outputs = {folded_into(maker, args[0], y)};
    if (stacks) outputs.push_back(y.rank() >= axis ? y : outputs[0]);
    return outputs;
  });
  NodeDecl node = maker.declare(op, {first.name, x.name}, {{"axis", axis}, {"reverse", maker.dice.one_in(3)}});
  return with_bodies(maker, std::move(node), {std::move(body)}, stacks);
}

Made while_recipe(GraphMaker& maker, const std::string& op, const Made& x) {
  refuse_deep_bodies(maker);
  const Made passes = maker.indices({}, 1, 5);
  Model body = maker.body({x.value, passes.value}, [&](const std::vector<Made>& args) {
    const Made left = maker.node("sub", {args[1].name, 1});
    return std::vector{folded_into(maker, args[0], a_few_ops(maker, args[0])), left, maker.node("gt", {left.name, 0})};
  });
  NodeDecl node = maker.declare(op, {x.name, passes.name}, {{"max_steps", maker.dice.between(4, 7)}});
  return with_bodies(maker, std::move(node), {std::move(body)}, false);
}

Made if_recipe(GraphMaker& maker, const std::string& op, const Made& x) {
  refuse_deep_bodies(maker);
  const Made condition = maker.operand(DType::Bool, {});
  const auto one_branch = [&] {
    return maker.body({x.value}, [&](const std::vector<Made>& args) {
      return std::vector{maker.dice.one_in(5) ? args[0] : folded_into(maker, args[0], a_few_ops(maker, args[0]))};
    });
  };
  std::vector<Model> bodies = {one_branch(), one_branch()};
  return with_bodies(maker, maker.declare(op, {condition.name, x.name}, {}), std::move(bodies), false);
}

}  // namespace

std::vector<Recipe> control_recipes() {
  return {{"scan", 1, 4, scan_recipe}, {"while", 0, 4, while_recipe}, {"if", 0, 4, if_recipe}};
}

}  // namespace gradc::fuzz
