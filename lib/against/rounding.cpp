#include "against/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "against/measure.h"
#include "numerics/scales.h"
#include "support/hashes.h"

namespace gradc::against {
namespace {

// All are relative, and for each Precision. Runtimes approximate functions such as erf to a few units of f32's last
// place.
constexpr std::array kLeastAllowed = {1e-13, 1.5e-6, 1e-3, 8e-3};
constexpr std::array kJitter = {1e-15, 2.4e-7, 1e-3, 8e-3};
constexpr std::array kJitterOfProducts = {3e-14, 3e-6, 1e-3, 8e-3};  // A long sum rounds many times.
// Enough to move some values across a kink or to another level, if rounding could move any.
constexpr std::array kJitterAtSteps = {1e-12, 1e-5, 1e-3, 8e-3};
constexpr double kMargin = 3;
constexpr uint64_t kMostProbes = 3;
// Strays are picked for their large errors, and may be few. One may have crossed a step that few probes cross.
constexpr double kMarginOfStrays = 10;
constexpr uint64_t kMostProbesOfStrays = 8;
constexpr int64_t kLargestSetting = 8;  // A small value that does not vary may decide a shape.
constexpr double kLargestJittered = 6e4;

Tensor jittered(const Tensor& tensor, double amplitude, uint64_t seed) {
  std::vector<double> elements = reals_of(tensor);
  for (size_t i = 0; i < elements.size(); ++i) {
    const double random = static_cast<double>(splitmix64(seed, i) >> 11) * 0x1p-52 - 1;
    // A mask, or a number near the end of its range, only shrinks.
    elements[i] *= 1 + amplitude * (std::abs(elements[i]) < kLargestJittered ? random : -std::abs(random));
  }
  return Tensor::of_reals(tensor.dtype(), tensor.shape(), elements);
}

// An exporter folds a table, such as a rope's angles, which a model in f16 computes from rounded numbers.
void jitter_tables(Evaluation& noisy, Network& network, double amplitude, uint64_t seed) {
  for (const UnitId id : UnitId::below(network.units().size())) {
    Unit unit = network.unit(id);
    if (unit.only_moves || unit.outputs.empty() || network[unit.outputs[0]].varies) continue;
    for (const std::string& name : unit.weights) {
      const Tensor table = network.weight(name);
      if (is_float(table.dtype()) && table.size() > kLargestSetting)
        unit.other_weights.emplace_back(name, jittered(table, amplitude, seed));
    }
    if (!unit.other_weights.empty()) noisy.edit(id, std::move(unit));
  }
}

// With the range that it has, and fewer digits.
Tensor with_mantissa(const Tensor& tensor, int bits, bool truncates) {
  std::vector<double> elements = reals_of(tensor);
  for (double& element : elements) {
    int exponent = 0;
    const double digits = std::ldexp(std::frexp(element, &exponent), bits + 1);
    if (std::abs(element) < 1e38)
      element = std::ldexp(truncates ? std::trunc(digits) : std::nearbyint(digits), exponent - bits - 1);
  }
  return Tensor::of_reals(tensor.dtype(), tensor.shape(), elements);
}

}  // namespace

bool is_nearer_with_rounded_operands(Pairing& pairing, NamedId value, const std::vector<UnitId>& region,
                                     Precision precision) {
  constexpr double kNearer = 0.9;  // Rounding that they do not do takes ours further away.
  const int bits = precision == Precision::BF16 ? 7 : precision == Precision::F16 ? 10 : 23;
  const Tensor& theirs = pairing.match_of(value)->theirs;
  const double error = difference_of(pairing.forced.computed(value), theirs).error;
  for (const auto& [truncates, weights_only] :
       {std::pair(false, false), std::pair(true, false), std::pair(false, true)}) {
    const auto round = [bits, truncates = truncates](const Tensor& tensor) {
      return with_mantissa(tensor, bits, truncates);
    };
    const auto disturb = [&round, weights_only = weights_only](const Unit& unit, NamedId, const Tensor& input) {
      return unit.product != Product::None && is_float(input.dtype()) && !weights_only ? std::optional(round(input))
                                                                                       : std::nullopt;
    };
    Evaluation trial = Evaluation::over(pairing.forced, disturb);
    for (const UnitId id : region) {
      Unit unit = pairing.network.unit(id);
      if (unit.product == Product::None) continue;
      for (const std::string& name : unit.weights) {
        const Tensor weight = pairing.network.weight(name);
        if (is_float(weight.dtype()) && weight.shape().size() > 1) unit.other_weights.emplace_back(name, round(weight));
      }
      trial.edit(id, std::move(unit));
    }
    if (difference_of(trial.computed(value), theirs).error < kNearer * error) return true;
  }
  return false;
}

std::string_view name_of(Precision precision) {
  return std::array{"f64", "f32", "f16", "bf16"}[static_cast<size_t>(precision)];
}

Precision precision_of(DType dtype) {
  switch (dtype) {
    case DType::F32: return Precision::F32;
    case DType::F16: return Precision::F16;
    case DType::BF16: return Precision::BF16;
    default: return Precision::F64;
  }
}

Precision precision_of_content(const Tensor& tensor) {
  constexpr size_t kFewestDistinct = 4;
  std::vector<double> samples = samples_of(tensor);
  std::erase_if(samples, [](double x) { return !std::isfinite(x); });
  if (is_float(tensor.dtype()) && std::set(samples.begin(), samples.end()).size() >= kFewestDistinct) {
    for (const DType dtype : {DType::BF16, DType::F16, DType::F32}) {
      const auto is_held = [&](double x) { return Scalar::of_real(x).cast_to(dtype).real == x; };
      if (std::ranges::all_of(samples, is_held)) return std::max(precision_of(dtype), precision_of(tensor.dtype()));
    }
  }
  return precision_of(tensor.dtype());
}

Evaluation& RoundingProbe::jittered_run(Arithmetic arithmetic, uint64_t probe) {
  const Network& network = pairing_.network;
  const auto level = static_cast<size_t>(arithmetic.values);
  const auto disturb = [&network, arithmetic, level, probe](const Unit& unit, NamedId id, const Tensor& input) {
    const bool is_setting = !network[id].varies && !network[id].is_learned && input.size() <= kLargestSetting;
    if (!is_float(input.dtype()) || is_setting || unit.only_moves || unit.reads_only_shapes())
      return std::optional<Tensor>();
    double amplitude = (unit.is_backward || unit.is_quantised ? kJitterAtSteps : kJitter)[level];
    if (unit.product != Product::None)
      amplitude = std::max(amplitude, kJitterOfProducts[static_cast<size_t>(arithmetic.products)]);
    return std::optional(jittered(input, amplitude, splitmix64(probe, id)));
  };
  const auto [entry, is_new] = jittered_.try_emplace({arithmetic.values, arithmetic.products, probe},
                                                     Evaluation::over(pairing_.forced, disturb));
  Evaluation& noisy = entry->second;
  if (is_new && arithmetic.values > Precision::F32) jitter_tables(noisy, pairing_.network, kJitter[level], probe);
  return noisy;
}

double RoundingProbe::allowance(NamedId value, Arithmetic arithmetic, double error) {
  const Network& network = pairing_.network;
  const auto level = static_cast<size_t>(arithmetic.values);
  const bool is_gradient = !network[value].gradient_of.empty();
  const double least = !is_float(network[value].dtype) ? 0 : (is_gradient ? kJitterAtSteps : kLeastAllowed)[level];
  double allowed = least;
  for (uint64_t probe = 0; probe < kMostProbes && error > allowed; ++probe) {
    const double noise =
        difference_of(jittered_run(arithmetic, probe).computed(value), pairing_.forced.computed(value)).error;
    if (std::isfinite(noise)) allowed = std::max(allowed, least + kMargin * noise);
    // Probes of a large value all come out alike.
    if (network[value].size() > 1024 && !is_gradient && is_float(network[value].dtype)) break;
  }
  return allowed;
}

std::optional<Strays> RoundingProbe::unexplained_strays(NamedId value, Arithmetic arithmetic) {
  constexpr std::array kDTypes = {DType::F64, DType::F32, DType::F16, DType::BF16};
  const Tensor ours = pairing_.forced.computed(value);
  const Tensor& theirs = pairing_.match_of(value)->theirs;
  const std::vector<int64_t> positions =
      stray_positions(ours, theirs, kDTypes[static_cast<size_t>(arithmetic.products)]);
  if (positions.empty()) return std::nullopt;
  const double gap = gap_at(ours, theirs, positions);
  double allowed = 0;
  for (uint64_t probe = 0; probe < kMostProbesOfStrays; ++probe) {
    const Tensor noisy = jittered_run(arithmetic, probe).computed(value);
    if (noisy.size() == ours.size()) allowed = std::max(allowed, kMarginOfStrays * gap_at(noisy, ours, positions));
    if (gap <= allowed) return std::nullopt;
  }
  numerics::RootMeanSquare size;
  for (const int64_t position : positions)
    size.add(std::max(std::abs(ours.at(position).real), std::abs(theirs.at(position).real)));
  return Strays{positions.size(), gap / size.value(), allowed / size.value()};
}

}  // namespace gradc::against
