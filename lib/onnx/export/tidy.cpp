#include "onnx/export/tidy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "support/overloaded.h"

namespace gradc::onnx::exporting {
namespace {

class Sharing {
 public:
  explicit Sharing(const std::vector<Label>& labels) : labels_(labels), replacements_(labels.size()) {
    std::iota(replacements_.begin(), replacements_.end(), 0);
  }

  // Each body has its own constants, since ONNX's shape inference does not see the values of those outside it.
  void share(DraftGraph& graph) {
    std::unordered_map<std::string, ValueId> seen;
    for (DraftNode& node : graph.nodes) {
      for (ValueId& input : node.inputs) input = input == kNoValue ? input : replacements_[input];
      const std::vector<DraftGraph*> bodies = bodies_of(node);
      for (DraftGraph* body : bodies) share(*body);
      if (!bodies.empty() || node.outputs.size() != 1 || node.op.starts_with("Random")) continue;
      // A body's outputs are not replaced, so their nodes stay.
      if (node.op == "Identity" && is_made_up(node)) {
        replacements_[node.outputs[0]] = node.inputs[0];
        continue;
      }
      std::string key = fmt::format("{} {}", node.op, fmt::join(node.inputs, " "));
      for (const auto& [name, value] : node.attributes) key += fmt::format(" {}={}", name, key_of(value));
      const ValueId first = seen.try_emplace(std::move(key), node.outputs[0]).first->second;
      if (is_made_up(node)) replacements_[node.outputs[0]] = first;
    }
  }

 private:
  bool is_made_up(const DraftNode& node) const { return labels_[node.outputs[0]].claim == Label::MadeUp; }

  const std::vector<Label>& labels_;
  std::vector<ValueId> replacements_;
};

void drop_unused(DraftGraph& graph, std::vector<bool>& is_used) {
  for (const DraftPort& port : graph.inputs) is_used[port.id] = true;
  for (const DraftPort& port : graph.outputs) is_used[port.id] = true;
  const auto is_dead = [&](const DraftNode& node) {
    return std::ranges::none_of(node.outputs, [&](ValueId id) { return is_used[id]; });
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (is_dead(*node)) continue;
    for (const ValueId id : node->outputs) is_used[id] = true;
    for (const ValueId id : node->inputs) {
      if (id != kNoValue) is_used[id] = true;
    }
    for (DraftGraph* body : bodies_of(*node)) drop_unused(*body, is_used);
  }
  std::erase_if(graph.nodes, is_dead);
}

std::vector<std::string> unique_names(const std::vector<Label>& labels, const std::vector<bool>& is_used) {
  std::vector<std::string> names(labels.size());
  std::unordered_set<std::string> taken = {""};
  std::unordered_map<std::string, int> repeats;
  for (const Label::Claim claim : {Label::Interface, Label::User, Label::MadeUp}) {
    for (size_t id = 0; id < labels.size(); ++id) {
      if (!is_used[id] || labels[id].claim != claim) continue;
      const std::string& wanted = labels[id].text;
      for (names[id] = wanted; !taken.insert(names[id]).second;)
        names[id] = fmt::format("{}_{}", wanted, ++repeats[wanted] + 1);
    }
  }
  return names;
}

}  // namespace

std::string key_of(const DraftAttribute& value) {
  return std::visit(
      Overloaded{[](int64_t number) { return std::to_string(number); },
                 [](float number) { return fmt::format("{}", number); }, [](const std::string& text) { return text; },
                 [](const Tensor& tensor) {
                   std::string key = format_type(tensor.dtype(), tensor.shape());
                   return key.append(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
                 },
                 [](const std::shared_ptr<DraftGraph>&) { return std::string(); },
                 [](const auto& list) { return fmt::format("{}", fmt::join(list, ",")); }},
      value);
}

Draft tidied(Writer& writer) {
  Draft draft = std::move(writer.draft);
  Sharing(writer.labels).share(draft.graph);
  std::vector<bool> is_used(writer.labels.size());
  drop_unused(draft.graph, is_used);
  std::erase_if(draft.weights, [&](const DraftWeight& weight) { return !is_used[weight.id]; });
  draft.names = unique_names(writer.labels, is_used);
  return draft;
}

}  // namespace gradc::onnx::exporting
