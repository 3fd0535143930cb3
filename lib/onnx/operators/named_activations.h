// The activations that an attribute names, as in an LSTM or a FusedConv.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "graph/value.h"

namespace gradc::onnx {

struct NamedActivation {
  std::string_view name;
  Value (*apply)(Value x, double alpha, double beta);
  std::optional<double> alpha{};  // The defaults of those that it takes.
  std::optional<double> beta{};

  Value operator()(Value x, std::optional<double> its_alpha, std::optional<double> its_beta) const {
    return apply(x, its_alpha.value_or(alpha.value_or(0)), its_beta.value_or(beta.value_or(0)));
  }
};

std::span<const NamedActivation> all_activations();
const NamedActivation& activation_named(std::string_view name);  // Fails on any other name.

}  // namespace gradc::onnx
