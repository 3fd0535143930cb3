#include "check/goldens.h"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include "check/json_edit.h"
#include "formats/tensor_file.h"
#include "formats/tensor_spec.h"
#include "support/current_error.h"
#include "support/file_guard.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostInline = 256;  // Elements. A larger golden goes in a file.
constexpr std::array<std::string_view, 4> kBudgets = {"launches", "uploads", "downloads", "arena_bytes"};

// For a golden whose file is missing or damaged, which is then simply out of date.
template <class Check>
bool holds(const Check& is_met) {
  try {
    return is_met();
  } catch (const Error&) {
    return false;
  }
}

// The range of one stat over the devices that a bound applies to.
struct MeasuredStat {
  int64_t least = std::numeric_limits<int64_t>::max();
  int64_t most = 0;
  std::set<std::string> kinds{};

  MeasuredStat(std::string_view name, const std::vector<CallResult>& runs, const StatBound& bound) {
    for (const CallResult& run : runs) {
      if (!bound.applies_to(run.device)) continue;
      const auto stats = run.stats.named();
      const int64_t value = std::ranges::find(stats, name, &decltype(stats)::value_type::first)->second;
      least = std::min(least, value);
      most = std::max(most, value);
      kinds.insert(kind_of_device(run.device));
    }
  }

  bool covers(std::vector<std::string> wanted) const {
    if (wanted.empty()) wanted = {"cpu", "ref", "vulkan"};
    return std::ranges::all_of(wanted, [&](const std::string& kind) { return kinds.contains(kind); });
  }
};

class Updater {
 public:
  Updater(Json graph, Model model) : graph_(std::move(graph)) {
    if (model.steps.empty()) {
      model.steps = {model.loss ? Json::Object{{"grad", true}} : Json::Object{}};
      graph_.set("steps", model.steps);
    }
    runs_.resize(model.steps.size());
    expects_.resize(model.steps.size());
    model_ = std::make_shared<const Model>(std::move(model));
  }

  // The first device to run gives the values.
  void measure(const std::string& device, const std::shared_ptr<DevicePool>& devices, const CaseSettings& settings) {
    run_steps(model_, device, devices, settings,
              [&](size_t step, const Expectation& expectation, const StepOutcome& outcome) {
                if (expectation.wants_error() || outcome.error) {
                  const std::vector<std::string> unmet = expectation.unmet(outcome);
                  if (!unmet.empty()) throw Error(ExitStatus::Mismatch, unmet[0]);
                  return;
                }
                if (runs_[step].empty()) update_values(step, expectation, outcome);
                runs_[step].push_back({outcome.result.device, {}, {}, outcome.result.stats});
              });
  }

  // Whether anything changed.
  bool write(std::string_view old_text) {
    Json steps = model_->steps;
    for (size_t step = 0; step < runs_.size(); ++step) {
      if (runs_[step].empty()) continue;
      within(place_of_step(*model_, step), [&] { update_stats(step); });
      steps.as_array()[step].set("expect", std::move(expects_[step]));
    }
    graph_.set("steps", std::move(steps));
    const std::optional<std::string> text = edit_json(old_text, graph_);
    for (const auto& [file, tensors] : files_) {
      allow_replacing(model_->path.parent_path() / file);
      write_tensors(model_->path.parent_path() / file, tensors);
    }
    if (text) {
      const fs::path target = fs::canonical(model_->path);  // A link stays a link.
      const fs::perms permissions = fs::status(target).permissions();
      write_file(target, *text);
      fs::permissions(target, permissions);
    }
    return text || !files_.empty();
  }

 private:
  void update_values(size_t step, const Expectation& expectation, const StepOutcome& outcome) {
    const Json* old = model_->steps[step].find("expect");
    Json& expect = expects_[step] = old != nullptr ? *old : Json::Object{};
    // The user's own files may be another tool's answers, or inputs, so only this one is ever written.
    const std::string file = fmt::format("{}.golden/{}.safetensors", model_->path.stem().native(), step);
    const bool has_file = expect.find("file") != nullptr;
    bool writes_file = has_file && !holds([&] { return expectation.unmet_file(outcome.result).empty(); });
    if (writes_file) expect.set("file", file);

    for (const bool gradients : {false, true}) {
      const std::string_view group = gradients ? "gradients" : "outputs";
      const NamedTensors& tensors = gradients ? outcome.result.gradients : outcome.result.outputs;
      const auto golden = [&](const Tensor& tensor) -> Json {
        if (tensor.size() <= kMostInline) return inline_golden(tensor);
        writes_file = true;
        return Json::Object{{"file", file}};
      };
      std::unordered_map<std::string_view, const Tensor*> unlisted;
      for (const auto& [name, tensor] : tensors) unlisted.emplace(name, &tensor);

      Json::Object entries;
      const Json* listed = expect.find(group);
      for (const auto& entry : listed != nullptr ? listed->as_object() : Json::Object{}) {
        const auto found = unlisted.extract(entry.first);
        if (found.empty()) {
          if (entry.second.is_null()) entries.push_back(entry);
          continue;
        }
        const std::string key = gradients ? "grad." + entry.first : entry.first;
        const bool keeps =
            holds([&] { return !expectation.unmet_tensor(key, entry.second, *found.mapped(), outcome.dims); });
        entries.emplace_back(entry.first, keeps ? entry.second : with_about(golden(*found.mapped()), entry.second));
      }
      for (const auto& [name, tensor] : tensors) {
        if (!has_file && unlisted.erase(name) > 0) entries.emplace_back(name, golden(tensor));
      }
      if (listed != nullptr || !entries.empty()) expect.set(group, std::move(entries));
    }
    if (writes_file) files_.emplace_back(file, outcome.result.tensors());
  }

  static Json inline_golden(const Tensor& tensor) {
    const Shape& shape = tensor.shape();
    Json json = tensor_to_json(tensor);
    // Nested lists show their own shape.
    return shape.size() > 1 && tensor.size() > 0 && json.find("dtype") == nullptr ? json.at("data") : json;
  }

  static Json with_about(Json golden, const Json& old) {
    const Json* about = old.is_object() ? old.find("about") : nullptr;
    if (about == nullptr) return golden;
    if (!golden.is_object()) golden = Json::Object{{"data", golden}};
    golden.set("about", *about);
    return golden;
  }

  void update_stats(size_t step) {
    const Json* old = expects_[step].find("stats");
    Json stats = old != nullptr ? *old : Json::Object{};
    for (const auto& stat : Stats{}.named()) {
      const std::string_view name = stat.first;
      const bool is_budget = std::ranges::count(kBudgets, name) > 0;
      if (const Json* bound = stats.find(name)) {
        stats.set(name, within(name, [&] { return refitted(*bound, name, runs_[step], is_budget); }));
      } else if (is_budget) {
        const MeasuredStat measured(name, runs_[step], {});
        Json& budget = stats.set(name, Json::Object{{"max", measured.most}});
        if (!measured.covers(model_->devices))
          budget.set("devices", Json::Array(measured.kinds.begin(), measured.kinds.end()));
      }
    }
    expects_[step].set("stats", std::move(stats));
  }

  // Widens a bound to hold what was measured. A budget also takes in the devices that ran, and tightens if every
  // device that it binds was measured.
  Json refitted(Json json, std::string_view name, const std::vector<CallResult>& runs, bool is_budget) const {
    StatBound bound = StatBound::parse(json);
    if (is_budget && !bound.devices.empty()) {
      std::set<std::string> kinds = MeasuredStat(name, runs, {}).kinds;
      kinds.insert(bound.devices.begin(), bound.devices.end());
      if (kinds.size() > bound.devices.size()) json.set("devices", Json::Array(kinds.begin(), kinds.end()));
      bound.devices.assign(kinds.begin(), kinds.end());
    }
    const MeasuredStat measured(name, runs, bound);
    if (measured.kinds.empty()) return json;
    if (!json.is_object()) {
      if (measured.least == measured.most) return measured.most;
      return Json::Object{{"min", measured.least}, {"max", measured.most}};
    }
    const bool tightens = is_budget && json.find("max") != nullptr &&
                          measured.covers(bound.devices.empty() ? model_->devices : bound.devices);
    if (measured.least < bound.min) json.set("min", measured.least);
    if (measured.most > bound.max || tightens) json.set("max", measured.most);
    return json;
  }

  Json graph_;
  std::shared_ptr<const Model> model_;
  // For each step. A step that ends in its expected error has no runs.
  std::vector<std::vector<CallResult>> runs_;
  std::vector<Json> expects_;
  std::vector<std::pair<std::string, NamedTensors>> files_;
};

}  // namespace

CaseResult update_case(const TestCase& test, const std::vector<std::string>& under_test,
                       const std::shared_ptr<DevicePool>& devices, const CaseSettings& settings) {
  CaseResult result{test.path};
  try {
    std::optional<Model> model = load_case(test);
    // A graph gets its first step only when it is named, so that a folder's plain graphs stay as they are.
    if (!model || model->path.extension() == ".onnx" || (model->steps.empty() && !test.was_named)) return result;
    std::vector<std::string> chosen = under_test;
    std::erase_if(chosen,
                  [&](const std::string& device) { return reason_to_skip(*model, device, *devices).has_value(); });
    if (chosen.empty()) return result;
    std::stable_partition(chosen.begin(), chosen.end(), [](const std::string& device) { return device == "ref"; });

    const std::string text(map_file(test.path).text());
    Updater updater(parse_json(text), std::move(*model));
    for (const std::string& device : chosen)
      within("on " + device, [&] { updater.measure(device, devices, settings); });
    allow_replacing(test.path);
    if (updater.write(text)) {
      result.verdict = CaseResult::Verdict::Updated;
      result.messages = {"values from " + chosen[0]};
    }
  } catch (...) {
    const Error error = current_error();
    result.add_failure(error.status(), fmt::format("not updated: {}", error.what()));
  }
  return result;
}

}  // namespace gradc
