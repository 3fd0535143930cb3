// For kernels that are plain C++ over each compute type.
#pragma once

#include <memory>
#include <type_traits>

#include "backends/cpu/dispatch.h"
#include "backends/cpu/kernels/kernels.h"

namespace gradc::cpu {

// A sum in 64 bits. Unsigned, so that integers wrap.
template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;

template <template <class> class Typed, class Work>
std::unique_ptr<Runner> prepare_for(DType dtype, const Work& kernel, const Binding& binding) {
  return for_compute_type(
      dtype, [&]<class T>(T) -> std::unique_ptr<Runner> { return std::make_unique<Typed<T>>(kernel, binding); });
}

}  // namespace gradc::cpu
