// Holds a device's gradients against central differences in f64. Every back end shares the gradient rules, so a diff
// cannot see a wrong one, and this can.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnose/fault.h"
#include "diagnose/trial.h"
#include "numerics/compare.h"

namespace gradc::diagnose {

struct GradcheckOptions {
  numerics::GivenTolerance tolerance{};  // With one, a difference fails even if it is rounding.
  // Elements of each param. By default up to 256, and fewer where the loss is slow to evaluate.
  std::optional<int64_t> samples{};
};

struct GradientSample {
  Shape position{};
  double got = 0;
  double differences = 0;
  double excess = 0;  // The error over what the tolerance allows.
};

struct ParamCheck {
  enum class Verdict : uint8_t { Right, Rounding, Unchecked, WrongOnDevice, WrongRule };

  std::string name;
  DType dtype = DType::F32;
  Shape shape{};
  Verdict verdict = Verdict::Right;
  int64_t checked = 0;
  int64_t kinks = 0;    // Of those, the ones that were passed over because the loss has no slope there,
  int64_t drowned = 0;  // and because the slope is too small to show in the loss.
  std::optional<GradientSample> worst{};
};

struct GradcheckResult {
  std::string device;
  std::vector<ParamCheck> params{};
  std::optional<Source> wrong_rule{};  // The first node whose gradient is wrong in f64 too.
  std::optional<Fault> fault{};        // For a device that is wrong where the rules are right, or a gradient of NaN.
  bool passed = true;
};

// For the trial's one step, with gradients whether or not it asks for them.
GradcheckResult check_gradients(Trial trial, const GradcheckOptions& options);

}  // namespace gradc::diagnose
