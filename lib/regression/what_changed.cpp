#include "regression/what_changed.h"

#include <algorithm>
#include <deque>
#include <map>

#include "regression/moved_values.h"
#include "regression/summarise_steps.h"
#include "regression/summary_file.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc::regression {
namespace {

constexpr uint64_t kRoundingProbes = 2;  // One is too often small by chance.
constexpr size_t kMostTensorsNamed = 8;  // In a message. The JSON has them all.

// The steps as they are now, and how far rounding moves each value.
struct MeasuredSteps {
  std::vector<StepSummary> steps;
  std::vector<std::vector<double>> allowances{};

  void probe(const std::shared_ptr<const Case>& model, const std::shared_ptr<DevicePool>& devices,
             const CaseSettings& settings) {
    std::vector<SummarisedSteps> runs;
    for (uint64_t seed = 0; seed < kRoundingProbes && !steps.empty(); ++seed)
      runs.push_back(summarise_steps(model, steps.back().step + 1, devices, settings, seed));
    for (size_t i = 0; i < steps.size(); ++i) {
      std::vector<const StepSummary*> probes;
      for (const SummarisedSteps& run : runs) {
        if (i < run.steps.size()) probes.push_back(&run.steps[i]);
      }
      allowances.push_back(rounding_allowances(steps[i], probes));
    }
  }
};

bool has_summary(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

bool lists_same_values(const StepSummary& a, const StepSummary& b) {
  const auto is_alike = [](const ValueSummary& x, const ValueSummary& y) {
    return x.name == y.name && x.kind == y.kind && x.definition == y.definition && x.has_type_of(y);
  };
  return a.step == b.step && a.key == b.key && std::ranges::equal(a.values, b.values, is_alike);
}

bool is_within_rounding(const std::vector<StepSummary>& old, const MeasuredSteps& now) {
  for (size_t step = 0; step < old.size(); ++step) {
    for (size_t i = 0; i < old[step].values.size(); ++i) {
      if (change_between(old[step].values[i], now.steps[step].values[i]) > now.allowances[step][i]) return false;
    }
  }
  return true;
}

// For each step, its old summary or null. A step that was edited has another key, and is known by its place.
std::vector<const StepSummary*> match_steps(const std::vector<StepSummary>& old, const std::vector<StepSummary>& now,
                                            const Case& model) {
  std::map<std::string, std::deque<const StepSummary*>> by_key;
  for (const StepSummary& step : old) by_key[step.key].push_back(&step);
  std::map<size_t, const StepSummary*> by_step;
  for (size_t step = 0; step < model.steps.size(); ++step) {
    if (expects_error(model.steps[step])) continue;
    std::deque<const StepSummary*>& alike = by_key[key_of_step(model.steps[step])];
    if (alike.empty()) continue;
    by_step[step] = alike.front();
    alike.pop_front();
  }
  for (const auto& unmatched : by_key) {
    for (const StepSummary* step : unmatched.second) by_step.emplace(step->step, step);
  }
  std::vector<const StepSummary*> matches;
  for (const StepSummary& step : now) matches.push_back(by_step[step.step]);
  return matches;
}

std::string describe_move(const MovedValue& moved) {
  if (moved.old == nullptr) return "is new";
  const ValueSummary& old = *moved.old;
  const ValueSummary& now = *moved.now;
  const std::string renamed = old.name == now.name ? "" : fmt::format("was named {}, and ", in_quotes(old.name));
  if (old.has_type_of(now)) return fmt::format("{}moved by {:.2g}", renamed, change_between(old, now));
  return fmt::format("{}went from {} to {}", renamed, format_type(old.dtype, old.shape),
                     format_type(now.dtype, now.shape));
}

std::vector<std::string> describe_moves(const MovedValues& moved) {
  std::vector<std::string> lines;
  for (const MovedValue& node : moved.nodes) {
    std::string line = fmt::format("the first {} is {} ({}), which {}", lines.empty() ? "node to change" : "old one",
                                   in_quotes(node.now->name), printable(node.now->op), describe_move(node));
    if (node.old != nullptr && node.old->name == node.now->name && node.old->definition != node.now->definition)
      line += fmt::format(": it was {}, and is {}", printable(node.old->definition), printable(node.now->definition));
    lines.push_back(std::move(line));
  }
  const size_t named = std::min(moved.tensors.size(), kMostTensorsNamed);
  for (const MovedValue& tensor : std::span(moved.tensors).first(named))
    lines.push_back(fmt::format("{} {} {}", tensor.now->kind, in_quotes(tensor.now->name), describe_move(tensor)));
  if (named < moved.tensors.size())
    lines.push_back(fmt::format("{} more tensors changed", moved.tensors.size() - named));
  return lines;
}

Json move_json(const MovedValue& moved) {
  Json json = Json::Object{{"name", moved.now->name}};
  json.set(moved.now->is_node() ? "op" : "role", moved.now->is_node() ? moved.now->op : moved.now->kind);
  json.set("was", moved.old != nullptr ? Json(moved.old->name) : Json());
  json.set("change", moved.old != nullptr ? Json(change_between(*moved.old, *moved.now)) : Json());
  return json;
}

Json moves_json(size_t step, const MovedValues& moved) {
  Json::Array tensors;
  for (const MovedValue& tensor : moved.tensors) tensors.push_back(move_json(tensor));
  return Json::Object{
      {"step", step}, {"node", moved.nodes.empty() ? Json() : move_json(moved.nodes[0])}, {"tensors", tensors}};
}

void add_changes(const std::shared_ptr<const Case>& model, size_t failed_step, const std::vector<StepSummary>& old,
                 const std::shared_ptr<DevicePool>& devices, const CaseSettings& settings, CaseResult& result) {
  SummarisedSteps run = summarise_steps(model, failed_step + 1, devices, settings);
  MeasuredSteps now{std::move(run.steps)};
  now.probe(model, devices, settings);
  const std::vector<const StepSummary*> olds = match_steps(old, now.steps, *model);

  // A change in one step is passed on to the next, so it is the earliest that tells.
  size_t step = failed_step;
  MovedValues found;
  for (size_t i = 0; i < olds.size() && found.nodes.empty(); ++i) {
    if (olds[i] == nullptr) continue;
    const Step parsed = parse_step(model->steps[now.steps[i].step], model->path.parent_path(), settings.call);
    MovedValues moved = find_moved_values(*olds[i], now.steps[i], now.allowances[i], *model, roots_of(*model, parsed));
    if (moved.nodes.empty() && (moved.tensors.empty() || !found.tensors.empty())) continue;
    found = std::move(moved);
    step = now.steps[i].step;
  }
  std::vector<std::string> lines = describe_moves(found);
  if (lines.empty()) {
    if (!run.failure.empty()) fail("{}", run.failure);
    if (olds.back() == nullptr) fail("it does not have {}", place_of_step(*model, step));
    lines = {result.device == "cpu" ? "no node or tensor has moved by more than rounding"
                                    : fmt::format("on cpu, no node or tensor has moved by more than rounding: if cpu "
                                                  "passes, diff it with {}",
                                                  result.device)};
  }
  for (const std::string& line : lines)
    result.changes.push_back(fmt::format("since the goldens, in step {}: {}", step, line));
  result.changed = moves_json(step, found);
}

}  // namespace

SummaryUpdate update_summary(const std::shared_ptr<const Case>& model, bool has_new_goldens,
                             const std::shared_ptr<DevicePool>& devices, const CaseSettings& settings) {
  const std::filesystem::path path = summary_path(model->path);
  if (!may_write_summary(path)) return {.problem = "another file is in the way of " + in_quotes(path.native())};
  SummarisedSteps run = summarise_steps(model, model->steps.size(), devices, settings);
  SummaryUpdate update{format_summary(run.steps), run.failure};
  if (!has_summary(path)) return run.steps.empty() ? SummaryUpdate{.problem = run.failure} : update;

  const FileBytes old_file = peek_file(path);
  if (old_file.text() == *update.text) return {.problem = run.failure};
  if (has_new_goldens) return update;
  std::vector<StepSummary> old;
  try {
    old = parse_summary(old_file.text());
  } catch (const Error&) {
    return update;
  }
  MeasuredSteps now{std::move(run.steps)};
  if (!std::ranges::equal(old, now.steps, lists_same_values)) return update;
  now.probe(model, devices, settings);
  if (is_within_rounding(old, now)) update.text.reset();
  return update;
}

void explain_failure(const std::shared_ptr<const Case>& model, size_t failed_step,
                     const std::shared_ptr<DevicePool>& devices, const CaseSettings& settings, CaseResult& result) {
  const std::filesystem::path path = summary_path(model->path);
  if (!has_summary(path)) return;
  try {
    add_changes(model, failed_step, parse_summary(peek_file(path).text()), devices, settings, result);
  } catch (...) {
    result.changes = {fmt::format("{} cannot tell what changed: {}", printable(path.native()), current_error().what())};
  }
}

}  // namespace gradc::regression
