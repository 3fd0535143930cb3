#include "onnx/operators/named_activations.h"

#include <algorithm>

#include "onnx/operators/composites.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::onnx {
namespace {

constexpr NamedActivation kActivations[] = {
    {"Sigmoid", [](Value x, double, double) { return sigmoid(x); }},
    {"Tanh", [](Value x, double, double) { return tanh(x); }},
    {"Relu", [](Value x, double, double) { return relu(x); }},
    {"Softsign", [](Value x, double, double) { return softsign(x); }},
    {"Softplus", [](Value x, double, double) { return softplus(x); }},
    {"Elu", [](Value x, double alpha, double) { return elu(x, alpha); }, 1},
    {"LeakyRelu", [](Value x, double alpha, double) { return leaky_relu(x, alpha); }, 0.01},
    {"ThresholdedRelu", [](Value x, double alpha, double) { return thresholded_relu(x, alpha); }, 1},
    {"Affine", affine, 1, 0},
    {"ScaledTanh", scaled_tanh, 1, 1},
    {"HardSigmoid", hard_sigmoid, 0.2, 0.5},
    {"HardSwish", [](Value x, double, double) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }},
    {"Selu", [](Value x, double alpha, double gamma) { return gamma * elu(x, alpha); }, 1.6732631921768188,
     1.0507010221481323},
    {"ParametricSoftplus", [](Value x, double alpha, double beta) { return alpha * softplus(beta * x); }, 1, 1},
    {"Clip", [](Value x, double low, double high) { return clamp(x, number_like(x, low), number_like(x, high)); },
     -kInfinity, kInfinity},
};

}  // namespace

std::span<const NamedActivation> all_activations() { return kActivations; }

const NamedActivation& activation_named(std::string_view name) {
  const auto* found = std::ranges::find(kActivations, name, &NamedActivation::name);
  if (found == std::end(kActivations)) fail("the activation {} is not supported", in_quotes(name));
  return *found;
}

}  // namespace gradc::onnx
