// Builds the program for one call: its outputs, the gradients, the next state and the optimizer's update.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/variables.h"

namespace gradc {

// How a program's slots and outputs relate to the session.
struct Wiring {
  std::vector<size_t> variables;  // For each slot.
  std::vector<size_t> settings;   // The variables that hold the update's settings.
  // The program's outputs are these three lists, in order.
  std::vector<std::string> outputs;
  std::vector<std::string> gradients;
  std::vector<std::string> prints;
  // Variables whose values decided a shape. The program holds only while they are unchanged.
  std::vector<std::pair<size_t, Tensor>> assumptions;
};

struct CallProgram {
  Program program;
  Wiring wiring;
};

CallProgram build_call(const Model& model, Variables& variables, const Call& call, const std::optional<Update>& update,
                       const Target& target, uint64_t seed);

}  // namespace gradc
