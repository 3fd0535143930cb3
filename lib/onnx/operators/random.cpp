// ONNX's random operators. Their draws follow the run's seed and the node's name, as those of the native ops do.
#include "ops/random.h"

#include "onnx/operators/families.h"

namespace gradc::onnx {
namespace {

Value build_uniform_like(OpCall& call) {
  return random_uniform(call, call[0].shape(), dtype_attribute(call, "dtype", call[0].dtype()), call.number("low"),
                        call.number("high"));
}

Value build_normal_like(OpCall& call) {
  return random_normal(call, call[0].shape(), dtype_attribute(call, "dtype", call[0].dtype()), call.number("mean"),
                       call.number("scale"));
}

Value build_bernoulli(OpCall& call) {
  const Value p = call[0];
  return cast(random_uniform(call, p.shape(), compute_type(p.dtype()), 0, 1) < p,
              dtype_attribute(call, "dtype", p.dtype()));
}

Value build_multinomial(OpCall& call) {
  require_rank(call[0], "logits", 2, 2);
  const Shape repeated = {call[0].dim(0), call.integers("sample_size", 1, 1)[0], call[0].dim(1)};
  return convert(categorical(call, broadcast(unsqueeze(call[0], 1), repeated)),
                 dtype_attribute(call, "dtype", DType::I32));
}

void translate_random_normal(Translation& t) {
  t.become_target();
  t.rename("scale", "std");
}

Operator drawing(Operator its_row) { return its_row.ignores({"seed"}).gives_dtype_in("dtype"); }

}  // namespace

std::vector<Operator> random_rows() {
  return {
      drawing(row("RandomUniform")).imports_as("random_uniform").gives(DType::F32),
      drawing(row("RandomNormal")).imports_as("random_normal", translate_random_normal).gives(DType::F32),
      drawing(row("RandomUniformLike", "x", {{"low", Number, "0"}, {"high", Number, "1"}, {"dtype", Text}}, AsBuilt,
                  build_uniform_like))
          .gives_dtype_of(0)
          .infers(same_shape),
      drawing(row("RandomNormalLike", "x", {{"mean", Number, "0"}, {"scale", Number, "1"}, {"dtype", Text}}, AsBuilt,
                  build_normal_like))
          .gives_dtype_of(0)
          .infers(same_shape),
      drawing(row("Bernoulli", "p", {{"dtype", Text}}, AsBuilt, build_bernoulli)).gives_dtype_of(0).infers(same_shape),
      drawing(row("Multinomial", "logits", {{"sample_size", Integer, "1"}, {"dtype", Text}}, Float, build_multinomial))
          .gives(DType::I32)
          .infers(same_rank),
  };
}

}  // namespace gradc::onnx
