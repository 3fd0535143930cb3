// The parts of the module gradc._native. src/gradc/_native.pyi describes what they add.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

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

// Lines for sys.stderr, which wait until the thread has the GIL again.
class Notes {
 public:
  std::function<void(const std::string&)> listener() {
    return [this](const std::string& line) { lines_.push_back(line); };
  }
  void show();

 private:
  std::vector<std::string> lines_;
};

void show_note(const std::string& line);

}  // namespace gradc::python
