#include "compiler/passes.h"

#include <doctest/doctest.h>

#include "planted.h"

namespace gradc {
namespace {

TEST_CASE("the verifier refuses each kind of unsafe plan") {
  const diagnose::Trial trial = trial_of(tower(R"([{"update": {"optimizer": "sgd", "lr": 0.5}}])"), pool_with({}));
  Session session(trial.model, trial.devices, trial.session);
  Plan plan = session.plan(trial.steps[0]);
  Buffer& live = plan.buffers[buffer_of(plan, "sum8")];
  Buffer& next = plan.buffers[buffer_of(plan, "act9")];
  std::string problem;
  SUBCASE("overlapping live ranges") {
    next.offset = live.offset + 64;
    problem = "overlaps";
  }
  SUBCASE("a missing barrier") {
    --plan.kernels[next.first_use].wave;
    problem = "no barrier";
  }
  SUBCASE("a read before the write") {
    std::swap(plan.kernels[next.first_use].work, plan.kernels[live.first_use].work);
    problem = "before it is written";
  }
  SUBCASE("a buffer past its block") {
    next.offset = plan.blocks[0];
    problem = "outside the arena";
  }
  SUBCASE("an access past its buffer") {
    next.bytes -= 4;
    problem = "reaches outside 'act9'";
  }
  SUBCASE("a commit before other work") {
    std::swap(plan.kernels.front(), plan.kernels.back());
    std::swap(plan.kernels.front().wave, plan.kernels.back().wave);
    problem = "unsafe";
  }
  try {
    compiler::verify_plan(plan, session.device().target());
    FAIL("the plan was accepted");
  } catch (const Error& error) {
    INFO(std::string(error.what()));
    CHECK(std::string(error.what()).find(problem) != std::string::npos);
  }
}

}  // namespace
}  // namespace gradc
