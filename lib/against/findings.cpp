#include "against/findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>

#include "support/text.h"

namespace gradc::against {
namespace {

using Rows = std::vector<std::vector<std::string>>;

constexpr size_t kMostRanked = 10;
constexpr size_t kMostNamed = 6;

const char* name_of(Culprit::Kind kind) {
  constexpr std::array kNames = {"wrong_node",   "input",       "shape",       "overflow",        "not_finite",
                                 "quantisation", "lost_digits", "miscompiled", "nothing_compared"};
  return kNames[static_cast<size_t>(kind)];
}

std::string some_of(const std::vector<std::string>& names) {
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(names.size(), kMostNamed); ++i) shown.push_back(in_quotes(names[i]));
  return join(shown, ", ") + (names.size() > kMostNamed ? fmt::format(" and {} more", names.size() - kMostNamed) : "");
}

std::string format_error(double error) { return error == 0 ? "0" : fmt::format("{:.1e}", error); }

// It stays a number, so that scripts can compare and sort it.
Json error_json(double error) { return std::isfinite(error) ? error : std::numeric_limits<double>::max(); }

Json names_json(const std::vector<std::string>& names) { return Json::Array(names.begin(), names.end()); }

std::string format_matching(const Findings& findings) {
  std::map<std::string, size_t> ways;
  for (const ComparedValue& value : findings.values) ++ways[value.matched_by];
  std::vector<std::string> parts;
  for (const char* way : {"name", "role", "content", "effect", "shape"}) {
    if (ways.contains(way)) parts.push_back(fmt::format("{} by {}", ways[way], way));
  }
  if (findings.matched > findings.values.size())
    parts.push_back(fmt::format("{} as copies", findings.matched - findings.values.size()));
  Rows rows = {{"matched", fmt::format("{} of {} values: {}", findings.matched,
                                       findings.matched + findings.unmatched.size(), join(parts, ", "))},
               {"covered", fmt::format("{} of {} nodes", findings.covered_nodes, findings.nodes)}};
  if (!findings.unmatched.empty()) rows.push_back({"unmatched", some_of(findings.unmatched)});
  if (!findings.unchecked_outputs.empty())
    rows.push_back({"unchecked", "the output " + some_of(findings.unchecked_outputs)});
  for (const std::string& note : findings.notes) rows.push_back({"note", note});
  return format_table(rows);
}

std::string format_ranking(const Findings& findings) {
  Rows rows = {{"", "own error", "total error", "", "node", "against"}};
  for (const ComparedValue& value : findings.ranking()) {
    if (rows.size() > kMostRanked) break;
    const bool is_marked = value.verdict != ComparedValue::Verdict::Rounding;
    rows.push_back({"", format_error(value.own_error), format_error(value.total_error),
                    is_marked ? std::string(name_of(value.verdict)) : "",
                    fmt::format("{} ({})", printable(value.node), printable(value.op)), printable(value.against)});
  }
  return format_table(rows, "lrr");
}

std::string format_results(const Findings& findings) {
  Rows rows;
  for (const auto& [name, comparison, error] : findings.results) {
    if (rows.size() == kMostRanked || (comparison.passed() && findings.results.size() > kMostRanked)) continue;
    const bool rounds = !findings.fault && findings.passed;
    rows.push_back({"",
                    comparison.passed() ? "ok"
                    : rounds            ? "rounding"
                                        : "differs",
                    printable(name), format_type(comparison.got_dtype, comparison.got_shape),
                    "off by " + format_error(error)});
  }
  return rows.empty() ? "" : "\n" + format_table(rows);
}

std::string format_culprit(const Culprit& fault) {
  Rows rows;
  if (const auto& seen = fault.seen_at) {
    rows.push_back(
        {"", "seen at", fmt::format("{}, against their {}", in_quotes(seen->node), in_quotes(seen->against))});
    if (std::isfinite(seen->own_error))
      rows.push_back(
          {"", "own error",
           fmt::format("{} (rounding explains {})", format_error(seen->own_error), format_error(seen->allowed))});
  }
  if (fault.suspects.size() > 1) {
    if (!fault.after.empty()) rows.push_back({"", "after", some_of(fault.after)});
    rows.push_back({"", "nodes", some_of(fault.suspects)});
  }
  if (!fault.cause.empty()) rows.push_back({"", "cause", fmt::format("{}: {}", fault.cause, fault.explanation)});
  return fmt::format("{}{}{} {}\n", fault.is_backward ? "the gradient of " : "", in_quotes(fault.node),
                     fault.op.empty() ? "" : fmt::format(" ({})", printable(fault.op)), fault.detail) +
         format_table(rows);
}

Json culprit_json(const Culprit& fault) {
  Json json = Json::Object{{"kind", name_of(fault.kind)},
                           {"node", fault.node},
                           {"op", fault.op},
                           {"pass", fault.is_backward ? "backward" : "forward"},
                           {"detail", fault.detail},
                           {"cause", fault.cause.empty() ? Json() : Json(fault.cause)},
                           {"explanation", fault.cause.empty() ? Json() : Json(fault.explanation)},
                           {"after", names_json(fault.after)},
                           {"nodes", names_json(fault.suspects)}};
  if (const auto& seen = fault.seen_at) {
    json.set("seen_at", seen->node);
    json.set("against", seen->against);
    json.set("own_error", error_json(seen->own_error));
    json.set("allowed", seen->allowed);
  }
  return json;
}

}  // namespace

std::string_view name_of(ComparedValue::Verdict verdict) {
  return std::array{"rounding", "noise", "quantisation", "wrong", "overflow"}[static_cast<size_t>(verdict)];
}

std::vector<ComparedValue> Findings::ranking() const {
  std::vector<ComparedValue> ranked = values;
  std::erase_if(ranked, [](const ComparedValue& value) { return value.verdict == ComparedValue::Verdict::Noise; });
  std::ranges::stable_sort(ranked, std::greater(), &ComparedValue::own_error);
  return ranked;
}

bool Findings::results_agree() const {
  return std::ranges::all_of(results, [](const ResultComparison& result) { return result.comparison.passed(); });
}

std::string format_comparison(const Findings& findings) {
  return format_matching(findings) + "\n" + format_ranking(findings) + format_results(findings);
}

std::string format_verdict(const Findings& findings) {
  if (findings.fault) return format_culprit(*findings.fault);
  const std::string both = fmt::format("{} and {}", printable(findings.model), printable(findings.against));
  const std::string caveat = findings.unchecked_outputs.empty()
                                 ? ""
                                 : ", but nothing checks the output " + some_of(findings.unchecked_outputs);
  if (findings.passed && findings.results_agree())
    return fmt::format("{} agree{}{}\n", both, findings.is_tolerance_given ? " within the given tolerance" : "",
                       caveat);
  return fmt::format("{} differ {}only by rounding: every node is right on their inputs{}\n", both,
                     findings.passed ? "" : "beyond the given tolerance, but ", caveat);
}

Json findings_json(const Findings& findings) {
  Json::Array ranking;
  for (const ComparedValue& value : findings.ranking()) {
    ranking.emplace_back(Json::Object{{"node", value.node},
                                      {"against", value.against},
                                      {"own_error", error_json(value.own_error)},
                                      {"total_error", error_json(value.total_error)},
                                      {"op", value.op},
                                      {"verdict", name_of(value.verdict)},
                                      {"matched_by", value.matched_by},
                                      {"layout", value.layout},
                                      {"nodes", value.nodes}});
  }
  Json::Object results;
  for (const auto& [name, comparison, error] : findings.results)
    results.emplace_back(name, Json::Object{{"passed", comparison.passed()}, {"error", error_json(error)}});
  return Json::Object{{"device", findings.device},
                      {"against", findings.against},
                      {"passed", findings.passed},
                      {"fault", findings.fault ? culprit_json(*findings.fault) : Json()},
                      {"matched", findings.matched},
                      {"unmatched", names_json(findings.unmatched)},
                      {"nodes", findings.nodes},
                      {"covered_nodes", findings.covered_nodes},
                      {"unchecked_outputs", names_json(findings.unchecked_outputs)},
                      {"notes", names_json(findings.notes)},
                      {"results", std::move(results)},
                      {"ranking", std::move(ranking)}};
}

}  // namespace gradc::against
