#include "optimizer_flags.h"

#include <algorithm>
#include <cmath>

#include "flag_range.h"

namespace gradc::cli {
namespace {

std::string flag_for(std::string key) {
  std::ranges::replace(key, '_', '-');
  return "--" + key;
}

}  // namespace

std::vector<Flag> OptimizerFlags::flags() {
  const auto number = [&](const char* key, const char* help) { return Flag{flag_for(key), &numbers_[key], "X", help}; };
  const auto toggle = [&](const char* key, const char* help) { return Flag{flag_for(key), &switches_[key], "", help}; };
  return {
      {"--optimizer", &optimizer_, "NAME", "sgd, adam (default), adamw, rmsprop or adagrad"},
      number("lr", "The learning rate (default 0.001, or 0.01 for rmsprop and adagrad)"),
      number("weight_decay", "Weight decay (default 0, or 0.01 for adamw)"),
      number("momentum", "Momentum, for sgd and rmsprop"),
      number("dampening", "Dampening of the momentum, for sgd"),
      toggle("nesterov", "Nesterov momentum, for sgd"),
      {"--betas", &betas_, "B1,B2", "Decay of the moments, for adam and adamw (default 0.9,0.999)"},
      toggle("amsgrad", "The AMSGrad variant of adam and adamw"),
      number("eps", "Added to the denominator (default 1e-8, or 1e-10 for adagrad)"),
      number("alpha", "Decay of the mean square, for rmsprop (default 0.99)"),
      toggle("centered", "Divide by the variance, for rmsprop"),
      number("lr_decay", "Decay of the rate, for adagrad"),
      number("initial_accumulator_value", "The first sum of squares, for adagrad"),
      number("clip_norm", "Scale the gradients down to this norm over all params"),
      number("clip_value", "Limit each element of the gradients to [-X, X]"),
      {"--freeze", &frozen_, "NAME", "Do not train this param, scope or pattern, such as 'encoder' or '*.b'"},
      {"--schedule", &schedule_, "NAME", "How the rate falls: constant (default), step or cosine"},
      {"--warmup", &warmup_, "STEPS", "Raise the rate linearly over the first steps"},
      {"--step-size", &step_size_, "EPOCHS", "How often the step schedule multiplies the rate (default 1)"},
      {"--gamma", &gamma_, "X", "The step schedule's factor (default 0.1)"},
      {"--min-lr", &min_lr_, "X", "Where the cosine schedule ends (default 0)"},
  };
}

Json OptimizerFlags::update_json() const {
  Json json = Json::Object{{"optimizer", optimizer_}};
  for (const auto& [key, number] : numbers_) {
    if (number) json.set(key, *number);
  }
  for (const auto& [key, is_on] : switches_) {
    if (is_on) json.set(key, true);
  }
  if (!betas_.empty()) json.set("betas", within("--betas takes B1,B2", [&] { return parse_json("[" + betas_ + "]"); }));
  if (!frozen_.empty()) json.set("freeze", Json::Array(frozen_.begin(), frozen_.end()));
  return json;
}

Schedule OptimizerFlags::schedule() const {
  require_at_least("--warmup", warmup_, 0);
  require_at_least("--step-size", step_size_, 1);
  const Schedule result{parse_schedule(schedule_), warmup_.value_or(0), step_size_.value_or(1), gamma_.value_or(0.1),
                        min_lr_.value_or(0)};
  if ((step_size_ || gamma_) && result.kind != Schedule::Kind::Step)
    fail("--step-size and --gamma need --schedule step");
  if (min_lr_ && result.kind != Schedule::Kind::Cosine) fail("--min-lr needs --schedule cosine");
  if (!(result.gamma > 0) || std::isinf(result.gamma)) fail("--gamma takes a number above 0, not {}", result.gamma);
  if (!(result.min_lr >= 0 && result.min_lr <= update().lr)) fail("--min-lr takes 0 to --lr, not {}", result.min_lr);
  return result;
}

bool OptimizerFlags::still_applies(const std::string& flag, const Json& saved) const {
  if (flag == "--step-size" || flag == "--gamma") return schedule_ == "step";
  if (flag == "--min-lr") return schedule_ == "cosine";
  const auto is_flag = [&](const auto& setting) { return flag_for(setting.first) == flag; };
  const bool is_of_optimizer =
      flag == "--betas" || std::ranges::any_of(numbers_, is_flag) || std::ranges::any_of(switches_, is_flag);
  return !is_of_optimizer || optimizer_ == saved.at("--optimizer").as_string();
}

Json::Object OptimizerFlags::settings(int64_t epochs) const {
  const Schedule rates = schedule();
  Json::Object all = {{"--schedule", schedule_},
                      {"--warmup", rates.warmup},
                      {"--step-size", rates.step_size},
                      {"--gamma", rates.gamma},
                      {"--min-lr", rates.min_lr}};
  if (rates.kind == Schedule::Kind::Cosine) all.emplace_back("--epochs", epochs);
  const Json given = update_json();
  for (const auto& [key, value] : given.as_object()) all.emplace_back(flag_for(key), value);
  return all;
}

}  // namespace gradc::cli
