#include "finetune/node_list.h"

#include <algorithm>
#include <iterator>

namespace gradc::finetune {

NodeList::NodeList(const Model& model) {
  for (const auto& symbol : model.symbols) taken_.insert(symbol.first);
}

Argument NodeList::add(const std::string& name, std::string op, std::vector<Argument> args, Json::Object attributes) {
  std::string free = name;
  // The count of nodes is new each time, so a name that is wanted often is found as quickly.
  for (size_t suffix = nodes_.size(); !taken_.insert(free).second; ++suffix) free = name + std::to_string(suffix);
  nodes_.push_back({free, std::move(op), std::move(args), std::move(attributes)});
  return named(free);
}

void NodeList::join(Model& model) && {
  std::ranges::move(nodes_, std::back_inserter(model.nodes));
  model.link();
}

}  // namespace gradc::finetune
