// Arrays in and out. Each side owns its bytes, so neither sees what the other does later.
#pragma once

#include <nanobind/nanobind.h>

#include "tensor/tensor.h"

namespace gradc::python {

namespace nb = nanobind;

// A copy of any DLPack or buffer object, or of anything that NumPy can make an array of.
Tensor to_tensor(nb::handle value);
NamedTensors to_tensors(const nb::dict& values);

// Takes over the bytes, which nothing else may hold. NumPy has no bf16, so that widens to f32.
nb::object to_numpy(Tensor tensor);

}  // namespace gradc::python
