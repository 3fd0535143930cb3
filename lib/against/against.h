// Holds a model to another runtime's values, or to another model. Each node is computed from the other side's inputs,
// so an error that it makes is told apart from one that it inherits.
#pragma once

#include <memory>

#include "against/findings.h"
#include "against/other_side.h"

namespace gradc::against {

struct Request {
  std::shared_ptr<const Model> model;
  std::shared_ptr<DevicePool> devices;
  SessionOptions session{};  // It may supply the inputs of either model. Params are those of `model`.
  Call call{};               // With `grad`, the other side must have gradients. Those in a file are compared anyway.
  numerics::GivenTolerance tolerance{};  // With one, the results alone decide whether it passes.
};

// Fails if too few values match for a pass to mean anything.
Findings diff_against(Request request, OtherSide other);

}  // namespace gradc::against
