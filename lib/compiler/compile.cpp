#include "compiler/compile.h"

#include "compiler/passes.h"

namespace gradc::compiler {
namespace {

Plan usual_plan(Program program, FusedKernels kernels, const Target& target, const CompileOptions& options) {
  Plan plan = assign_buffers(std::move(program), std::move(kernels));
  schedule(plan, target);
  plan_memory(plan, target, options.reuse, options.poison);
  return plan;
}

}  // namespace

Plan compile(Program program, const Target& target, const CompileOptions& options, const Evaluator& evaluator) {
  verify_program(program);
  program = decompose(std::move(program), target);
  if (target.interprets_graph) return plan_slots(std::move(program));

  decompose_fourier(program, target);
  program = simplify(program);
  use_integer_products(program);
  if (evaluator) fold_constants(program, evaluator);
  choose_layouts(program);
  if (options.fuse) inline_concats(program);
  if (options.fuse) gather_margins(program);
  if (options.matmul_precision == MatmulPrecision::F16) use_half_products(program, target);
  if (options.matmul_precision == MatmulPrecision::Int8) use_int8_products(program);
  scale_prod(program, target);
  split_reductions(program, target);
  place_updates(program);
  if (options.fuse) separate_vector_products(program, target);
  arrange_loops(program);
  isolate_commits(program);
  verify_program(program);

  FusedKernels kernels = fuse(program, target, options.fuse);
  if (options.fuse) attach_prologues(kernels, program, target);
  if (options.fuse) attach_bases(kernels, program, target);
  Plan plan = options.memory ? fit_arena(program, kernels, target, options)
                             : usual_plan(std::move(program), std::move(kernels), target, options);
  verify_plan(plan, target);
  return plan;
}

}  // namespace gradc::compiler
