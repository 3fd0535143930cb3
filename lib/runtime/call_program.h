// Builds the program for one call: its outputs, the gradients, the next state, the fed inputs and the optimizer's
// update.
#pragma once

#include <optional>
#include <string>

#include "runtime/variables.h"

namespace gradc {

// The hidden variable that counts the calls which drew random numbers.
constexpr const char* kRandomCounter = "random_counter";

std::string slope_name(size_t index);  // Of the hidden variable for an element of Step::slopes.

// `evaluator` runs the heavy part of what decides a shape.
CallProgram build_call(const Model& model, Variables& variables, const Call& call,
                       const std::optional<optim::Update>& update, uint64_t seed, compiler::Evaluator evaluator);

}  // namespace gradc
