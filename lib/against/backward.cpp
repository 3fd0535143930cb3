#include "against/backward.h"

#include <algorithm>
#include <map>

#include "against/dump.h"
#include "support/error.h"

namespace gradc::against {
namespace {

class BackwardBuilder {
 public:
  explicit BackwardBuilder(Network& network) : network_(network) {}

  void build(const std::vector<std::pair<NamedId, Tensor>>& seeds) {
    std::vector<UnitId> last_first = UnitId::below(network_.units().size());
    std::ranges::reverse(last_first);
    for (const NamedValue& value : network_.values()) {
      if (is_float(value.dtype) && (value.unit.is_none() || !sources_of(network_.unit(value.unit)).empty()))
        differentiable_.insert(value.name);
    }
    for (const auto& [value, gradient] : seeds) {
      const std::string name = network_[value].name;
      ++expected_[name];
      reached_.insert(name);
    }
    for (const UnitId id : last_first) {
      if (!is_reached(network_.unit(id))) continue;
      for (const std::string& source : sources_of(network_.unit(id))) {
        ++expected_[source];
        reached_.insert(source);
      }
    }
    for (const auto& [value, gradient] : seeds) {
      NamedValue seed = part_of(network_[value].name);
      seed.plain = gradient.converted(seed.dtype).reshaped(seed.shape);
      seed.varies = true;
      take_part(network_.add_value(std::move(seed)));
    }
    for (const UnitId id : last_first) {
      if (is_reached(network_.unit(id))) differentiate(network_.unit(id));
    }
  }

 private:
  static Argument reading(const NamedValue& gradient) { return named(" " + gradient.name); }

  bool is_reached(const Unit& unit) const {
    return std::ranges::any_of(unit.results, [&](const std::string& name) { return reached_.contains(name); });
  }

  // What the unit passes a gradient to.
  std::vector<std::string> sources_of(const Unit& unit) const {
    std::vector<std::string> names;
    if (unit.op == "stop_gradient") return names;
    for (const NamedId input : unit.inputs) {
      const NamedValue& value = network_[input];
      if (is_float(value.dtype) && (value.unit.is_none() || differentiable_.contains(value.name)))
        names.push_back(value.name);
    }
    for (const std::string& name : unit.weights) {
      const TensorDecl& tensor = network_.model().tensor(name);
      if (tensor.role == Role::Param && is_float(tensor.dtype) && !unit.is_quantised) names.push_back(name);
    }
    return names;
  }

  NamedValue whole_of(const std::string& name) const {
    const std::optional<NamedId> value = network_.find(name);
    return {.name = std::string(kGradientPrefix) + name,
            .dtype = value ? network_[*value].dtype : network_.model().tensor(name).dtype,
            .shape = value ? network_[*value].shape : network_.shape_of_tensor(name),
            .gradient_of = name};
  }

  NamedValue part_of(const std::string& name) const {
    NamedValue part = whole_of(name);
    part.is_part = expected_.at(name) > 1;
    if (part.is_part) part.name += fmt::format(" {}", network_.values().size());
    return part;
  }

  // Once a gradient has all its parts, they are summed.
  void take_part(NamedId part) {
    const std::string name = network_[part].gradient_of;
    std::vector<NamedId>& parts = parts_[name];
    parts.push_back(part);
    if (parts.size() == 1 || parts.size() < expected_.at(name)) return;
    Unit sum{.name = name, .op = "add", .inputs = parts, .is_backward = true, .only_moves = true};
    Argument total = reading(network_[parts[0]]);
    for (size_t i = 1; i < parts.size(); ++i) {
      sum.nodes.push_back({fmt::format(" sum {}", i), "add", {total, reading(network_[parts[i]])}});
      total = named(sum.nodes.back().name);
    }
    sum.results = {total.name};
    sum.outputs = {network_.add_value(whole_of(name))};
    network_.add_unit(std::move(sum));
  }

  // The slopes of sum(result * its gradient), with the unit's own nodes computed again.
  void differentiate(Unit unit) {
    const std::vector<std::string> sources = sources_of(unit);
    if (sources.empty()) return;
    const auto add = [&](const char* op, std::vector<Argument> args, Json::Object attributes = {}) {
      unit.nodes.push_back(
          {fmt::format(" backward {}", unit.nodes.size()), op, std::move(args), std::move(attributes)});
      return named(unit.nodes.back().name);
    };
    std::optional<Argument> total;
    for (const std::string& result : std::exchange(unit.results, {})) {
      if (!reached_.contains(result)) continue;
      const NamedId gradient = network_.find(std::string(kGradientPrefix) + result).value();
      unit.inputs.push_back(gradient);
      const Json::Object wide = {{"dtype", network_[gradient].dtype == DType::F64 ? "f64" : "f32"}};
      const Argument value = add("cast", {named(result)}, wide);
      const Argument term = add("sum", {add("mul", {value, add("cast", {reading(network_[gradient])}, wide)})});
      total = total ? add("add", {*total, term}) : term;
    }
    unit.is_backward = true;
    unit.outputs.clear();
    for (const std::string& source : sources) {
      unit.results.push_back(add("grad", {total.value(), named(source)}).name);
      unit.outputs.push_back(network_.add_value(part_of(source)));
    }
    const std::vector<NamedId> parts = unit.outputs;
    network_.add_unit(std::move(unit));
    for (const NamedId part : parts) take_part(part);
  }

  Network& network_;
  std::set<std::string> differentiable_;
  std::set<std::string> reached_;
  std::map<std::string, size_t> expected_;  // How many parts each gradient has.
  std::map<std::string, std::vector<NamedId>> parts_;
};

}  // namespace

void add_backward_pass(Network& network, const std::vector<std::pair<NamedId, Tensor>>& seeds) {
  BackwardBuilder(network).build(seeds);
}

}  // namespace gradc::against
