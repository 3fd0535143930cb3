#include "optimizer_flags.h"

#include <algorithm>
#include <cfloat>

namespace gradc::cli {

OptimizerFlags::OptimizerFlags() {
  const auto number = [&](double optim::Update::*field) { return &numbers_.emplace_back(field, std::nullopt).second; };
  flags_ = {
      {"--optimizer", &optimizer_, "NAME", "sgd, adam (default), adamw, rmsprop or adagrad"},
      {"--lr", number(&optim::Update::lr), "X", "The learning rate (default 0.001, or 0.01 for rmsprop and adagrad)"},
      {"--weight-decay", number(&optim::Update::weight_decay), "X", "Weight decay (default 0, or 0.01 for adamw)"},
      {"--momentum", number(&optim::Update::momentum), "X", "Momentum, for sgd and rmsprop"},
      {"--dampening", number(&optim::Update::dampening), "X", "Dampening of the momentum, for sgd"},
      {"--nesterov", &chosen_.nesterov, "", "Nesterov momentum, for sgd"},
      {"--betas", &betas_, "B1,B2", "Decay of the moments, for adam and adamw (default 0.9,0.999)"},
      {"--amsgrad", &chosen_.amsgrad, "", "The AMSGrad variant of adam and adamw"},
      {"--eps", number(&optim::Update::eps), "X", "Added to the denominator (default 1e-8, or 1e-10 for adagrad)"},
      {"--alpha", number(&optim::Update::alpha), "X", "Decay of the mean square, for rmsprop (default 0.99)"},
      {"--centered", &chosen_.centered, "", "Divide by the variance, for rmsprop"},
      {"--lr-decay", number(&optim::Update::lr_decay), "X", "Decay of the rate, for adagrad"},
      {"--initial-accumulator-value", number(&optim::Update::initial_accumulator_value), "X",
       "The first sum of squares, for adagrad"},
      {"--clip-norm", &chosen_.clip_norm, "X", "Scale the gradients down to this norm over all params"},
      {"--clip-value", &chosen_.clip_value, "X", "Limit each element of the gradients to [-X, X]"},
      {"--freeze", &chosen_.freeze, "NAME", "Do not train this param, scope or pattern, such as 'encoder' or '*.b'"},
      {"--train-only", &chosen_.train_only, "NAME",
       "Train no param but this one, scope or pattern. Under --lora, train it beside the adapters"},
      {"--schedule", &schedule_, "NAME", "How the rate falls: constant (default), step or cosine"},
      Flag{"--warmup", &warmup_, "STEPS", "Raise the rate linearly over the first steps"}.at_least(0),
      Flag{"--step-size", &step_size_, "EPOCHS", "How often the step schedule multiplies the rate (default 1)"}
          .at_least(1),
      Flag{"--gamma", &gamma_, "X", "The step schedule's factor (default 0.1)"}.between(DBL_MIN, DBL_MAX,
                                                                                        "a number above 0"),
      {"--min-lr", &min_lr_, "X", "Where the cosine schedule ends (default 0)"},
  };
}

Json::Object OptimizerFlags::given_settings() const {
  Json::Object given;
  for (auto flag = flags_.begin(); flag->name != "--schedule"; ++flag) {
    if (flag->has_value()) given.emplace_back(key_of(flag->name), flag->value());
  }
  return given;
}

optim::Update OptimizerFlags::update() const {
  optim::Update update = chosen_;
  update.optimizer = optim::parse_optimizer(optimizer_);
  const optim::Update defaults = optim::default_update(update.optimizer);
  for (const auto& setting : given_settings()) optim::check_has_setting(update.optimizer, setting.first);
  for (const auto& [field, number] : numbers_) update.*field = number.value_or(defaults.*field);
  if (!betas_.empty()) {
    const size_t comma = betas_.find(',');
    if (std::ranges::count(betas_, ',') != 1) fail("--betas takes B1,B2, not {}", in_quotes(betas_));
    update.beta1 = parse_number<double>("--betas", betas_.substr(0, comma));
    update.beta2 = parse_number<double>("--betas", betas_.substr(betas_.find_last_of(", ") + 1));
  }
  optim::check_update(update);
  return update;
}

optim::Schedule OptimizerFlags::schedule() const {
  const optim::Schedule result{optim::parse_schedule(schedule_), warmup_, step_size_.value_or(1), gamma_.value_or(0.1),
                               min_lr_.value_or(0)};
  if ((step_size_ || gamma_) && result.kind != optim::Schedule::Kind::Step)
    fail("--step-size and --gamma need --schedule step");
  if (min_lr_ && result.kind != optim::Schedule::Kind::Cosine) fail("--min-lr needs --schedule cosine");
  if (!(result.min_lr >= 0 && result.min_lr <= update().lr)) fail("--min-lr takes 0 to --lr, not {}", result.min_lr);
  return result;
}

bool OptimizerFlags::still_applies(const std::string& key, const Json& saved) const {
  if (key == "step_size" || key == "gamma") return schedule_ == "step";
  if (key == "min_lr") return schedule_ == "cosine";
  // Another optimizer is refused, and that is the error to give.
  return optimizer_ == saved.at("optimizer").as_string() || key == "optimizer";
}

Json::Object OptimizerFlags::settings(int64_t epochs) const {
  const optim::Schedule rates = schedule();
  Json all = given_settings();
  if (!betas_.empty()) all.set("betas", Json::Array{update().beta1, update().beta2});
  all.set("schedule", schedule_);
  all.set("warmup", rates.warmup);
  all.set("step_size", rates.step_size);
  all.set("gamma", rates.gamma);
  all.set("min_lr", rates.min_lr);
  if (rates.kind == optim::Schedule::Kind::Cosine) all.set("epochs", epochs);
  return all.as_object();
}

}  // namespace gradc::cli
