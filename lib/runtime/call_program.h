// Builds the program for one call: its outputs, the gradients, the next state and the optimizer's update.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/variables.h"

namespace gradc {

// Starts the names of the hidden variables that each call fills anew.
constexpr std::string_view kSettingsPrefix = "settings/";
// The hidden variable that counts the calls which drew random numbers.
constexpr const char* kRandomCounter = "random_counter";

// How a program's slots and outputs relate to the session.
struct Wiring {
  std::vector<size_t> variables;  // For each slot.
  std::vector<size_t> settings;   // The variables that hold the update's settings.
  // The program's outputs are the outputs, the gradients, the call's taps and the prints, and then the check of an
  // update that may be skipped.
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

// The call's outputs and dumps, each once.
std::vector<std::string> requested_outputs(const Model& model, const Call& call);

// Gives an element of Call::objective its slope, for the calls that follow.
void set_slope(Variables& variables, size_t index, const Tensor& slope);

CallProgram build_call(const Model& model, Variables& variables, const Call& call, const std::optional<Update>& update,
                       const Target& target, uint64_t seed);

}  // namespace gradc
