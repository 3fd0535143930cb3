// A few numbers that stand for a tensor, from which its distance to a later one can be told.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "support/json.h"
#include "tensor/tensor.h"

namespace gradc::regression {

struct ValueSummary {
  std::string name;
  std::string kind{};        // "node", or a tensor's role.
  std::string op{};          // Of a node.
  std::string definition{};  // Of a node: "softmax(h, axis=1)".
  DType dtype = DType::F32;
  Shape shape{};
  double rms = 0;
  // A count sketch: each element is added to one of these, with a weight that is drawn from its position. So moving an
  // element shows as well as changing it, and the distance between two sketches estimates that between their tensors.
  std::array<double, 8> sketch{};
  // Masks, infinities and NaN would drown the other elements. So they are summed apart, by their logarithms.
  double extremes = 0;

  void measure(const Tensor& value);
  bool is_node() const { return kind == "node"; }
  bool has_type_of(const ValueSummary& other) const { return dtype == other.dtype && shape == other.shape; }

  Json to_json() const;
  static ValueSummary from_json(const Json& json);
};

// An estimate of the root mean square of the difference, over that of the larger. At least 1 between two types.
double change_between(const ValueSummary& a, const ValueSummary& b);

struct StepSummary {
  size_t step = 0;
  std::string key{};                   // A fingerprint of what the step does, by which it is found if it moves.
  std::vector<ValueSummary> values{};  // The tensors as the call finds them, and then its nodes in order.
};

}  // namespace gradc::regression
