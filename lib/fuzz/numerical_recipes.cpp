#include <algorithm>
#include "fuzz/recipes.h"

namespace gradc::fuzz {
namespace {

Made random_factor(GraphMaker& maker, const std::string& op, const Made& x) {
  Json::Object attributes = {{"shape", list_of(maker.broadcastable(x.shape()))}, {"dtype", name_of(x.dtype())}};
  if (maker.dice.one_in(2)) attributes.emplace_back(op == "random_normal" ? "std" : "high", 2);
  return maker.node("mul", {x.name, maker.node(op, {}, attributes).name});
}

Made random_class(GraphMaker& maker, const std::string& op, const Made& x) { return maker.node(op, {x.name}); }

Shape sizes_before(const Made& x, int64_t last_axes) { return {x.shape().begin(), x.shape().end() - last_axes}; }

// Small elements around a diagonal of about 1, so that rounding is not magnified. With `shuffled`, it needs pivoting.
Made tame_matrices(GraphMaker& maker, const Made& x, Shape shape, int64_t size, bool shuffled) {
  shape.insert(shape.end(), {size, size});
  const Made bounded = maker.node("tanh", {maker.operand(x.dtype(), shape).name});
  const Made small = maker.node("mul", {bounded.name, 0.5 / static_cast<double>(std::max<int64_t>(size, 1))});
  Tensor ridge(x.dtype(), {size, size});
  const int64_t shift = shuffled ? maker.dice.between(0, size) : 0;
  for (int64_t row = 0; row < size; ++row)
    ridge.set(row * size + (row + shift) % size, Scalar::of_real(1 + 0.5 / static_cast<double>(size)));
  const Made fixed = maker.tensor(x.dtype(), ridge.shape(), Role::Constant, source::Data{ridge});
  return maker.node("add", {small.name, fixed.name});
}

Made linear_system(GraphMaker& maker, const std::string& op, const Made& x) {
  if (!is_float(x.dtype())) throw GraphMaker::Refused{};
  const bool left = x.rank() == 1 || maker.dice.one_in(2);
  const Shape batch = x.rank() > 1 ? maker.broadcastable(sizes_before(x, 2)) : Shape{};
  const int64_t size = x.shape()[x.rank() > 1 && left ? x.rank() - 2 : x.rank() - 1];
  Json::Object attributes = {{"left", left}};
  if (op == "solve_triangular")
    attributes.insert(attributes.end(), {{"upper", maker.dice.one_in(2)}, {"unitriangular", maker.dice.one_in(3)}});
  return maker.node(op, {tame_matrices(maker, x, batch, size, op == "solve").name, x.name}, attributes);
}

// The gradient of cholesky is its slope only among symmetric matrices.
Made of_matrices(GraphMaker& maker, const std::string& op, const Made& x) {
  if (!is_float(x.dtype())) throw GraphMaker::Refused{};
  const Made a = tame_matrices(maker, x, sizes_before(x, 1), x.shape().back(), op == "det");
  if (op == "det") return maker.node(op, {a.name});
  const Made symmetric = maker.node("add", {a.name, maker.node("transpose", {a.name}).name});
  return maker.node(op, {symmetric.name}, {{"upper", maker.dice.one_in(2)}});
}

Made spectrum(GraphMaker& maker, const std::string& op, const Made& x) {
  Shape shape = x.shape();
  shape.push_back(2);
  const Made signal = op == "rfft" ? x : maker.operand(x.dtype(), shape);
  return maker.node(op, {signal.name},
                    {{"n", maker.dice.one_in(2) ? Json() : Json(maker.size())},
                     {"axis", maker.dice.between(-x.rank(), x.rank() - 1)},
                     {"norm", maker.dice.pick<std::string>({"backward", "forward", "ortho"})}});
}

Made alignment(GraphMaker& maker, const std::string& op, const Made& x) {
  const Made steps = maker.node("slice", {x.name}, {{"axis", 0}, {"stop", 9}});
  const int64_t batch = x.shape()[1];
  const int64_t classes = x.shape()[2];
  const int64_t labels = maker.dice.between(1, 4);
  const bool blank_is_first = maker.dice.one_in(2);
  const Made targets = maker.indices({batch, labels}, blank_is_first ? 1 : 0, blank_is_first ? classes : classes - 1);
  return maker.node(op,
                    {maker.node("log_softmax", {steps.name}).name, targets.name,
                     maker.indices({batch}, steps.shape()[0] / 2, steps.shape()[0] + 1).name,
                     maker.indices({batch}, 0, labels + 1).name},
                    {{"blank", blank_is_first ? 0 : classes - 1},
                     {"reduction", maker.dice.pick<std::string>({"mean", "sum", "none"})},
                     {"zero_infinity", maker.dice.one_in(2)}});
}

}  // namespace

std::vector<Recipe> numerical_recipes() {
  return {
      {"random_uniform", 0, 4, random_factor},
      {"random_normal", 0, 4, random_factor},
      {"categorical", 1, 4, random_class},
      {"solve", 1, 4, linear_system},
      {"solve_triangular", 2, 4, linear_system},
      {"cholesky", 1, 3, of_matrices},
      {"det", 1, 3, of_matrices},
      {"fft", 1, 3, spectrum},
      {"ifft", 1, 3, spectrum},
      {"rfft", 1, 3, spectrum},
      {"irfft", 1, 3, spectrum},
      {"ctc_loss", 3, 3, alignment},
  };
}

}  // namespace gradc::fuzz
