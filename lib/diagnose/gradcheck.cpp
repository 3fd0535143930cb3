#include "diagnose/gradcheck.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "compiler/passes.h"
#include "diagnose/diff.h"
#include "diagnose/finite_differences.h"
#include "diagnose/non_finite.h"
#include "numerics/scales.h"
#include "numerics/simulated_rounding.h"
#include "support/text.h"

namespace gradc::diagnose {
namespace {

using reference::Array;
using Verdict = ParamCheck::Verdict;

constexpr int64_t kMostSamples = 256;
constexpr int64_t kFewestSamples = 3;
constexpr int64_t kSpareSamples = 32;  // For a param whose first samples compared nothing.
constexpr double kWorkBudget = 1e9;
// Differences are good to about this, whatever the dtype.
constexpr double kFinestRtol = 1e-6;

// Infinite when only one is not a number.
double error_between(double a, double b) { return a == b ? 0 : (std::isnan(a - b) ? INFINITY : std::abs(a - b)); }

double share_of(double error, double allowed) { return error == 0 ? 0 : error / allowed; }

// One param's gradient, three ways.
struct Gradients {
  NodeId param;
  Tensor device;
  Tensor rule;       // By the gradient rules, in f64.
  double f32_noise;  // How far f32 rounding moves that, which covers the rules' own f32 constants.
};

// All of a small param. Of a large one, the greatest gradient, the device's greatest error, and a random few.
std::set<int64_t> choose_elements(const Gradients& of, int64_t count, std::mt19937_64& random) {
  const int64_t size = of.rule.size();
  std::set<int64_t> chosen;
  if (size > count) {
    for (const Tensor& other : {Tensor(DType::F64, of.rule.shape()), of.device}) {
      const auto worst = numerics::compare_tensors(other, of.rule, {}).worst;
      if (worst && std::ssize(chosen) < count) chosen.insert(worst->index);
    }
  }
  for (int64_t next = 0; std::ssize(chosen) < std::min(size, count); ++next) {
    chosen.insert(size > count ? static_cast<int64_t>(random() % size) : next);
  }
  return chosen;
}

struct MeasuredSlope {
  CentralDifference difference{};
  bool fits_rule = false;
  bool is_kink = true;
};

// A smaller step gets clear of a nearby kink or a sharp curve, at the price of more noise.
MeasuredSlope measure_slope(const FiniteDifferences& differences, const Gradients& of, int64_t index,
                            numerics::Tolerance tolerance) {
  const double size = std::abs(differences.value(of.param)[index].real);
  std::vector<double> steps = {1e-5 * std::max(size, 1.0), 1e-7 * std::max(size, 1.0)};
  if (size > 0 && size < 1e-3) steps.push_back(1e-5 * size);
  MeasuredSlope measured;
  for (const double step : steps) {
    const CentralDifference difference = differences.at(of.param, index, step);
    if (!std::isfinite(difference.slope)) continue;
    const double error = error_between(of.rule.at(index).real, difference.slope);
    const double allowed = tolerance.atol + tolerance.rtol * std::abs(difference.slope) + 8 * of.f32_noise;
    // A step that drowns in noise must not overrule a clear answer.
    if (!measured.is_kink && difference.noise > error_between(of.rule.at(index).real, measured.difference.slope) / 4)
      break;
    if (error <= allowed + difference.noise) return {difference, true, false};
    if (measured.is_kink && !difference.branches && difference.bend < error) measured = {difference, false, false};
  }
  return measured;
}

// Sets `wrong` to a difference that the rules do not fit, if there is one.
ParamCheck check_param(const FiniteDifferences& differences, const Gradients& of, const std::set<int64_t>& elements,
                       const numerics::GivenTolerance& given, std::optional<CentralDifference>& wrong) {
  const DType dtype = of.device.dtype();
  ParamCheck check{"", dtype, of.device.shape()};
  const double rule_rtol = dtype == DType::F64 ? kFinestRtol : numerics::default_rtol(DType::F32);
  const double rtol = given.rtol.value_or(std::max(numerics::default_rtol(dtype), kFinestRtol));
  const numerics::Scales scales(of.rule, dtype);
  for (const int64_t index : elements) {
    const double scale = scales.at(index);
    const auto [difference, fits_rule, is_kink] = measure_slope(differences, of, index, {rule_rtol, rule_rtol * scale});
    ++check.checked;
    check.kinks += is_kink ? 1 : 0;
    if (is_kink) continue;
    const double got = of.device.at(index).real;
    // A gradient that is zero up to rounding is confirmed by differences that are too.
    const double size = std::max(std::abs(of.rule.at(index).real), scale);
    if (fits_rule && size > 8 * of.f32_noise && difference.noise > size && !given.atol) {
      ++check.drowned;
      continue;
    }
    const double allowed =
        given.atol.value_or(rtol * scale) + rtol * std::abs(difference.slope) + (given.any() ? 0 : difference.noise);
    const double excess = share_of(error_between(got, difference.slope), allowed);
    const Verdict verdict = !fits_rule && (excess > 1 || !given.any())
                                ? Verdict::WrongRule
                                : (excess > 1 ? Verdict::Rounding : Verdict::Right);
    if (check.worst && std::pair(verdict, excess) <= std::pair(check.verdict, check.worst->excess)) continue;
    check.verdict = verdict;
    check.worst = {numerics::unravel_index(index, check.shape), got, difference.slope, excess};
    if (verdict == Verdict::WrongRule) wrong = difference;
  }
  if (!check.worst && check.checked > 0) check.verdict = Verdict::Unchecked;
  return check;
}

// Where the rules are right and the device is off, a diff tells rounding from a fault.
void judge_device(GradcheckResult& result, const Trial& trial) {
  if (std::ranges::count(result.params, Verdict::Rounding, &ParamCheck::verdict) == 0) return;
  result.fault = diff_devices(trial, {.devices = {"ref", result.device}}).fault;
  for (ParamCheck& param : result.params) {
    const bool is_finite = !param.worst || std::isfinite(param.worst->got);
    if (param.verdict == Verdict::Rounding && (result.fault || !is_finite)) param.verdict = Verdict::WrongOnDevice;
  }
}

// A NaN is wrong even at a kink, or in an element that no sample took.
void judge_nans(GradcheckResult& result, const Trial& trial, const CallResult& on_device) {
  for (size_t i = 0; i < result.params.size(); ++i) {
    const Tensor& gradient = on_device.gradients[i].second;
    if (numerics::compare_tensors(gradient, gradient, {}).nans == 0) continue;
    result.params[i].verdict = std::max(result.params[i].verdict, Verdict::WrongOnDevice);
    if (result.fault) continue;
    result.fault = trace_non_finite(trial, 0, on_device.outputs.size() + i, nullptr);
    result.fault->device = result.device;
  }
}

}  // namespace

GradcheckResult check_gradients(Trial trial, const GradcheckOptions& options) {
  const Model& model = *trial.model;
  const std::string file = printable(model.path.string());
  Call& call = trial.steps.at(0).call;
  call.grad = true;
  call.outputs = model.loss ? std::vector{*model.loss} : model.outputs;
  call.dumps.clear();
  const CallResult on_device = Session(trial.model, trial.devices, trial.session).call(trial.steps[0]);
  const auto is_empty = [](const auto& named) { return named.second.size() == 0; };
  if (std::ranges::all_of(on_device.gradients, is_empty))
    fail("{}: the graph has no floating-point params to check", file);

  Session start(trial.model, trial.devices, trial.session);
  CallProgram built = start.program({.call = call});
  built.program = compiler::decompose(std::move(built.program));
  const Graph& graph = built.program.graph;
  std::map<std::string, NodeId> params;
  std::vector<Array> inputs(graph.size());
  const std::vector<bool> needed = ancestors_of(graph, built.program.outputs);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* input = graph[id].as<prim::Input>();
    if (input == nullptr) continue;
    const Slot& slot = built.program.slots[input->slot];
    if (slot.is_param) params[slot.name] = id;
    inputs[id] = needed[id] ? Array(start.read(built, input->slot)) : Array(slot.dtype, slot.shape);
  }
  const FiniteDifferences differences(graph, built.program.outputs[0], std::move(inputs));
  if (!std::isfinite(differences.loss())) {
    trial.session.device = "ref";
    throw Error(ErrorKind::Mismatch, fmt::format("{}: the loss is {}, so it has no slope: {}", file, differences.loss(),
                                                 trace_non_finite(trial, 0, 0, nullptr).headline()));
  }

  const auto first = built.program.outputs.begin() + 1;
  const std::vector<NodeId> gradients(first, first + std::ssize(on_device.gradients));
  const std::vector<Array> exact = differences.evaluate(gradients, false);
  const std::vector<Array> rounded = differences.evaluate(gradients, true);
  const double affordable = kWorkBudget / ((differences.work() + 1) * static_cast<double>(gradients.size()));
  const int64_t samples =
      options.samples.value_or(static_cast<int64_t>(std::clamp<double>(affordable, kFewestSamples, kMostSamples)));
  std::mt19937_64 random(trial.session.seed);
  GradcheckResult result{on_device.device};
  for (size_t i = 0; i < gradients.size(); ++i) {
    const auto& [name, got] = on_device.gradients[i];
    const Tensor rule = numerics::unrounded(exact[i]);
    const auto noise = numerics::compare_tensors(numerics::unrounded(rounded[i]), rule, {}).worst;
    const Gradients of{params.at(name), got, rule, noise && std::isfinite(noise->error) ? noise->error : 0};
    std::optional<CentralDifference> wrong;
    const auto check = [&](int64_t count) {
      return check_param(differences, of, choose_elements(of, count, random), options.tolerance, wrong);
    };
    ParamCheck& param = result.params.emplace_back(check(samples));
    if (param.verdict == Verdict::Unchecked && samples < std::min(kSpareSamples, got.size())) {
      param = check(kSpareSamples);
    }
    param.name = name;
    const NodeId node = wrong && !result.wrong_rule ? differences.first_wrong_rule(*wrong) : kNoNode;
    if (node != kNoNode && graph[node].origin.source >= 0) result.wrong_rule = graph.sources[graph[node].origin.source];
  }
  judge_device(result, trial);
  judge_nans(result, trial, on_device);
  const Verdict tolerated = options.tolerance.any() ? Verdict::Right : Verdict::Rounding;
  result.passed =
      std::ranges::all_of(result.params, [&](const ParamCheck& param) { return param.verdict <= tolerated; });
  return result;
}

}  // namespace gradc::diagnose
