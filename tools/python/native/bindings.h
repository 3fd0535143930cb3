// The parts of the module gradc._native. src/gradc/_native.pyi describes what they add.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "model/model.h"

namespace gradc::python {

namespace nb = nanobind;

struct LoadedModel {
  std::shared_ptr<const Case> model;
};

// An array as a value for a tensor, which it must fit axis for axis.
TensorSpec spec_of(Tensor array);

void bind_models(nb::module_& module);
void bind_sessions(nb::module_& module);
void bind_decoding(nb::module_& module);
void bind_op_table(nb::module_& module);

// Writes a line to sys.stderr. The caller need not hold the GIL.
void show_note(const std::string& line);

}  // namespace gradc::python
