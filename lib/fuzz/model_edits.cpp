#include "fuzz/model_edits.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "model/tensor_spec.h"
#include "numerics/compare.h"

namespace gradc::fuzz {
namespace {

template <class Test>
void erase_members(Json& object, Test test) {
  std::erase_if(object.as_object(), [&](const auto& member) { return test(member.first); });
}

// Calls `visit` with each name of a value that a step differentiates or feeds.
template <class Visit>
void for_each_step_root(Case& model, Visit visit) {
  for (Json& step : model.steps) {
    for (auto& [key, value] : step.as_object()) {
      if (key == "loss") visit(value);
      if (key != "feed") continue;
      for (auto& fed : value.as_object()) visit(fed.second);
    }
  }
}

std::string unused_name(const Case& model, std::string name) {
  while (model.symbols.contains(name)) name += '_';
  return name;
}

// Integers that were in range of the old size stay in range, since they are likely to be indices.
Tensor cropped(const Tensor& from, const Shape& shape, bool keep_last, int64_t old_size, int64_t size) {
  if (from.shape() == shape && !is_integer(from.dtype())) return from;
  if (const auto format = from.format()) {
    const Tensor bytes = cropped(from.stored(), shape_of_bytes(*format, shape), keep_last, 0, 0);
    return Tensor::of_blocks(*format, bytes, from.dtype());
  }
  Tensor to(from.dtype(), shape);
  const std::vector<int64_t> strides = contiguous_strides(from.shape());
  for (int64_t i = 0; i < to.size(); ++i) {
    const Shape position = numerics::unravel_index(i, shape);
    int64_t source = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      source += (position[axis] + (keep_last ? from.shape()[axis] - shape[axis] : 0)) * strides[axis];
    }
    const Scalar value = from.at(source);
    const bool is_index = is_integer(from.dtype()) && value.integer >= -old_size && value.integer < old_size;
    to.set(i, is_index ? Scalar::of_integer(value.integer % size) : value);
  }
  return to;
}

}  // namespace

void edit_data(Case& model, TensorDecl& tensor, const std::function<std::optional<Tensor>(const Tensor&)>& edit) {
  const auto edited = [&](const TensorSource& source) {
    const auto* data = std::get_if<source::Data>(&source);
    return data != nullptr ? edit(data->values) : std::nullopt;
  };
  if (const auto values = edited(tensor.source)) tensor.source = source::Data{*values};
  for_each_supply(model.steps, [&](Json& supply) {
    const Json* old = supply.find(tensor.name);
    if (const auto values = old != nullptr ? edited(parse_tensor_spec(*old, {}).source) : std::nullopt)
      supply.set(tensor.name, tensor_to_json(*values));
  });
}

void erase_from_steps(Case& model, const std::vector<std::string_view>& keys) {
  for (Json& step : model.steps) {
    erase_members(step, [&](const std::string& key) { return std::ranges::count(keys, key) > 0; });
  }
}

void prune(Case& model) {
  model.link();
  std::vector<std::string> pending = model.outputs;
  if (model.loss) pending.push_back(*model.loss);
  for_each_step_root(model, [&](const Json& name) { pending.push_back(name.as_string()); });
  for (const Json& step : model.steps) {
    const Json* feed = step.find("feed");
    if (feed == nullptr) continue;
    for (const auto& fed : feed->as_object()) pending.push_back(fed.first);
  }
  std::unordered_set<std::string> needed;
  while (!pending.empty()) {
    const Symbol symbol = model.symbol(pending.back());
    pending.pop_back();
    if (!needed.insert(symbol.is_tensor ? model.tensors[symbol.index].name : model.nodes[symbol.index].name).second) {
      continue;
    }
    if (symbol.is_tensor) {
      if (model.tensors[symbol.index].role == Role::State) pending.push_back(model.tensors[symbol.index].next);
      continue;
    }
    for (const Argument& argument : model.nodes[symbol.index].args) {
      if (argument.kind == Argument::Kind::Name) pending.push_back(argument.name);
    }
  }
  std::erase_if(model.tensors, [&](const TensorDecl& tensor) { return !needed.contains(tensor.name); });
  std::erase_if(model.nodes, [&](const NodeDecl& node) { return !needed.contains(node.name); });
  for_each_supply(model.steps, [&](Json& supply) {
    erase_members(supply, [&](const std::string& name) { return !needed.contains(name); });
  });
  for (Json& step : model.steps) {
    std::erase_if(step.as_object(),
                  [](const auto& member) { return is_supply_key(member.first) && member.second.as_object().empty(); });
  }
  model.link();
}

void end_at(Case& model, const std::string& name) {
  model.outputs = {name};
  model.loss.reset();
  erase_from_steps(model, {"grad", "update", "loss"});
}

void put_loss_at(Case& model, const std::string& name, std::optional<TensorDecl> weights) {
  std::string summed = name;
  if (weights) {
    weights->name = unused_name(model, "weights");
    summed = unused_name(model, "weighted");
    model.nodes.push_back({summed, "mul", {{.name = name}, {.name = weights->name}}});
    model.tensors.push_back(*weights);
  }
  model.loss = unused_name(model, "total");
  model.nodes.push_back({*model.loss, "sum", {{.name = summed}}});
  model.outputs = {*model.loss};
  erase_from_steps(model, {"loss"});
}

void freeze(Case& model, std::span<const NodeDecl> nodes, const NamedValues& values) {
  std::unordered_set<std::string> gone;
  for (const NodeDecl& node : nodes) {
    std::vector<std::string> names = node.results;
    names.push_back(node.name);
    const auto is_known = [&](const std::string& name) { return values.contains(name); };
    if (node.name == model.loss || !std::ranges::all_of(names, is_known)) continue;
    gone.insert(node.name);
    for (const std::string& name : names) {
      const Tensor& value = values.at(name);
      model.tensors.push_back(
          declaration_of(name, model.loss && is_float(value.dtype()) ? Role::Param : Role::Input, value));
    }
  }
  std::erase_if(model.nodes, [&](const NodeDecl& node) { return gone.contains(node.name); });
  if (std::ranges::any_of(model.outputs, [&](const std::string& name) { return !gone.contains(name); })) {
    std::erase_if(model.outputs, [&](const std::string& name) { return gone.contains(name); });
  }
}

void bypass(Case& model, std::span<const NodeDecl> nodes, const NamedValues& values) {
  std::unordered_map<std::string, std::string> stand_ins;
  const auto replace = [&](std::string& name) {
    if (const auto found = stand_ins.find(name); found != stand_ins.end()) name = found->second;
  };
  for (const NodeDecl& node : nodes) {
    const auto own = values.find(node.name);
    for (const Argument& argument : node.args) {
      const auto arg = argument.kind == Argument::Kind::Name ? values.find(argument.name) : values.end();
      if (own == values.end() || arg == values.end() || arg->second.dtype() != own->second.dtype() ||
          arg->second.shape() != own->second.shape()) {
        continue;
      }
      std::string stand_in = argument.name;
      replace(stand_in);
      stand_ins.emplace(node.name, stand_in);
    }
  }
  for (NodeDecl& node : model.nodes) {
    for (Argument& argument : node.args) {
      if (argument.kind == Argument::Kind::Name) replace(argument.name);
    }
  }
  for (TensorDecl& tensor : model.tensors) replace(tensor.next);
  std::ranges::for_each(model.outputs, replace);
  if (model.loss) replace(*model.loss);
  for_each_step_root(model, [&](Json& name) {
    if (const auto found = stand_ins.find(name.as_string()); found != stand_ins.end()) name = found->second;
  });
}

void resize(Case& model, const AxisGroup& group, int64_t size, bool keep_last) {
  std::unordered_map<std::string, Shape> before;
  for (const TensorDecl& tensor : model.tensors) before[tensor.name] = resolve_extents(tensor.shape, model.dims);
  if (!group.dimension.empty()) model.dims[group.dimension] = size;
  for (const auto& [tensor, axis] : group.axes) model.tensors[tensor].shape[axis] = size;
  for (NodeDecl& node : model.nodes) {
    for (auto& [key, value] : node.attributes.as_object()) {
      if (!group.in_attributes || key != "shape" || !value.is_array()) continue;
      for (Json& extent : value.as_array()) {
        if (extent.is_integer() && extent.as_integer() == group.size) extent = size;
      }
    }
  }
  for (TensorDecl& tensor : model.tensors) {
    edit_data(model, tensor, [&](const Tensor& data) -> std::optional<Tensor> {
      const Shape& old = before[tensor.name];
      if (data.size() != element_count(old)) return std::nullopt;
      return cropped(data.reshaped(old).converted(tensor.dtype), resolve_extents(tensor.shape, model.dims), keep_last,
                     group.size, size);
    });
  }
}

}  // namespace gradc::fuzz
