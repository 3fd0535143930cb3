#include "fuzz/random_graph.h"

#include <algorithm>
#include <unordered_set>

#include "fuzz/model_edits.h"
#include "fuzz/recipes.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::fuzz {
namespace {

constexpr int64_t kTriesForEachOp = 60;

DType any_dtype(Dice& dice) {
  using enum DType;
  if (dice.one_in(8)) return dice.pick(all_dtypes());
  return dice.pick<DType>({F32, F32, F32, F32, F32, F32, F64, F16, BF16});
}

const Recipe& recipe_for(const std::string& op) {
  const auto found = std::ranges::find(recipes(), op, &Recipe::op);
  if (found == recipes().end()) fail("there is no way to make a random {} node", in_quotes(op));
  return *found;
}

// Recent values are likelier, which makes chains for fusion to work on.
Made subject_for(GraphMaker& maker, const Recipe& recipe, const std::vector<Made>& results, DType dtype) {
  std::vector<Made> fitting;
  std::ranges::copy_if(results, std::back_inserter(fitting), [&](const Made& made) {
    return made.rank() >= recipe.lowest_rank && made.rank() <= recipe.highest_rank &&
           (made.value.size() > 1 || maker.dice.one_in(4));
  });
  if (!fitting.empty()) return maker.dice.one_in(3) ? maker.dice.pick(fitting) : fitting.back();
  return maker.operand(dtype, maker.shape(recipe.lowest_rank, recipe.highest_rank));
}

// A weighted mean of each float output, so that no gradient is uniform.
void add_loss(GraphMaker& maker, const std::vector<Made>& outputs) {
  std::optional<Made> loss;
  for (const Made& output : outputs) {
    if (!is_float(output.dtype()) || output.value.size() == 0) continue;
    const Made weights = maker.tensor(output.dtype(), output.shape(), Role::Input,
                                      source::Random{source::Random::Kind::Uniform, -0.2, 0.2});
    Made term = maker.node("mean", {maker.node("mul", {output.name, weights.name}).name});
    if (loss && loss->dtype() != term.dtype())
      term = maker.node("cast", {term.name}, {{"dtype", name_of(loss->dtype())}});
    loss = loss ? maker.node("add", {loss->name, term.name}) : term;
  }
  if (loss) maker.model().loss = loss->name;
}

void add_steps(Dice& dice, Case& model) {
  const bool grad = model.loss.has_value();
  model.steps = {Json::Object{{"grad", grad}}};
  for (int64_t more = dice.between(0, 2); more > 0; --more) {
    Json& step = model.steps.emplace_back(Json::Object{{"grad", grad}});
    const TensorDecl tensor = dice.pick(model.tensors);
    if (is_float(tensor.dtype) && tensor.role != Role::Constant && dice.one_in(2)) {
      step.set(tensor.role == Role::Param && dice.one_in(3) ? "rebind" : "set",
               Json::Object{{tensor.name, Json::Object{{"uniform", Json::Array{0.25, 1}}}}});
    }
    if (grad && dice.one_in(4)) step.set("update", Json::Object{{"optimizer", "sgd"}, {"lr", 0.01}});
    if (dice.one_in(3)) step.set(dice.pick<std::string>({"fuse", "reuse"}), false);
    if (dice.one_in(6)) step.set(dice.pick<std::string>({"eager", "release", "training"}), true);
  }
}

}  // namespace

Case random_graph(uint64_t seed, const RandomGraphOptions& options) {
  GraphMaker maker(seed, options.largest);
  Dice& dice = maker.dice;
  const DType dtype = options.dtype.value_or(any_dtype(dice));
  const int64_t wanted = dice.between(ceil_div(options.ops, 3), options.ops);
  std::vector<Made> results;
  for (int64_t tries = 0; std::ssize(results) < wanted && tries < wanted * kTriesForEachOp; ++tries) {
    const Recipe recipe = options.only_op.empty() ? dice.pick(recipes()) : recipe_for(options.only_op);
    try {
      results.push_back(recipe.apply(maker, recipe.op, subject_for(maker, recipe, results, dtype)));
    } catch (const GraphMaker::Refused&) {
      continue;
    }
  }
  if (results.empty()) fail("no {} node could be made for {}", in_quotes(options.only_op), name_of(dtype));

  // Whatever nothing uses is an output, and so are a few values in the middle.
  Case& model = maker.model();
  std::unordered_set<std::string> has_user;
  for (const NodeDecl& node : model.nodes) {
    for (const Argument& argument : node.args) has_user.insert(argument.name);
  }
  std::erase_if(results, [&, last = results.back().name](const Made& made) {
    return made.name != last && has_user.contains(made.name) && !dice.one_in(6);
  });
  for (const Made& output : results) model.outputs.push_back(output.name);
  try {
    add_loss(maker, results);
  } catch (const GraphMaker::Refused&) {
    model.loss.reset();
  }
  prune(model);  // Of what the recipes made on the way to nodes that were refused.
  add_steps(dice, model);
  return model;
}

}  // namespace gradc::fuzz
