// A session's recordings: which one a step can replay, and the device memory that they share.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/executable.h"
#include "runtime/variables.h"

namespace gradc {

struct Recorded {
  struct Binding {
    size_t variable;
    std::shared_ptr<DeviceTensor> tensor;
    bool is_committed = false;
    bool is_read = true;
    bool is_updated_early = false;  // In place, before the commits.
  };

  Call call;
  std::optional<optim::Update> update;
  Dims dims;
  Signature signature{};
  std::vector<Binding> bindings{};
  std::unique_ptr<Executable> executable{};
};

using Recordings = std::vector<std::shared_ptr<Recorded>>;  // The most recently used last.

// Null if there is none. It first drops those that a param's change of blocks has made useless.
std::shared_ptr<Recorded> find_recording(Recordings& recordings, const Step& step, Variables& variables);

std::shared_ptr<Recorded> record(const Step& step, Plan plan, Signature signature,
                                 const std::shared_ptr<Device>& device, Variables& variables, const Recordings& others);

}  // namespace gradc
