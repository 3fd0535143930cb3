// From nodes that were written for several sizes to nodes that serve any:
//
//   Reshape(x, [52, 3]) at a batch of 13, Reshape(x, [88, 3]) at 22, ...   ->   Reshape(x, Concat(4 * batch, [3]))
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "onnx/export/writer.h"

namespace gradc::onnx::exporting {

// Fewer could fit a wrong formula by chance.
constexpr size_t kFewestSamples = 4;

// A size that the model can read as it runs.
struct RunTimeSize {
  std::vector<int64_t> samples;
  std::function<Wire()> read;  // An i64 vector of one element.
};

// `write(i)` writes the nodes for sample i. This succeeds if they differ only in constants, each of which is a simple
// formula in `sizes`.
std::optional<Wires> generalise(Writer& writer, size_t samples, const std::function<Wires(size_t)>& write,
                                std::vector<RunTimeSize> sizes);

}  // namespace gradc::onnx::exporting
