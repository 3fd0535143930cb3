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
  // At each sample, and then at each witness. That is a probe whose nodes may have another form, as for an axis of 1,
  // but which can still show that a formula does not hold.
  std::vector<int64_t> probed;
  std::function<Wire()> read;  // An i64 vector of one element.
};

// Whether each two that lie on a line over the samples stay on it at the witnesses. A slice that runs out does not.
bool keep_in_step(const std::vector<RunTimeSize>& sizes, size_t samples);

// `write(i)` writes the nodes for sample i. This succeeds if they differ only in constants, each of which is a simple
// formula in `sizes`.
std::optional<Wires> generalise(Writer& writer, size_t samples, const std::function<Wires(size_t)>& write,
                                std::vector<RunTimeSize> sizes);

}  // namespace gradc::onnx::exporting
