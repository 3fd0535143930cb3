// gradc gradcheck
#include "diagnose/gradcheck.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "graph_flags.h"
#include "output.h"
#include "runtime/software_device.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

std::string_view name_of(diagnose::ParamCheck::Verdict verdict) {
  constexpr std::array kNames = {"ok", "rounding", "unchecked", "wrong", "wrong_rule"};
  return kNames[static_cast<size_t>(verdict)];
}

std::string format_verdict(const diagnose::GradcheckResult& result) {
  if (result.passed) {
    return fmt::format("{}the gradients on {} match central differences\n", styled(Style::Green, "PASS: "),
                       result.device);
  }
  const std::string failed = styled(Style::Red, "FAIL: ");
  if (const auto& node = result.wrong_rule) {
    return fmt::format("{}the gradient rule of {} ({}) is wrong, in f64 and so on every device\n", failed,
                       in_quotes(node->name), node->op);
  }
  if (result.fault) return failed + diagnose::format_fault(*result.fault, "ref");
  const diagnose::ParamCheck& worst = *std::ranges::max_element(result.params, {}, &diagnose::ParamCheck::verdict);
  if (worst.verdict == diagnose::ParamCheck::Verdict::Unchecked) {
    return fmt::format("{}nothing of {} could be compared: {}\n", failed, in_quotes(worst.name),
                       worst.drowned > 0 ? "its gradient is too small to show in the loss, even in f64"
                                         : "every element is at a kink, so give it other values");
  }
  return fmt::format("{}the gradients on {} do not match central differences\n", failed, result.device);
}

std::string format_slope(double slope) { return std::isnan(slope) ? "nan" : fmt::format("{:.8g}", slope); }

std::string format_result(const diagnose::GradcheckResult& result, const DeviceInfo& device) {
  std::vector<std::vector<std::string>> rows = {
      {"", "param", "type", "checked", "kinks", "worst", result.device, "differences"}};
  for (const diagnose::ParamCheck& param : result.params) {
    const Style style = param.verdict == diagnose::ParamCheck::Verdict::Right
                            ? Style::Green
                            : (param.verdict == diagnose::ParamCheck::Verdict::Rounding ? Style::Yellow : Style::Red);
    rows.push_back({styled(style, name_of(std::min(param.verdict, diagnose::ParamCheck::Verdict::WrongOnDevice))),
                    printable(param.name), format_type(param.dtype, param.shape), std::to_string(param.checked),
                    std::to_string(param.kinks)});
    if (const auto& worst = param.worst) {
      rows.back().insert(rows.back().end(),
                         {format_shape(worst->position), format_slope(worst->got), format_slope(worst->differences)});
    }
  }
  return format_table(rows, "lllrrlrr") + software_line(device) + format_verdict(result);
}

Json gradcheck_json(const diagnose::GradcheckResult& result, const DeviceInfo& device) {
  Json::Object params;
  for (const diagnose::ParamCheck& param : result.params) {
    Json json = Json::Object{{"verdict", name_of(param.verdict)}, {"checked", param.checked}, {"kinks", param.kinks}};
    if (const auto& worst = param.worst) {
      json.set("worst", Json::Object{{"index", Json::Array(worst->position.begin(), worst->position.end())},
                                     {"got", worst->got},
                                     {"differences", worst->differences}});
    }
    params.emplace_back(param.name, std::move(json));
  }
  Json json = Json::Object{{"device", result.device}, {"passed", result.passed}, {"params", std::move(params)}};
  mark_software(json, device);
  if (const auto& node = result.wrong_rule)
    json.set("wrong_rule", Json::Object{{"node", node->name}, {"op", node->op}});
  if (result.fault) json.set("fault", diagnose::fault_json(*result.fault));
  return json;
}

class Gradcheck : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> own = {
        Flag{"--samples", &options_.samples, "N", "Elements to check in each param (default: up to 256, fewer if slow)"}
            .at_least(1)};
    return graph_.flags({"--dump", "--stats"}) + own + tolerance_flags(options_.tolerance);
  }

  ExitStatus run() override {
    options_.tolerance.validate();
    diagnose::Trial trial{nullptr, graph_.device_pool()};
    trial.model = graph_.model();
    trial.session = graph_.session_options(*trial.model);
    trial.steps = {{.call = graph_.call()}};
    const diagnose::GradcheckResult result = diagnose::check_gradients(trial, options_);
    const DeviceInfo& device = trial.devices->get(result.device)->info();
    write_output(graph_.json ? gradcheck_json(result, device).dump() + "\n" : format_result(result, device));
    return result.passed ? ExitStatus::Success : ExitStatus::Mismatch;
  }

 private:
  GraphFlags graph_;
  diagnose::GradcheckOptions options_;
};

}  // namespace

const CommandRow kGradcheck{
    "gradcheck",
    make_command<Gradcheck>,
    "Compare a device's gradients with central differences in f64",
    {"gradc gradcheck model.json --device vulkan", "gradc gradcheck model.json --dim batch=2 --samples 1000"}};

}  // namespace gradc::cli
