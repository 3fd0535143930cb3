#include "regression/rounding_noise.h"

#include <utility>

#include "backends/reference/evaluate.h"
#include "diagnose/kernel_values.h"
#include "numerics/compare.h"
#include "numerics/simulated_rounding.h"
#include "support/error.h"
#include "support/file_set.h"

namespace gradc::regression {
namespace {

using reference::Array;

// One sample is too often small by chance.
constexpr size_t kNoiseSamples = 2;

}  // namespace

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
      if (error.kind() == ErrorKind::SystemFailure) throw;  // A step that is refused changes nothing.
    }
  }
  const auto found = noise_.find(result);
  return found == noise_.end() ? std::nullopt : std::optional(found->second);
}

void RoundingNoise::measure(const Json& json) {
  Step step = parse_step(json, model_->path.parent_path(), defaults_);
  step.device.reset();
  Program program;
  diagnose::NodeValues slots;
  const CallResult exact = session_->call(step, [&](Inspector& inspector, size_t /*next_kernel*/) {
    program = inspector.plan().program;
    slots = diagnose::read_slots(inspector);
  });
  if (!step.resume.empty()) {
    samples_ = checkpoints_[destination_of(step.resume)];
    samples_.resize(kNoiseSamples);
  }
  const Graph& graph = program.graph;
  const NamedTensors results = exact.tensors();
  for (uint64_t sample = 0; sample < samples_.size(); ++sample) {
    Carried& carried = samples_[sample];
    for (const NamedSpecs* supplies : {&step.set, &step.rebind}) {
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
        reference::evaluate_each<Array>(graph, results_of(program), given, [&](NodeId id, std::vector<Array> args) {
          args = numerics::as_operands(graph, id, std::move(args), step.call.options.matmul_precision);
          return numerics::evaluate_perturbed(graph[id], std::move(args), id * kNoiseSamples + sample);
        });
    for (size_t i = 0; i < program.commits.size(); ++i) {
      carried[program.slots[program.commits[i].slot].name] = values[program.outputs.size() + i];
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& [name, want] = results[i];
      if (!is_float(want.dtype())) continue;
      Tensor& noise = noise_.try_emplace(name, DType::F64, want.shape()).first->second;
      for (int64_t at = 0; at < want.size(); ++at) {
        const double moved = numerics::real_distance(values[i][at].real, want.at(at).real);
        if (moved > noise.at(at).real) noise.set(at, Scalar::of_real(moved));
      }
    }
  }
  if (!step.checkpoint.empty()) checkpoints_[destination_of(step.checkpoint)] = samples_;
}

}  // namespace gradc::regression
