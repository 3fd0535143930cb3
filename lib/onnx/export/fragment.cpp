#include "onnx/export/fragment.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/passes.h"
#include "support/error.h"

namespace gradc::onnx::exporting {
namespace {

class Cutter {
 public:
  Cutter(const Frame& frame, const std::function<bool(const std::string&)>& is_written)
      : frame_(frame), graph_(frame.probe()->graph), is_written_(is_written) {}

  Program cut(const std::vector<NodeId>& results) && {
    reach(results);
    for (auto& [id, copy] : copies_) copy = copy_of(id);
    for (const NodeId id : results) program_.outputs.push_back(copies_.at(id));
    return std::move(program_);
  }

 private:
  const std::string* cut_at(NodeId id) const {
    const std::string* name = frame_.name_of(id);
    return name != nullptr && !uncut_.contains(id) && is_written_(*name) ? name : nullptr;
  }

  // Gradient rules have done their work, but a fused kernel's decomposition needs its operands.
  std::span<const NodeId> args_of(NodeId id) const {
    const Node& node = graph_[id];
    if (cut_at(id) != nullptr || node.is<prim::Dequantise>()) return {};
    return node.is<prim::Decomposable>() ? node.args : data_args(node);
  }

  void reach(std::vector<NodeId> pending) {
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (!copies_.try_emplace(id, kNoNode).second) continue;
      std::ranges::copy(args_of(id), std::back_inserter(pending));
      if (!graph_[id].is<prim::AttentionBack>()) continue;
      // Its decomposition is the gradient of the forward one.
      const NodeId forward = decomposable_of(graph_[id].args[prim::AttentionBack::kOutput]);
      uncut_.insert(forward);
      copies_.erase(forward);
      pending.push_back(forward);
    }
  }

  NodeId decomposable_of(NodeId kernel) const {
    NodeId id = kernel;
    while (!graph_[id].is<prim::Decomposable>() || graph_[id].args[prim::Decomposable::kKernel] != kernel) ++id;
    return id;
  }

  NodeId add_slot(const std::string& name, const Node& node, std::optional<BlockFormat> format) {
    program_.slots.push_back({name, node.dtype, node.shape, false, format});
    return program_.graph.add(prim::Input{program_.slots.size() - 1}, {}, node.dtype, node.shape);
  }

  NodeId copy_of(NodeId id) {
    const Node& node = graph_[id];
    if (const std::string* name = cut_at(id)) return add_slot(*name, node, std::nullopt);
    if (const auto* blocks = node.as<prim::Dequantise>()) {
      NodeId bytes = node.args[0];
      while (cut_at(bytes) == nullptr && (is_identity(graph_[bytes]) || graph_[bytes].is<prim::Captured>()))
        bytes = graph_[bytes].args[0];
      if (cut_at(bytes) == nullptr) fail("{}", kOnlyStoredBlocks);
      return add_slot(*cut_at(bytes), node, blocks->format);
    }
    ensure(!node.is<prim::Input>(), "each tensor has a name");
    if (node.is<prim::Alias>()) return copies_.at(node.args[0]);
    std::vector<NodeId> args;
    for (const NodeId arg : node.args) args.push_back(copies_.at(arg));
    return program_.graph.add(node.primitive, std::move(args), node.dtype, node.shape);
  }

  const Frame& frame_;
  const Graph& graph_;
  const std::function<bool(const std::string&)>& is_written_;
  std::set<NodeId> uncut_;
  std::map<NodeId, NodeId> copies_;
  Program program_;
};

}  // namespace

Program cut_out(const Frame& frame, const std::vector<Value>& results,
                const std::function<bool(const std::string&)>& is_written) {
  Program program = compiler::decompose(Cutter(frame, is_written).cut(ids_of(results)));
  compiler::decompose_fourier(program, {});
  return compiler::simplify(program);
}

}  // namespace gradc::onnx::exporting
