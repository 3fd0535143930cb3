#include "diagnose/fault.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "numerics/compare.h"
#include "support/text.h"

namespace gradc {
namespace {

using Kind = Fault::Kind;
using Table = std::vector<std::vector<std::string>>;

constexpr std::array kPhases = {"forward", "backward", "update"};
constexpr size_t kLongestLabel = 200;

bool is_damage(Kind kind) { return kind == Kind::Overwritten || kind == Kind::StaleInput || kind == Kind::Unsteady; }

void add_element(Table& rows, const Fault& fault, const WrongElement& element, const std::string& other) {
  const DType dtype = element.dtype;
  rows.push_back({"", fault.kind == Kind::LostDigits ? "result" : "element",
                  fmt::format("{}, {} of {} in {}", format_shape(element.position),
                              element.failures == 1 ? "one" : fmt::format("the worst of {}", element.failures),
                              element.count, name_of(dtype))});
  rows.push_back({"", fault.device, format_scalar(dtype, element.got)});
  if (element.other) rows.push_back({"", other, format_scalar(dtype, *element.other)});
  if (is_damage(fault.kind)) {
    rows.push_back({"", "should be", format_scalar(dtype, element.reference)});
  } else {
    rows.push_back({"", "in f64", format_scalar(is_float(dtype) ? DType::F64 : dtype, element.reference)});
  }
  if (!is_float(dtype) || !std::isfinite(element.got.real - element.reference.real)) return;
  const double error = std::abs(element.got.real - element.reference.real);
  rows.push_back({"", "error",
                  fmt::format("{:.3g} ULPs ({:.3g}{})", element.ulps(), error,
                              element.allowed > 0 ? fmt::format("; rounding explains {:.3g}", element.allowed) : "")});
}

}  // namespace

double WrongElement::ulps() const { return error_in_ulps(got.real, reference.real, dtype); }

std::string_view name_of(Fault::Kind kind) {
  constexpr std::array kNames = {"wrong_kernel", "overwritten", "stale_input", "unsteady",         "miscompiled",
                                 "overflow",     "not_finite",  "failure",     "nothing_compared", "lost_digits"};
  return kNames[static_cast<size_t>(kind)];
}

// Turning off fusion also moves every buffer, so it can hide a fault of another kind by chance.
std::string Fault::cause() const {
  if (kind == Kind::Overflow) return "range";
  if (kind == Kind::LostDigits) return "precision";
  if (kind == Kind::NothingCompared) return "graph";
  if (retries.empty()) return "";
  const auto cures = [&](std::string_view name) {
    return std::ranges::any_of(retries, [&](const Retry& retry) { return retry.cures && retry.cause == name; });
  };
  if (kind == Kind::Overwritten && cures("reuse")) return "reuse";
  if (kind == Kind::WrongKernel && cures("fusion") && !cures("replay") && !cures("matrix units")) return "fusion";
  for (const char* name : {"barriers", "replay", "matrix units", "reuse", "fusion"}) {
    if (cures(name)) return name;
  }
  if (kind == Kind::NonFinite) return "range";
  return kind == Kind::Miscompiled ? "compiler" : (kind == Kind::StaleInput ? "transfer" : "kernel");
}

std::string Fault::signature() const {
  return fmt::format("{} on {} at {}", name_of(kind), device, subject.empty() ? "no node" : subject);
}

std::string Fault::headline() const { return subject.empty() ? detail : subject + " " + detail; }

std::string summary_of(const Plan& plan, size_t kernel) {
  const Kernel& at = plan.kernels[kernel];
  std::string label = plan.label(at);
  if (const size_t cut = label.find(", ", kLongestLabel); cut != std::string::npos)
    label = label.substr(0, cut) + ", ...";
  return fmt::format("{} {}: {}", kind_of(at), format_extent(at), printable(label));
}

Fault fault_at(Fault::Kind kind, const Plan& plan, NodeId node, std::optional<size_t> kernel, std::string detail) {
  const Graph& graph = plan.program.graph;
  const Origin origin = graph[node].origin;
  Fault fault{.kind = kind,
              .node = origin.source >= 0 ? graph.sources[origin.source] : Source{},
              .phase = origin.phase,
              .subject = graph.describe(origin),
              .detail = std::move(detail),
              .kernel = kernel};
  if (kernel) fault.kernel_summary = summary_of(plan, *kernel);
  return fault;
}

std::string format_fault(const Fault& fault, const std::string& other) {
  Table rows;
  if (!fault.subject.empty()) rows.push_back({"", "pass", kPhases[static_cast<size_t>(fault.phase)]});
  if (fault.kernel) rows.push_back({"", "kernel", fmt::format("{}, {}", *fault.kernel, fault.kernel_summary)});
  if (fault.element) add_element(rows, fault, *fault.element, other);
  for (const Retry& retry : fault.retries) {
    rows.push_back({"", &retry == fault.retries.data() ? "retried" : "",
                    fmt::format("{}: {}", retry.change, retry.cures ? "the fault goes away" : "no change")});
  }
  if (!fault.cause().empty()) rows.push_back({"", "cause", fault.cause()});
  return fmt::format("on {}, {}\n{}", fault.device, fault.headline(), format_table(rows));
}

Json fault_json(const Fault& fault) {
  Json json = Json::Object{{"kind", name_of(fault.kind)}, {"device", fault.device},
                           {"call", fault.call},          {"node", fault.node.name},
                           {"op", fault.node.op},         {"pass", kPhases[static_cast<size_t>(fault.phase)]},
                           {"message", fault.headline()}};
  if (fault.kernel) json.set("kernel", Json::Object{{"index", *fault.kernel}, {"summary", fault.kernel_summary}});
  if (const auto& element = fault.element) {
    const DType dtype = element->dtype;
    Json members = Json::Object{{"index", Json::Array(element->position.begin(), element->position.end())},
                                {"got", number_json(dtype, element->got)},
                                {"reference", number_json(dtype, element->reference)},
                                {"ulps", element->ulps()},
                                {"allowed", element->allowed},
                                {"failures", element->failures}};
    if (element->other) members.set("other", number_json(dtype, *element->other));
    json.set("element", std::move(members));
  }
  Json::Object cured;
  for (const Retry& retry : fault.retries) cured.emplace_back(retry.cause, retry.cures);
  if (!cured.empty()) json.set("cured_by", std::move(cured));
  if (!fault.cause().empty()) json.set("cause", fault.cause());
  return json;
}

}  // namespace gradc
