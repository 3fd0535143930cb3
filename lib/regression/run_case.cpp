#include "regression/run_case.h"

#include <algorithm>
#include <array>

#include "regression/rounding_noise.h"
#include "regression/what_changed.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::regression {
namespace {

// In the order of CaseResult::Verdict.
constexpr std::array<std::string_view, 4> kVerdicts = {"passed", "failed", "skipped", "updated"};

Error without_path(const Error& error, const Case& model) {
  const std::string prefix = printable(model.path.native()) + ": ";
  const std::string_view message = error.what();
  return {error.kind(), std::string(message.substr(message.starts_with(prefix) ? prefix.size() : 0))};
}

bool switches_to_vulkan(const Json& step) {
  const Json* device = step.is_object() ? step.find("device") : nullptr;
  return device != nullptr && device->is_string() && device->as_string() == "vulkan";
}

bool has_vulkan(DevicePool& devices) {
  return std::ranges::any_of(devices.list(),
                             [](const DeviceInfo& info) { return kind_of_device(info.id) == "vulkan"; });
}

bool has_wrong_values(const Expectation& expectation, StepOutcome outcome) {
  outcome.has_usual_stats = false;
  return !expectation.wants_error() && !expectation.unmet(outcome).empty();
}

}  // namespace

void CaseResult::add_failure(ErrorKind cause, std::string message) {
  if (verdict != Verdict::Failed) messages.clear();
  verdict = Verdict::Failed;
  failure = std::max(failure.value_or(cause), cause);
  messages.push_back(std::move(message));
}

void CaseResult::skip(std::string reason) {
  verdict = Verdict::Skipped;
  messages = {std::move(reason)};
}

Json CaseResult::to_json() const {
  Json json = Json::Object{{"case", name},
                           {"device", device.empty() ? Json() : Json(device)},
                           {"result", kVerdicts[static_cast<size_t>(verdict)]},
                           {"status", failure ? static_cast<int>(*failure) : 0},
                           {"messages", Json::Array(messages.begin(), messages.end())},
                           {"seconds", seconds}};
  if (!software.empty()) json.set("software", true);
  if (!changes.empty()) json.set("changes", Json::Array(changes.begin(), changes.end()));
  if (!changed.is_null()) json.set("changed", changed);
  return json;
}

CaseResult CaseResult::from_json(const Json& json) {
  CaseResult result{json.at("case").as_string(), json.at("device").is_null() ? "" : json.at("device").as_string()};
  result.verdict =
      static_cast<Verdict>(std::ranges::find(kVerdicts, json.at("result").as_string()) - kVerdicts.begin());
  if (const int64_t status = json.at("status").as_integer()) result.failure = static_cast<ErrorKind>(status);
  for (const Json& message : json.at("messages").as_array()) result.messages.push_back(message.as_string());
  result.seconds = json.at("seconds").as_number();
  if (const Json* lines = json.find("changes")) {
    for (const Json& line : lines->as_array()) result.changes.push_back(line.as_string());
  }
  if (const Json* moves = json.find("changed")) result.changed = *moves;
  return result;
}

std::optional<std::string> reason_to_skip(const Case& model, const std::string& device, DevicePool& devices) {
  const std::string kind = kind_of_device(device);
  if (!model.devices.empty() && std::ranges::count(model.devices, kind) == 0) {
    return "only for " + join(model.devices, " and ");
  }
  if (kind != "vulkan" && std::ranges::any_of(model.steps, switches_to_vulkan) && !has_vulkan(devices)) {
    return "a step switches to Vulkan, and there is no Vulkan device";
  }
  return std::nullopt;
}

std::string place_of_step(const Case& model, size_t step) {
  const int line = model.steps[step].line();
  return line > 0 ? fmt::format("step {} (line {})", step, line) : fmt::format("step {}", step);
}

void run_steps(const std::shared_ptr<const Case>& model, const std::string& device,
               const std::shared_ptr<DevicePool>& devices, const CaseSettings& settings,
               const std::function<void(size_t step, const Expectation&, const StepOutcome&)>& judge) {
  devices->set_default_vulkan(kind_of_device(device) == "vulkan" ? device : "vulkan:0");
  SessionOptions options = settings.session_options(*model);
  options.device = device;
  std::optional<Session> session;
  RoundingNoise noise(model, options, settings.call);
  for (size_t i = 0; i < model->steps.size(); ++i) {
    within(place_of_step(*model, i), [&] {
      const Expectation expectation(model->steps[i], *model, settings.tolerance,
                                    [&](const std::string& key) { return noise.of(i, key); });
      StepOutcome outcome{.has_usual_stats = !settings.call.options.poison};
      try {
        // Opened here, so that a step may expect the graph itself to be refused.
        if (!session) session.emplace(model, devices, options);
        const Step step = parse_step(model->steps[i], model->path.parent_path(), settings.call);
        outcome.has_gradients = step.call.grad;
        outcome.result = session->call(step);
        outcome.dims = session->dims();
      } catch (...) {
        outcome.error = without_path(current_error(), *model);
      }
      judge(i, expectation, outcome);
    });
  }
}

CaseResult run_case(const TestCase& test, const std::string& device, const std::shared_ptr<DevicePool>& devices,
                    const CaseSettings& settings) {
  CaseResult result{test.path};
  try {
    std::optional<Case> loaded = load_case(test);
    if (!loaded || loaded->steps.empty()) {
      const std::string no_case = "no case" + hint(": write one with {} {} NAME=FILE", Option::Update, Option::Input);
      result.skip(is_model_file(test.path) ? no_case : loaded ? "no steps" : "not a graph");
      return result;
    }
    result.device = device;
    if (std::optional<std::string> reason = reason_to_skip(*loaded, device, *devices)) {
      result.skip(std::move(*reason));
      return result;
    }
    const auto model = std::make_shared<const Case>(std::move(*loaded));
    bool is_blank = true;
    bool has_checked = false;
    std::optional<size_t> first_wrong;  // Of the steps whose values are wrong.
    run_steps(model, device, devices, settings,
              [&](size_t step, const Expectation& expectation, const StepOutcome& outcome) {
                const std::vector<std::string> unmet = expectation.unmet(outcome);
                if (!unmet.empty() && !first_wrong && has_wrong_values(expectation, outcome)) first_wrong = step;
                for (const std::string& line : unmet) {
                  result.add_failure(ErrorKind::Mismatch, fmt::format("{}: {}", place_of_step(*model, step), line));
                }
                is_blank &= expectation.is_blank();
                has_checked |= expectation.checks(outcome);
              });
    if (first_wrong) explain_failure(model, *first_wrong, devices, settings, result);
    if (is_blank) {
      result.add_failure(ErrorKind::BadInput, "it checks nothing: give a step an \"expect\"" +
                                                  hint(", or have {} write one", Option::Update));
    } else if (!has_checked) {
      result.skip("it expects only stats, which do not apply to this run");
    }
  } catch (...) {
    const Error error = current_error();
    result.add_failure(error.kind(), error.what());
  }
  return result;
}

}  // namespace gradc::regression
