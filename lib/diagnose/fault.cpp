#include "diagnose/fault.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "support/text.h"

namespace gradc::diagnose {
namespace {

using Kind = Fault::Kind;
using Table = std::vector<std::vector<std::string>>;

constexpr size_t kLongestLabel = 200;

const char* name_of(Kind kind) {
  constexpr std::array kNames = {"wrong_kernel", "overwritten", "stale_input", "unsteady",         "miscompiled",
                                 "overflow",     "not_finite",  "failure",     "nothing_compared", "lost_digits"};
  return kNames[static_cast<size_t>(kind)];
}

std::string name_of(Cause cause) {
  constexpr std::array kNames = {"fusion",   "reuse",    "replay", "barriers",  "matrix units", "kernel",
                                 "compiler", "transfer", "range",  "precision", "graph"};
  return kNames[static_cast<size_t>(cause)];
}

const char* pass_of(const Fault& fault) {
  return std::array{"forward", "backward", "update"}[static_cast<size_t>(fault.phase)];
}

void add_element(Table& rows, const Fault& fault, const WrongElement& element, const std::string& other) {
  const DType dtype = element.dtype;
  rows.push_back({"", fault.kind == Kind::LostDigits ? "result" : "element",
                  fmt::format("{}, {} of {} in {}", format_shape(element.position()),
                              element.failures == 1 ? "one" : fmt::format("the worst of {}", element.failures),
                              element_count(element.shape), name_of(dtype))});
  rows.push_back({"", fault.device, format_scalar(dtype, element.got)});
  if (element.other) rows.push_back({"", other, format_scalar(dtype, *element.other)});
  const bool is_damage = fault.kind == Kind::Overwritten || fault.kind == Kind::StaleInput;
  rows.push_back({"", is_damage ? "should be" : "in f64",
                  format_scalar(is_float(dtype) && !is_damage ? DType::F64 : dtype, element.reference)});
  const double error = std::abs(element.got.real - element.reference.real);
  if (!is_float(dtype) || !std::isfinite(error)) return;
  rows.push_back({"", "error",
                  fmt::format("{:.3g} ULPs ({:.3g}{})", element.ulps(), error,
                              element.allowed > 0 ? fmt::format("; rounding explains {:.3g}", element.allowed) : "")});
}

}  // namespace

Shape WrongElement::position() const { return numerics::unravel_index(index, shape); }

double WrongElement::ulps() const { return numerics::error_in_ulps(got.real, reference.real, dtype); }

std::optional<WrongElement> wrong_element(const numerics::Comparison& comparison) {
  if (comparison.failures == 0) return std::nullopt;
  const numerics::ElementError& worst = *comparison.worst;
  return WrongElement{comparison.got_dtype, comparison.got_shape,     worst.index, worst.got, worst.want,
                      comparison.failures,  comparison.tolerance.atol};
}

// Turning off fusion also moves every buffer, so it can hide a fault of another kind by chance.
std::optional<Cause> Fault::cause() const {
  using enum Cause;
  if (kind == Kind::Overflow) return Range;
  if (kind == Kind::LostDigits) return Precision;
  if (kind == Kind::NothingCompared) return Graph;
  if (retries.empty()) return std::nullopt;
  const auto cures = [&](Cause cause) {
    return std::ranges::any_of(retries, [&](const Retry& retry) { return retry.cures && retry.without == cause; });
  };
  if (kind == Kind::Overwritten && cures(Reuse)) return Reuse;
  if (kind == Kind::WrongKernel && cures(Fusion) && !cures(Replay) && !cures(MatrixUnits)) return Fusion;
  for (const Cause cause : {Barriers, Replay, MatrixUnits, Reuse, Fusion}) {
    if (cures(cause)) return cause;
  }
  if (kind == Kind::NonFinite) return Range;
  return kind == Kind::Miscompiled ? Compiler : (kind == Kind::StaleInput ? Transfer : Kernel);
}

std::string Fault::signature() const {
  return fmt::format("{} on {} at {}", name_of(kind), device, subject.empty() ? "no node" : subject);
}

std::string Fault::headline() const {
  return subject.empty() ? detail : subject + describe_passes(passes) + " " + detail;
}

std::string summary_of(const Plan& plan, size_t kernel) {
  const Kernel& at = plan.kernels[kernel];
  std::string label = plan.label(at);
  if (const size_t cut = label.find(", ", kLongestLabel); cut != std::string::npos)
    label = label.substr(0, cut) + ", ...";
  return fmt::format("{} {}: {}", kind_of(at), format_extent(at), printable(label));
}

Fault fault_at(Kind kind, const Graph& graph, NodeId node, std::string detail) {
  const Origin origin = graph[node].origin;
  return {.kind = kind,
          .node = origin.source >= 0 ? graph.sources[origin.source] : Source{},
          .phase = origin.phase,
          .subject = graph.describe(origin),
          .detail = std::move(detail)};
}

Fault fault_at(Kind kind, const Plan& plan, NodeId node, std::optional<size_t> kernel, std::string detail) {
  Fault fault = fault_at(kind, plan.program.graph, node, std::move(detail));
  fault.kernel = kernel;
  if (kernel) fault.kernel_summary = summary_of(plan, *kernel);
  return fault;
}

std::string format_fault(const Fault& fault, const std::string& other) {
  Table rows;
  if (!fault.subject.empty()) rows.push_back({"", "pass", pass_of(fault)});
  if (fault.kernel) rows.push_back({"", "kernel", fmt::format("{}, {}", *fault.kernel, fault.kernel_summary)});
  if (fault.element) add_element(rows, fault, *fault.element, other);
  for (const Retry& retry : fault.retries) {
    rows.push_back({"", &retry == fault.retries.data() ? "retried" : "",
                    fmt::format("{} {}: {}", retry.without == Cause::Barriers ? "with full" : "without",
                                name_of(retry.without), retry.cures ? "the fault goes away" : "no change")});
  }
  if (const auto cause = fault.cause()) rows.push_back({"", "cause", name_of(*cause)});
  return fmt::format("on {}, {}\n{}", fault.device, fault.headline(), format_table(rows));
}

Json fault_json(const Fault& fault) {
  Json json = Json::Object{{"kind", name_of(fault.kind)}, {"device", fault.device}, {"call", fault.call},
                           {"node", fault.node.name},     {"op", fault.node.op},    {"pass", pass_of(fault)},
                           {"message", fault.headline()}};
  if (!fault.passes.empty()) json.set("loop_passes", Json::Array(fault.passes.begin(), fault.passes.end()));
  if (fault.kernel) json.set("kernel", Json::Object{{"index", *fault.kernel}, {"summary", fault.kernel_summary}});
  if (const auto& element = fault.element) {
    const Shape position = element->position();
    Json& members =
        json.set("element", Json::Object{{"index", Json::Array(position.begin(), position.end())},
                                         {"got", numerics::number_json(element->dtype, element->got)},
                                         {"reference", numerics::number_json(element->dtype, element->reference)},
                                         {"ulps", element->ulps()},
                                         {"allowed", element->allowed},
                                         {"failures", element->failures}});
    if (element->other) members.set("other", numerics::number_json(element->dtype, *element->other));
  }
  Json::Object cured;
  for (const Retry& retry : fault.retries) cured.emplace_back(name_of(retry.without), retry.cures);
  if (!cured.empty()) json.set("cured_by", std::move(cured));
  if (const auto cause = fault.cause()) json.set("cause", name_of(*cause));
  return json;
}

}  // namespace gradc::diagnose
