// Which of a step's values have moved since its summary was made, whatever has become of their names.
#pragma once

#include <string>
#include <vector>

#include "model/model.h"
#include "regression/value_summary.h"

namespace gradc::regression {

// For each of the step's values, the change that rounding could explain. `probes` are the same step, rounded otherwise.
std::vector<double> rounding_allowances(const StepSummary& step, const std::vector<const StepSummary*>& probes);

struct MovedValue {
  const ValueSummary* now;
  const ValueSummary* old;  // Null for one that is new.
};

struct MovedValues {
  std::vector<MovedValue> tensors{};
  // The first node whose change reaches one of the roots. If it is new, then also the first that is not.
  std::vector<MovedValue> nodes{};
};

MovedValues find_moved_values(const StepSummary& old, const StepSummary& now, const std::vector<double>& allowances,
                              const Model& model, const std::vector<std::string>& roots);

}  // namespace gradc::regression
