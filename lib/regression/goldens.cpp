#include "regression/goldens.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "load/load.h"
#include "model/tensor_spec.h"
#include "regression/golden_files.h"
#include "regression/json_edit.h"
#include "regression/summary_file.h"
#include "regression/what_changed.h"
#include "support/error.h"
#include "support/file_guard.h"
#include "support/file_set.h"
#include "support/text.h"
#include "tensor_io/member_names.h"
#include "tensor_io/tensor_file.h"

namespace gradc::regression {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostInline = 256;  // Elements. A larger tensor goes in a file.

// For a golden whose file is missing or damaged, which is then simply out of date.
template <class Check>
bool holds(const Check& is_met) {
  try {
    return is_met();
  } catch (const Error&) {
    return false;
  }
}

Json inline_golden(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  Json json = tensor_to_json(tensor);
  // Nested lists show their own shape.
  return shape.size() > 1 && tensor.size() > 0 && json.find("dtype") == nullptr ? json.at("data") : json;
}

Json with_about(Json golden, const Json& old) {
  const Json* about = old.is_object() ? old.find("about") : nullptr;
  if (about == nullptr) return golden;
  if (!golden.is_object()) golden = Json::Object{{"data", golden}};
  golden.set("about", *about);
  return golden;
}

// The step that a case with none gets. It holds the flags that change results, so that the case stands without them.
Json first_step(const Case& model, const Call& call) {
  Json step = Json::Object{};
  if (model.loss || call.grad) step.set("grad", true);
  if (call.training) step.set("training", *call.training);
  if (const MatmulPrecision precision = call.options.matmul_precision; precision != MatmulPrecision::F32)
    step.set("matmul_precision", std::string(name_of(precision)));
  if (!call.dumps.empty()) {
    const std::vector<std::string> names = requested_outputs(model, call);
    step.set("outputs", Json::Array(names.begin(), names.end()));
  }
  return step;
}

std::string text_of_case(const TestCase& test) {
  if (std::error_code ignored; !test.model.empty() && !fs::exists(test.path, ignored))
    return fmt::format("{{\n  \"model\": {}\n}}\n", Json(test.model.filename().native()).dump());
  if (is_stream(test.path)) fail("a pipe cannot be written back");
  return std::string(map_file(test.path).text());
}

enum class Written : uint8_t { Nothing, Summary, Case };

class Updater {
 public:
  Updater(Json graph, const fs::path& path, std::shared_ptr<DevicePool> devices, const CaseSettings& settings)
      : graph_(std::move(graph)),
        is_for_model_(graph_.is_object() && graph_.find("model") != nullptr),
        devices_(std::move(devices)),
        settings_(settings),
        names_(path, graph_) {
    Case model = is_for_model_ ? take_given_inputs(path) : parse_model(graph_, path);
    had_steps_ = !model.steps.empty();
    if (!had_steps_) {
      model.steps = {first_step(model, settings.call)};
      graph_.set("steps", model.steps);
    }
    runs_.resize(model.steps.size());
    expects_.resize(model.steps.size());
    model_ = std::make_shared<const Case>(std::move(model));
  }

  const Case& model() const { return *model_; }
  bool had_steps() const { return had_steps_; }
  const std::string& summary_problem() const { return summary_problem_; }

  // The first device to run gives the values.
  void measure(const std::string& device) {
    run_steps(model_, device, devices_, settings_,
              [&](size_t step, const Expectation& expectation, const StepOutcome& outcome) {
                if (expectation.wants_error() || outcome.error) {
                  const std::vector<std::string> unmet = expectation.unmet(outcome);
                  if (!unmet.empty()) throw Error(ErrorKind::Mismatch, unmet[0]);
                  return;
                }
                if (runs_[step].empty()) update_values(step, expectation, outcome);
                runs_[step].push_back({outcome.result.device, {}, {}, outcome.result.stats});
              });
  }

  Written write(const TestCase& test, std::string_view old_text) {
    const SummaryUpdate summary = update_summary(model_, has_new_goldens_, devices_, settings_);
    summary_problem_ = summary.problem;
    if (text_of_case(test) != old_text) fail("the case was edited while it ran");
    Json steps = model_->steps;
    for (size_t step = 0; step < runs_.size(); ++step) {
      if (runs_[step].empty()) continue;
      within(place_of_step(*model_, step), [&] { update_stats(step); });
      steps.as_array()[step].set("expect", std::move(expects_[step]));
    }
    graph_.set("steps", std::move(steps));
    const std::optional<std::string> text = edit_json(old_text, graph_);
    FileSet files(permissions_);
    for (const auto& [file, tensors] : files_) {
      allow_replacing(model_->path.parent_path() / file);
      add_tensors(files, model_->path.parent_path() / file, tensors);
    }
    if (summary.text) files.add(summary_path(model_->path), *summary.text);
    allow_replacing(model_->path);
    if (text) files.add(model_->path, *text);
    files.commit();
    if (text || !files_.empty()) return Written::Case;
    return summary.text ? Written::Summary : Written::Nothing;
  }

 private:
  // Copies what the flags give into the case. Returns its model without those values, since the flags give them again.
  Case take_given_inputs(const fs::path& path) {
    Json rest = graph_;
    const Json old = member_or_empty(graph_, "inputs");
    rest.set("inputs", Json::Object{});
    const auto bare = std::make_shared<const Case>(parse_model(rest, path));
    SessionOptions options = settings_.session_options(*bare);
    options.device = "ref";
    Session session(bare, devices_, options);
    if (!options.supplied.empty()) permissions_ = permissions_of_inputs();

    Json inputs = old;
    Json kept = old;
    for (const auto& supply : options.supplied) {
      const std::string& name = supply.first;
      inputs.set(name, stored_input(name, session.read(name), member_or_empty(old, name), path.parent_path()));
      std::erase_if(kept.as_object(), [&](const auto& member) { return member.first == name; });
    }
    if (!options.dims.empty()) {
      Json dims = member_or_empty(graph_, "dims");
      for (const auto& [name, size] : options.dims) dims.set(name, size);
      graph_.set("dims", std::move(dims));
    }
    if (!options.supplied.empty()) graph_.set("inputs", std::move(inputs));
    if (kept.as_object().empty()) return *bare;
    rest.set("inputs", std::move(kept));
    return parse_model(rest, path);
  }

  Json stored_input(const std::string& name, const Tensor& value, const Json& old, const fs::path& folder) {
    if (value.size() <= kMostInline) return with_about(tensor_to_json(value), old);
    const std::string file = names_.choose(old, "inputs/" + escape_name(name), ".npy");
    const bool is_stored = holds([&] {
      const Tensor stored = read_tensor(folder / file, name);
      return stored.shape() == value.shape() &&
             std::ranges::equal(stored.converted(value.dtype()).bytes(), value.bytes());
    });
    if (!is_stored) files_.emplace_back(file, NamedTensors{{name, value}});
    return with_about(Json::Object{{"file", file}}, old);
  }

  void update_values(size_t step, const Expectation& expectation, const StepOutcome& outcome) {
    Json& expect = expects_[step] = member_or_empty(model_->steps[step], "expect");
    // The user's own files may be another tool's answers, or inputs, so only this one is ever written.
    const std::string file = names_.choose(expect, std::to_string(step), ".safetensors");
    const bool has_file = expect.find("file") != nullptr;
    bool writes_file = has_file && !holds([&] { return expectation.unmet_file(outcome.result).empty(); });
    if (writes_file) {
      for (const auto& [key, tensor] : outcome.result.tensors()) check_golden(key, tensor);
      expect.set("file", file);
    }

    for (const bool gradients : {false, true}) {
      const std::string_view group = gradients ? "gradients" : "outputs";
      const NamedTensors& tensors = gradients ? outcome.result.gradients : outcome.result.outputs;
      const auto key_of = [&](const std::string& name) { return gradients ? "grad." + name : name; };
      const auto golden = [&](const std::string& name, const Tensor& tensor) -> Json {
        check_golden(key_of(name), tensor);
        has_new_goldens_ = true;
        if (tensor.size() <= kMostInline) return inline_golden(tensor);
        writes_file = true;
        return Json::Object{{"file", file}};
      };
      std::unordered_map<std::string_view, const Tensor*> unlisted;
      for (const auto& [name, tensor] : tensors) unlisted.emplace(name, &tensor);

      Json::Object entries;
      for (const auto& entry : member_or_empty(expect, group).as_object()) {
        const auto found = unlisted.extract(entry.first);
        // A range is a requirement, which no run can bring up to date.
        if (is_value_range(entry.second) || (found.empty() && entry.second.is_null())) {
          entries.push_back(entry);
        } else if (!found.empty()) {
          const Tensor& got = *found.mapped();
          const bool keeps =
              holds([&] { return !expectation.unmet_tensor(key_of(entry.first), entry.second, got, outcome.dims); });
          entries.emplace_back(entry.first, keeps ? entry.second : with_about(golden(entry.first, got), entry.second));
        }
      }
      for (const auto& [name, tensor] : tensors) {
        if (!has_file && unlisted.erase(name) > 0) entries.emplace_back(name, golden(name, tensor));
      }
      if (expect.find(group) != nullptr || !entries.empty()) expect.set(group, std::move(entries));
    }
    has_new_goldens_ |= writes_file;
    if (writes_file) files_.emplace_back(file, outcome.result.tensors());
  }

  void check_golden(const std::string& key, const Tensor& tensor) const {
    if (settings_.allows_nan) return;
    for (int64_t i = 0; is_float(tensor.dtype()) && i < tensor.size(); ++i) {
      if (!std::isnan(tensor.at(i).real)) continue;
      throw Error(ErrorKind::Mismatch, fmt::format("{} holds NaN: find where it begins with '{}', or expect it with {}",
                                                   in_quotes(key), Option::FindNonFinite, Option::AllowNan));
    }
  }

  void update_stats(size_t step) {
    const Json* old = expects_[step].find("stats");
    if (old == nullptr && is_for_model_) return;  // The next export may be right, and laid out otherwise.
    expects_[step].set("stats", refit_stats(old != nullptr ? *old : Json::Object{}, runs_[step], model_->devices));
  }

  Json graph_;
  bool is_for_model_;
  bool had_steps_ = false;
  bool has_new_goldens_ = false;
  std::string summary_problem_;
  std::shared_ptr<DevicePool> devices_;
  const CaseSettings& settings_;
  GoldenFiles names_;
  std::shared_ptr<const Case> model_;
  // For each step. A step that ends in its expected error has no runs.
  std::vector<std::vector<CallResult>> runs_;
  std::vector<Json> expects_;
  std::vector<std::pair<std::string, NamedTensors>> files_;
  fs::perms permissions_ = fs::perms::all;
};

}  // namespace

CaseResult update_case(const TestCase& test, const std::vector<std::string>& under_test,
                       const std::shared_ptr<DevicePool>& devices, const CaseSettings& settings) {
  CaseResult result{test.path};
  if (is_model_file(test.path)) return result;  // Its data sets are another runtime's answers.
  try {
    const std::string text = text_of_case(test);
    std::optional<Json> graph = parse_case(test, text);
    if (!graph) return result;
    Updater updater(std::move(*graph), test.path, devices, settings);
    // A graph gets its first step only when it is named, so that a folder's plain graphs stay as they are.
    if (!updater.had_steps() && !test.was_named) return result;
    std::vector<std::string> chosen = under_test;
    std::erase_if(chosen, [&](const std::string& device) {
      return reason_to_skip(updater.model(), device, *devices).has_value();
    });
    if (chosen.empty()) return result;
    std::stable_partition(chosen.begin(), chosen.end(), [](const std::string& device) { return device == "ref"; });

    for (const std::string& device : chosen) within("on " + device, [&] { updater.measure(device); });
    if (const Written written = updater.write(test, text); written != Written::Nothing) {
      result.verdict = CaseResult::Verdict::Updated;
      result.messages = {written == Written::Case ? "values from " + chosen[0] : "only the summary of its nodes"};
      if (!updater.summary_problem().empty())
        result.messages[0] += "; not every step has a summary: " + updater.summary_problem();
    }
  } catch (...) {
    const Error error = current_error();
    result.add_failure(error.kind(), fmt::format("not updated: {}", error.what()));
  }
  return result;
}

}  // namespace gradc::regression
