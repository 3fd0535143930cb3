#include "formats/onnx/equal_weights.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace gradc::onnx {
namespace {

using Weights = std::map<std::string, StoredTensor>;

// The TorchScript exporter gives each further one by an Identity.
void replace_identities(FileGraph& graph, const Weights& weights) {
  std::erase_if(graph.nodes, [&](const FileNode& node) {
    const auto found = node.op == "Identity" && node.inputs.size() == 1 ? weights.find(node.inputs[0]) : weights.end();
    if (found == weights.end()) return false;
    graph.initialisers.emplace_back(found->second).name = node.outputs[0];
    return true;
  });
}

// The dynamo exporter renames the uses, but notes on each node which of the module's tensors it read. Two nodes that
// read none in common have different weights.
void follow_notes(FileGraph& graph, const Weights& weights, Draft& draft) {
  std::set<std::string> used;
  // By the initialiser, how often the node has read it already, and a tensor in the node's note.
  std::map<std::tuple<std::string, int, std::string>, std::string> names;
  for (FileNode& node : graph.nodes) {
    std::map<std::string, int> reads;
    for (std::string& input : node.inputs) {
      const auto stored = weights.find(input);
      if (stored == weights.end() || node.module_tensors.empty()) continue;
      const int earlier = node.module_tensors.size() > 1 ? reads[input]++ : 0;
      const auto key = [&](const std::string& tensor) { return std::tuple(stored->first, earlier, tensor); };
      const auto known =
          std::ranges::find_if(node.module_tensors, [&](const auto& tensor) { return names.contains(key(tensor)); });
      if (known != node.module_tensors.end()) {
        input = names.at(key(*known));
      } else if (!used.insert(input).second) {
        input = graph.initialisers.emplace_back(stored->second).name = draft.fresh_name(input);
      }
      for (const std::string& tensor : node.module_tensors) names.emplace(key(tensor), input);
    }
  }
}

}  // namespace

void separate_equal_weights(FileGraph& graph, Draft& draft) {
  if (graph.producer != "pytorch") return;
  Weights weights;
  for (const StoredTensor& tensor : graph.initialisers) {
    const std::optional<DType> dtype = dtype_of(tensor.type);
    if (dtype && is_float(*dtype) && !tensor.shape.empty()) weights.emplace(tensor.name, tensor);
  }
  replace_identities(graph, weights);
  follow_notes(graph, weights, draft);
}

}  // namespace gradc::onnx
