// Measures what rounding does to a graph, by evaluating it in f64 with a random error the size of each rounding.
// Bounds would be surer, but through a whole graph they grow until they allow anything.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/reference/interpreter.h"
#include "runtime/session.h"

namespace gradc {

// Moves each float by up to `share` of itself. Equal magnitudes move alike, as they round alike.
reference::Array jittered(const reference::Array& x, double share, uint64_t seed);

// A node's arguments as a device takes them: with `half_products`, a product rounds f32 operands to f16.
std::vector<reference::Array> as_operands(const Node& node, std::vector<reference::Array> args, bool half_products);

// A node as a device might round it. With `precision`, as if it computed in that dtype.
reference::Array evaluate_jittered(const Node& node, std::vector<reference::Array> args, uint64_t seed,
                                   std::optional<DType> precision = std::nullopt);

// How far rounding moves the results of a model's steps. It runs nothing until it is asked.
class RoundingNoise {
 public:
  RoundingNoise(std::shared_ptr<const Case> model, SessionOptions options, Call defaults);

  // For each element of a result, named as in an --out file. Steps are asked for in rising order.
  std::optional<Tensor> of(size_t step, const std::string& result);

 private:
  using Carried = std::map<std::string, reference::Array>;

  void measure(const Json& json);

  std::shared_ptr<const Case> model_;
  SessionOptions options_;
  Call defaults_;
  std::optional<Session> session_;
  size_t next_step_ = 0;
  std::vector<Carried> samples_;  // What each jittered run has left in params and state.
  std::map<std::string, Tensor> noise_;
};

}  // namespace gradc
