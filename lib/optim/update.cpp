#include "optim/update.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

using Names = std::vector<std::string_view>;

struct Kind {
  Update defaults;
  Names own_keys;
};

const std::vector<Kind>& kinds() {
  static const std::vector<Kind> all = {
      {{.optimizer = "sgd"}, {"momentum", "dampening", "nesterov"}},
      {{.optimizer = "adam"}, {"betas", "eps", "amsgrad"}},
      {{.optimizer = "adamw", .weight_decay = 1e-2}, {"betas", "eps", "amsgrad"}},
      {{.optimizer = "rmsprop", .lr = 1e-2}, {"alpha", "eps", "momentum", "centered"}},
      {{.optimizer = "adagrad", .lr = 1e-2, .eps = 1e-10}, {"lr_decay", "initial_accumulator_value", "eps"}},
  };
  return all;
}

const Kind& find_kind(const std::string& name) {
  Names names;
  for (const Kind& kind : kinds()) {
    if (kind.defaults.optimizer == name) return kind;
    names.emplace_back(kind.defaults.optimizer);
  }
  fail("unknown optimizer {}{}: there are {}", in_quotes(name), suggestion(name, names),
       join({names.begin(), names.end()}, ", "));
}

void check_keys(const Json& json, const Kind& kind) {
  const auto has = [](const Kind& owner, std::string_view key) { return std::ranges::count(owner.own_keys, key) > 0; };
  for (const auto& member : json.as_object()) {
    for (const Kind& other : kinds()) {
      if (!has(other, member.first) || has(kind, member.first)) continue;
      fail("{} has no setting '{}', which belongs to {}: its own are {}", kind.defaults.optimizer, member.first,
           other.defaults.optimizer, join({kind.own_keys.begin(), kind.own_keys.end()}, ", "));
    }
  }
  Names keys = {"optimizer", "lr",         "weight_decay", "maximize",   "clip_norm",      "clip_value",
                "freeze",    "accumulate", "weight",       "loss_scale", "skip_non_finite"};
  keys.insert(keys.end(), kind.own_keys.begin(), kind.own_keys.end());
  json.allow_keys(keys);
}

double at_least_zero(const Json& json) {
  const double number = json.as_number();
  if (!(number >= 0) || std::isinf(number)) fail("expected a finite number, 0 or more, not {}", number);
  return number;
}

double positive(const Json& json) {
  if (json.as_number() <= 0) fail("expected a number above 0, not {}", json.as_number());
  return at_least_zero(json);
}

void parse_betas(const Json& json, Update& update) {
  const Json::Array& betas = json.as_array();
  if (betas.size() != 2) fail("expected 2 numbers, not {}", betas.size());
  update.beta1 = at_least_zero(betas[0]);
  update.beta2 = at_least_zero(betas[1]);
  if (update.beta1 >= 1 || update.beta2 >= 1) fail("each must be below 1, not {}", json.dump());
}

Accumulation parse_accumulation(const Json& json) {
  if (json.is_string() && json.as_string() == "add") return Accumulation::Add;
  if (json.is_string() && json.as_string() == "finish") return Accumulation::Finish;
  fail(R"(expected "add" or "finish", not {})", printable(json.dump()));
}

void parse_key(const std::string& key, const Json& value, Update& update) {
  if (key == "lr") update.lr = at_least_zero(value);
  if (key == "weight_decay") update.weight_decay = at_least_zero(value);
  if (key == "momentum") update.momentum = at_least_zero(value);
  if (key == "dampening") update.dampening = at_least_zero(value);
  if (key == "betas") parse_betas(value, update);
  if (key == "alpha") update.alpha = at_least_zero(value);
  if (key == "eps") update.eps = at_least_zero(value);
  if (key == "lr_decay") update.lr_decay = at_least_zero(value);
  if (key == "initial_accumulator_value") update.initial_accumulator_value = at_least_zero(value);
  if (key == "nesterov") update.nesterov = value.as_bool();
  if (key == "amsgrad") update.amsgrad = value.as_bool();
  if (key == "centered") update.centered = value.as_bool();
  if (key == "maximize") update.maximize = value.as_bool();
  if (key == "clip_norm") update.clip_norm = positive(value);
  if (key == "clip_value") update.clip_value = positive(value);
  if (key == "accumulate") update.accumulate = parse_accumulation(value);
  if (key == "weight") update.weight = at_least_zero(value);
  if (key == "loss_scale") update.loss_scale = positive(value);
  if (key == "skip_non_finite") update.skip_non_finite = value.as_bool();
  if (key == "freeze") {
    for (const Json& pattern : value.as_array()) update.freeze.push_back(pattern.as_string());
  }
}

}  // namespace

bool Update::shares_recording_with(const Update& other) const {
  const auto structure = [](const Update& of) {
    return std::tuple(of.weight_decay != 0, of.momentum != 0, of.dampening != 0, of.initial_accumulator_value != 0,
                      of.nesterov, of.amsgrad, of.centered, of.maximize, of.clip_norm.has_value(),
                      of.clip_value.has_value(), of.accumulate, of.loss_scale.has_value(), of.skip_non_finite);
  };
  return optimizer == other.optimizer && freeze == other.freeze && structure(*this) == structure(other);
}

std::vector<double> Update::settings() const {
  std::vector<double> numbers(static_cast<size_t>(Setting::Count));
  const auto set = [&](Setting setting, double value) { numbers[static_cast<size_t>(setting)] = value; };
  const double square_decay = optimizer == "rmsprop" ? alpha : beta2;
  set(Setting::Rate, lr);
  set(Setting::WeightDecay, weight_decay);
  set(Setting::Shrink, 1 - lr * weight_decay);
  set(Setting::Momentum, momentum);
  set(Setting::Undamped, 1 - dampening);
  set(Setting::MeanGain, 1 - (optimizer == "rmsprop" ? alpha : beta1));
  set(Setting::LogBeta1, std::log(beta1));
  set(Setting::SquareDecay, square_decay);
  set(Setting::SquareGain, 1 - square_decay);
  set(Setting::LogBeta2, std::log(beta2));
  set(Setting::Eps, eps);
  set(Setting::RateDecay, lr_decay);
  set(Setting::FirstSum, initial_accumulator_value);
  set(Setting::ClipNorm, clip_norm.value_or(0));
  set(Setting::ClipValue, clip_value.value_or(0));
  set(Setting::LossScale, loss_scale.value_or(1));
  set(Setting::InverseLossScale, 1 / loss_scale.value_or(1));
  set(Setting::Weight, weight);
  return numbers;
}

bool Update::is_frozen(const std::string& param) const {
  return std::ranges::any_of(freeze, [&](const std::string& pattern) { return covers(pattern, param); });
}

Update parse_update(const Json& json) {
  const Kind& kind = find_kind(json.at("optimizer").as_string());
  check_keys(json, kind);
  Update update = kind.defaults;
  for (const auto& member : json.as_object()) {
    within(member.first, [&] { parse_key(member.first, member.second, update); });
  }
  if (update.nesterov && (update.momentum == 0 || update.dampening != 0)) {
    fail("nesterov needs a momentum, and no dampening");
  }
  if (json.find("weight") != nullptr && update.accumulate == Accumulation::None) fail("weight needs accumulate");
  return update;
}

bool covers(const std::string& pattern, const std::string& param) {
  return param == pattern || param.starts_with(pattern + ".") || ::fnmatch(pattern.c_str(), param.c_str(), 0) == 0;
}

}  // namespace gradc
