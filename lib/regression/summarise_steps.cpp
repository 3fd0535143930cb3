#include "regression/summarise_steps.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "numerics/estimate.h"
#include "support/hashes.h"
#include "support/text.h"

namespace gradc::regression {
namespace {

constexpr size_t kLongestLiteral = 48;
constexpr size_t kMostArgumentsShown = 16;

std::string definition_of(const NodeDecl& node) {
  const auto shortened = [](const std::string& literal) { return literal.size() > kLongestLiteral ? "..." : literal; };
  std::vector<std::string> parts;
  for (const Argument& argument : node.own_args()) {
    parts.push_back(argument.kind == Argument::Kind::Number   ? format_scalar(DType::F64, argument.number)
                    : argument.kind == Argument::Kind::Absent ? "null"
                    : argument.kind == Argument::Kind::List   ? shortened(argument.name)
                                                              : argument.name);
  }
  if (parts.size() > kMostArgumentsShown) {
    parts.resize(kMostArgumentsShown);
    parts.emplace_back("...");
  }
  for (const auto& [key, value] : node.attributes.as_object()) parts.push_back(key + "=" + shortened(value.dump()));
  return fmt::format("{}({})", node.op, join(parts, ", "));
}

// A whole number may be a flag or a size. A narrow float's last digit is large, so few of them move.
Tensor with_other_rounding(const Tensor& value, uint64_t seed) {
  const double epsilon = numerics::precision_of(value.dtype()).epsilon;
  const uint64_t one_in = is_narrow(value.dtype()) ? 16 : 2;
  Tensor moved(value.dtype(), value.shape());
  for (int64_t i = 0; i < value.size(); ++i) {
    const double x = value.at(i).real;
    const uint64_t bits = splitmix64(seed, i);
    const bool moves = bits % one_in == 0 && x != std::trunc(x);
    moved.set(i, Scalar::of_real(moves ? x * (bits >> 63 != 0 ? 1 + epsilon : 1 - epsilon) : x));
  }
  return moved;
}

class StepSummariser {
 public:
  StepSummariser(const std::shared_ptr<const Case>& model, const std::shared_ptr<DevicePool>& devices,
                 const CaseSettings& settings, std::optional<uint64_t> rounding_seed)
      : model_(*model), defaults_(settings.call), rounding_seed_(rounding_seed), session_(model, devices, [&] {
          SessionOptions options = settings.session_options(*model);
          options.device = "cpu";
          options.trace = nullptr;
          options.print = nullptr;
          return options;
        }()) {}

  StepSummary summarise(size_t index, bool is_last) {
    Step step = parse_step(model_.steps[index], model_.path.parent_path(), defaults_);
    step.device.reset();
    step.call.options.poison = false;
    step.call.options.memory.reset();
    const std::set<std::string> needed = needed_for(model_, roots_of(model_, step));
    StepSummary summary{index, key_of_step(model_.steps[index])};
    add_tensors(step, needed, summary);
    add_nodes(step, needed, summary);
    if (!is_last) session_.call(step);
    return summary;
  }

 private:
  // Gives the session the step's tensors. Leaves in the step those that must replace what it resumes.
  void add_tensors(Step& step, const std::set<std::string>& needed, StepSummary& summary) {
    const Step located = session_.with_resumed_values(step);
    NamedSpecs supplies = located.set;
    supplies.insert(supplies.end(), located.rebind.begin(), located.rebind.end());
    session_.bind(supplies);
    NamedSpecs moved;
    for (const TensorDecl& declared : model_.tensors) {
      if (!needed.contains(declared.name)) continue;
      const Tensor value = session_.read(declared.name);
      summary.values.emplace_back(ValueSummary{declared.name, std::string(name_of(declared.role))}).measure(value);
      if (!rounding_seed_ || !is_float(value.dtype()) || value.format() || declared.role == Role::Constant) continue;
      const uint64_t seed = splitmix64(fingerprint(declared.name) + *rounding_seed_, summary.step);
      moved.emplace_back(declared.name, TensorSpec{.source = source::Data{with_other_rounding(value, seed)}});
    }
    session_.bind(moved);
    if (!step.resume.empty()) {
      const auto is_moved = [&](const auto& supply) {
        return std::ranges::count(moved, supply.first, &NamedSpecs::value_type::first) > 0;
      };
      std::erase_if(step.set, is_moved);
      std::erase_if(step.rebind, is_moved);
      step.set.insert(step.set.end(), moved.begin(), moved.end());
    } else {
      step.set = step.rebind = {};
    }
  }

  // A call of its own, which changes nothing, so that the step's files hold what they always do.
  void add_nodes(const Step& step, const std::set<std::string>& needed, StepSummary& summary) {
    const size_t first = summary.values.size();
    std::vector<std::string> names;
    for (const NodeDecl& node : model_.nodes) {
      for (size_t result = 0; result <= node.results.size(); ++result) {
        const std::string& name = result == 0 ? node.name : node.results[result - 1];
        if (!needed.contains(name)) continue;
        names.push_back(name);
        summary.values.push_back({name, "node", node.op, definition_of(node)});
      }
    }
    if (names.empty()) return;
    const int64_t draws = session_.random_counter();
    const CallResult result = session_.call({.resume = step.resume,
                                             .set = step.set,
                                             .rebind = step.rebind,
                                             .call = {.outputs = names,
                                                      .training = step.call.training.value_or(step.update.has_value()),
                                                      .eager = step.call.eager,
                                                      .options = step.call.options,
                                                      .advances_state = false}});
    session_.set_random_counter(draws);
    for (size_t i = 0; i < names.size(); ++i) summary.values[first + i].measure(result.outputs.at(i).second);
  }

  const Case& model_;
  Call defaults_;
  std::optional<uint64_t> rounding_seed_;
  Session session_;
};

}  // namespace

std::string key_of_step(Json step) {
  std::erase_if(step.as_object(), [](const auto& member) {
    return member.first == "expect" || member.first == "about" || member.first == "rtol" || member.first == "atol";
  });
  return fmt::format("{:016x}", fingerprint(step.dump()));
}

bool expects_error(const Json& step) { return member_or_empty(step, "expect").find("error") != nullptr; }

std::vector<std::string> roots_of(const Model& model, const Step& step) {
  const Call& call = step.call;
  std::vector<std::string> roots = requested_outputs(model, call);
  if (const auto& loss = call.loss ? call.loss : model.loss; loss && (call.grad || step.update)) roots.push_back(*loss);
  for (const TensorDecl& tensor : model.tensors) {
    if (tensor.role == Role::State && call.advances_state) roots.push_back(tensor.next);
  }
  for (const auto& fed : call.feed) roots.push_back(fed.second);
  return roots;
}

SummarisedSteps summarise_steps(const std::shared_ptr<const Case>& model, size_t count,
                                const std::shared_ptr<DevicePool>& devices, const CaseSettings& settings,
                                std::optional<uint64_t> rounding_seed) {
  SummarisedSteps result;
  std::optional<StepSummariser> summariser;
  for (size_t step = 0; step < count; ++step) {
    try {
      if (expects_error(model->steps[step])) continue;
      if (!summariser) summariser.emplace(model, devices, settings, rounding_seed);
      result.steps.push_back(summariser->summarise(step, step + 1 == count));
    } catch (...) {
      result.failure = fmt::format("{}: on cpu: {}", place_of_step(*model, step), current_error().what());
      break;
    }
  }
  return result;
}

}  // namespace gradc::regression
