#include "finetune/merge.h"

#include <set>

#include "finetune/adapters.h"
#include "runtime/saved_params.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::finetune {

NamedTensors merged_params(Model adapted, std::shared_ptr<DevicePool> devices, SessionOptions options) {
  const auto merged = within(printable(adapted.path.native()), [&] { return add_merged_matrices(adapted); });
  std::set<std::string> factors;
  for (const auto& matrix : merged) factors.insert({matrix.first + kDownSuffix, matrix.first + kUpSuffix});
  Session session(std::make_shared<const Model>(std::move(adapted)), std::move(devices), std::move(options));
  NamedTensors params;
  for (const TensorDecl& tensor : session.model().tensors) {
    if (!is_param_or_state(tensor) || factors.contains(tensor.name)) continue;
    const auto node = merged.find(tensor.name);
    if (node == merged.end()) {
      params.emplace_back(tensor.name, session.read(tensor.name));
      continue;
    }
    // A call for each, so that the device holds one matrix of floats at a time.
    const Step step{.release = true, .call = {.outputs = std::vector{node->second}, .advances_state = false}};
    params.emplace_back(tensor.name, session.call(step).outputs.at(0).second);
  }
  return params;
}

}  // namespace gradc::finetune
