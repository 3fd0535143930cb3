#include "fuzz/graph_maker.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/realize.h"
#include "model/tensor_spec.h"
#include "runtime/session.h"
#include "support/error.h"

namespace gradc::fuzz {
namespace {

// Keeps squares and sums of values inside f16's range.
constexpr double kLargestMagnitude = 200;

bool is_tame(const Tensor& value) {
  for (int64_t i = 0; is_float(value.dtype()) && i < value.size(); ++i) {
    if (!(std::fabs(value.at(i).real) <= kLargestMagnitude)) return false;
  }
  return true;
}

Argument argument_of(const Json& json) {
  if (json.is_null()) return {.kind = Argument::Kind::Absent};
  if (json.is_string()) return {.name = json.as_string()};
  return {.kind = Argument::Kind::Number, .number = Scalar::of_real(json.as_number())};
}

}  // namespace

GraphMaker::GraphMaker(uint64_t seed, int64_t largest) : dice(seed), seed_(seed), largest_(largest) {
  model_.path = fmt::format("random-{}.json", seed);
  model_.about = fmt::format("A random graph. Run it with {} {}.", Option::Seed, seed);
}

int64_t GraphMaker::size() {
  if (dice.one_in(60)) return 0;
  if (dice.one_in(4)) return dice.pick<int64_t>({15, 16, 17, 31, 32, 33, 63, 64, 65, 100, 128, 129, 257, 520, 1031});
  return dice.pick<int64_t>({1, 2, 3, 3, 4, 5, 5, 6, 7, 8, 9, 12});
}

Shape GraphMaker::shape(int64_t lowest_rank, int64_t highest_rank) {
  Shape shape(dice.between(lowest_rank, highest_rank));
  for (int64_t& extent : shape) extent = size();
  const auto count = [&] {
    return std::accumulate(shape.begin(), shape.end(), 1.0, [](double total, int64_t extent) {
      return total * static_cast<double>(std::max<int64_t>(extent, 1));
    });
  };
  while (count() > static_cast<double>(largest_) / 2) {
    int64_t& extent = shape[dice.bits() % shape.size()];
    extent = ceil_div(extent, 2);
  }
  return shape;
}

Shape GraphMaker::broadcastable(Shape shape) {
  if (dice.one_in(2)) return shape;
  shape.erase(shape.begin(), shape.begin() + dice.between(0, std::ssize(shape)));
  for (int64_t& extent : shape) extent = dice.one_in(3) ? 1 : extent;
  return shape;
}

Made GraphMaker::tensor(DType dtype, const Shape& shape, Role role, const TensorSource& source) {
  if (element_count(shape) > 4 * largest_) throw Refused{};
  TensorDecl declared{fmt::format("t{}", model_.tensors.size()), role, dtype, {shape.begin(), shape.end()}, source};
  DimBinder binder;
  values_.push_back({declared.name, realize({.source = source}, declared, binder, seed_)});
  model_.tensors.push_back(std::move(declared));
  return values_.back();
}

Made GraphMaker::indices(const Shape& shape, int64_t low, int64_t high) {
  if (low >= high) throw Refused{};
  return tensor(dice.one_in(2) ? DType::I32 : DType::I64, shape, Role::Input,
                source::Random{source::Random::Kind::Uniform, static_cast<double>(low), static_cast<double>(high)});
}

Made GraphMaker::fresh(DType dtype, const Shape& shape) {
  using Kind = source::Random::Kind;
  if (is_float(dtype)) {
    return tensor(dtype, shape, dice.pick<Role>({Role::Param, Role::Param, Role::Param, Role::Input, Role::Constant}),
                  dice.one_in(3) ? source::Random{Kind::Uniform, 0.2, 2} : source::Random{Kind::Normal, 0, 1});
  }
  const auto low = static_cast<double>(std::max<int64_t>(lowest_integer(dtype), -9));
  return tensor(dtype, shape, Role::Input, source::Random{Kind::Uniform, low, dtype == DType::Bool ? 2.0 : 10.0});
}

Made GraphMaker::operand(DType dtype, const Shape& shape) {
  std::vector<Made> earlier;
  std::ranges::copy_if(values_, std::back_inserter(earlier),
                       [&](const Made& made) { return made.dtype() == dtype && made.shape() == shape; });
  if (!earlier.empty() && !dice.one_in(3)) return dice.pick(earlier);
  if (shape.empty() || dice.one_in(2)) return fresh(dtype, shape);

  Shape stored = shape;
  const int64_t axis = dice.between(0, std::ssize(shape) - 1);
  switch (dice.between(0, 2)) {
    case 0: {
      Shape perm(shape.size());
      std::iota(perm.begin(), perm.end(), 0);
      std::swap(perm[axis], perm.back());
      std::swap(stored[axis], stored.back());
      return node("transpose", {fresh(dtype, stored).name}, {{"perm", list_of(perm)}});
    }
    case 1: {
      const int64_t step = dice.pick<int64_t>({1, 2, -1});
      stored[axis] = shape[axis] * std::abs(step) + 1;
      return node("slice", {fresh(dtype, stored).name}, {{"axis", axis}, {"start", step > 0 ? 1 : -2}, {"step", step}});
    }
    default: stored[axis] = 1; return node("broadcast", {fresh(dtype, stored).name}, {{"shape", list_of(shape)}});
  }
}

NamedTensors GraphMaker::evaluate(const NodeDecl& node) const {
  auto alone = std::make_shared<Case>();
  for (const Made& made : values_) {
    if (std::ranges::count(node.args, made.name, &Argument::name) == 0) continue;
    alone->tensors.push_back(declaration_of(made.name, Role::Input, made.value));
  }
  alone->nodes = {node};
  alone->outputs = node.results;
  alone->outputs.insert(alone->outputs.begin(), node.name);
  alone->link();
  try {
    Session session(alone, devices_, {.device = "ref", .seed = seed_});
    const Plan plan = session.plan({.call = {.training = true}});  // Which some ops ask more of.
    const Graph& graph = plan.program.graph;
    // Windows and scores may be larger than the result, within reason.
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (graph[id].size() > largest_ * (id == plan.program.outputs[0] ? 1 : 16)) return {};
    }
    return session.call({}).outputs;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::BadInput) throw;
    return {};
  }
}

NodeDecl GraphMaker::declare(const std::string& op, const Json::Array& args, Json::Object attributes) {
  NodeDecl declared{fmt::format("{}_{}", op, model_.nodes.size() + nodes_in_bodies_), op, {}, std::move(attributes)};
  std::ranges::transform(args, std::back_inserter(declared.args), argument_of);
  return declared;
}

Made GraphMaker::node(const std::string& op, const Json::Array& args, Json::Object attributes) {
  return node(declare(op, args, std::move(attributes)));
}

Made GraphMaker::node(NodeDecl declared) {
  const NamedTensors results = evaluate(declared);
  if (results.empty() || !std::ranges::all_of(results, is_tame, &NamedTensors::value_type::second)) throw Refused{};
  for (const auto& [name, value] : results) values_.push_back({name, value});
  model_.nodes.push_back(std::move(declared));
  return values_.back();
}

Model GraphMaker::body(const std::vector<Tensor>& args,
                       const std::function<std::vector<Made>(const std::vector<Made>&)>& make) {
  Model made;
  std::vector<Made> given;
  for (const Tensor& value : args) {
    given.push_back({fmt::format("arg_{}", model_.nodes.size() + nodes_in_bodies_++), value});
    made.tensors.push_back({given.back().name});
  }
  const auto first_node = std::ssize(model_.nodes);
  const auto first_value = std::ssize(values_);
  values_.insert(values_.end(), given.begin(), given.end());
  const auto close = [&] {
    --open_bodies_;
    made.nodes.assign(model_.nodes.begin() + first_node, model_.nodes.end());
    model_.nodes.erase(model_.nodes.begin() + first_node, model_.nodes.end());
    nodes_in_bodies_ += made.nodes.size();
    const auto is_local = [&](const Made& value) {
      return std::ranges::count(model_.tensors, value.name, &TensorDecl::name) == 0;
    };
    values_.erase(std::remove_if(values_.begin() + first_value, values_.end(), is_local), values_.end());
  };
  ++open_bodies_;
  try {
    for (const Made& output : make(given)) made.outputs.push_back(output.name);
  } catch (const Refused&) {
    close();
    throw;
  }
  close();
  return made;
}

}  // namespace gradc::fuzz
