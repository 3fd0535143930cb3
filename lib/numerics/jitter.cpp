#include "numerics/jitter.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "backends/reference/parallel.h"
#include "diagnose/kernel_values.h"
#include "graph/evaluate.h"
#include "numerics/compare.h"
#include "numerics/estimate.h"
#include "support/error.h"

namespace gradc {
namespace {

using reference::Array;

// One sample is too often small by chance.
constexpr size_t kNoiseSamples = 2;

// In [-1, 1), by SplitMix64.
double draw(uint64_t key, uint64_t seed) {
  key += (seed + 1) * 0x9e3779b97f4a7c15;
  key = (key ^ (key >> 30)) * 0xbf58476d1ce4e5b9;
  key = (key ^ (key >> 27)) * 0x94d049bb133111eb;
  return static_cast<double>(static_cast<int64_t>(key ^ (key >> 31))) * 0x1p-63;
}

template <class Move>
Array moved_by(const Array& x, const Move& move) {
  if (!is_float(x.dtype())) return x;
  Array result(x.dtype(), x.shape());
  reference::for_ranges(x.size(), 2, [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) result[i].real = x[i].real + (std::isfinite(x[i].real) ? move(i) : 0);
  });
  return result;
}

// How many terms each element adds up. 0 for a node that is no sum.
int64_t terms_of(const Node& node, const Array& first) {
  if (const auto* product = node.as<prim::Contract>()) {
    return element_count(std::span(first.shape()).last(product->depth_axes));
  }
  if (const auto* reduction = node.as<prim::Reduce>()) {
    const bool picks = reduction->function == Function::Max || reduction->function == Function::Min;
    return picks ? 0 : first.size() / std::max<int64_t>(node.size(), 1);
  }
  return node.is<prim::Scan>() || node.is<prim::Scatter>() ? first.shape()[1] : 0;
}

bool rounds_elements(const Node& node, const Array& first) {
  if (node.is<prim::Convert>()) return !is_float(first.dtype()) || size_of(node.dtype) <= size_of(first.dtype());
  const auto* map = node.as<prim::Map>();
  if (map == nullptr) return false;
  const Function function = map->function;
  return (function >= Function::Sqrt && function <= Function::Erf) ||
         (function >= Function::Add && function <= Function::Pow);
}

}  // namespace

Array jittered(const Array& x, double share, uint64_t seed) {
  return moved_by(
      x, [&](int64_t i) { return x[i].real * share * draw(std::bit_cast<uint64_t>(std::abs(x[i].real)), seed); });
}

std::vector<Array> as_operands(const Node& node, std::vector<Array> args, bool half_products) {
  if (!half_products || !node.is<prim::Contract>() || args[0].dtype() != DType::F32) return args;
  for (Array& arg : args)
    arg = Array(arg.relabelled(DType::F16, arg.shape()).rounded()).relabelled(DType::F32, arg.shape());
  return args;
}

Array evaluate_jittered(const Node& node, std::vector<Array> args, uint64_t seed, std::optional<DType> precision) {
  const int64_t terms = args.empty() ? 0 : terms_of(node, args[0]);
  if (!is_float(node.dtype) || args.empty() || (terms == 0 && !rounds_elements(node, args[0]))) {
    return reference::evaluate_node(node, args);
  }
  const Precision format = precision_of(precision.value_or(node.dtype));
  // A sum's error lies between that of a tree and that of a loop, which grows as the root of the count.
  const double share = format.epsilon * std::pow(static_cast<double>(std::max<int64_t>(terms, 1)), 0.25);
  if (terms > 0) {
    // Terms round as they join a partial sum, so equal ones do not round alike.
    const Array exact = args[0];
    args[0] = moved_by(exact, [&](int64_t i) { return exact[i].real * share * draw(i, seed); });
  }
  const Array value = reference::evaluate_node(node, args);
  return moved_by(value, [&](int64_t i) {
    const double size = std::abs(value[i].real);
    const double error = std::max(size * share, std::min(size, format.tiny));
    return error * draw(std::bit_cast<uint64_t>(size), seed);
  });
}

RoundingNoise::RoundingNoise(std::shared_ptr<const Case> model, SessionOptions options, Call defaults)
    : model_(std::move(model)), options_(std::move(options)), defaults_(std::move(defaults)), samples_(kNoiseSamples) {
  options_.device = "ref";
  options_.trace = nullptr;
  options_.print = nullptr;
  defaults_.options.poison = false;
}

std::optional<Tensor> RoundingNoise::of(size_t step, const std::string& result) {
  if (!session_) session_.emplace(model_, std::make_shared<DevicePool>(), options_);
  while (next_step_ <= step) {
    noise_.clear();
    try {
      measure(model_->steps[next_step_++]);
    } catch (const Error& error) {
      if (error.status() == ExitStatus::SystemFailure) throw;  // A step that is refused changes nothing.
    }
  }
  const auto found = noise_.find(result);
  return found == noise_.end() ? std::nullopt : std::optional(found->second);
}

void RoundingNoise::measure(const Json& json) {
  Step step = parse_step(json, model_->path.parent_path(), defaults_);
  step.device.reset();
  Program program;
  NodeValues slots;
  const CallResult exact = session_->call(step, [&](Executable& executable, size_t /*next_kernel*/) {
    program = executable.plan().program;
    slots = read_slots(executable);
  });
  const Graph& graph = program.graph;
  const NamedTensors results = exact.tensors();
  for (uint64_t sample = 0; sample < samples_.size(); ++sample) {
    Carried& carried = samples_[sample];
    for (const Supplies* supplies : {&step.set, &step.rebind}) {
      for (const auto& supply : *supplies) carried.erase(supply.first);
    }
    if (exact.skipped) continue;
    const auto given = [&](NodeId id) -> std::optional<Array> {
      const auto* input = graph[id].as<prim::Input>();
      if (input == nullptr) return std::nullopt;
      const auto found = carried.find(program.slots[input->slot].name);
      return found != carried.end() && found->second.shape() == graph[id].shape ? found->second : Array(slots.at(id));
    };
    const std::vector<Array> values =
        evaluate_in_order<Array>(graph, results_of(program), given, [&](NodeId id, std::vector<Array> args) {
          args = as_operands(graph[id], std::move(args), step.call.options.half_products);
          return evaluate_jittered(graph[id], std::move(args), id * kNoiseSamples + sample);
        });
    for (size_t i = 0; i < program.commits.size(); ++i) {
      carried[program.slots[program.commits[i].slot].name] = values[program.outputs.size() + i];
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& [name, want] = results[i];
      if (!is_float(want.dtype())) continue;
      Tensor& noise = noise_.try_emplace(name, DType::F64, want.shape()).first->second;
      for (int64_t at = 0; at < want.size(); ++at) {
        const double moved = real_distance(values[i][at].real, want.at(at).real);
        if (moved > noise.at(at).real) noise.set(at, Scalar::of_real(moved));
      }
    }
  }
}

}  // namespace gradc
