#include "optim/update.h"

#include <fmt/ranges.h>

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "support/error.h"
#include "support/text.h"

namespace gradc::optim {
namespace {

using Names = std::vector<std::string_view>;
using enum Optimizer;

struct OptimizerRow {
  std::string_view name;
  Update defaults;
  Names own_keys;
};

// In the order of Optimizer.
const std::vector<OptimizerRow>& optimizers() {
  static const std::vector<OptimizerRow> all = {
      {"sgd", {.optimizer = Sgd}, {"momentum", "dampening", "nesterov"}},
      {"adam", {.optimizer = Adam}, {"betas", "eps", "amsgrad"}},
      {"adamw", {.optimizer = AdamW, .weight_decay = 1e-2}, {"betas", "eps", "amsgrad"}},
      {"rmsprop", {.optimizer = RmsProp, .lr = 1e-2}, {"alpha", "eps", "momentum", "centered"}},
      {"adagrad", {.optimizer = Adagrad, .lr = 1e-2, .eps = 1e-10}, {"lr_decay", "initial_accumulator_value", "eps"}},
  };
  return all;
}

const OptimizerRow& row_of(Optimizer optimizer) { return optimizers()[static_cast<size_t>(optimizer)]; }

template <class Type>
using Field = std::pair<std::string_view, Type Update::*>;

constexpr Field<double> kNumbers[] = {{"lr", &Update::lr},
                                      {"weight_decay", &Update::weight_decay},
                                      {"momentum", &Update::momentum},
                                      {"dampening", &Update::dampening},
                                      {"alpha", &Update::alpha},
                                      {"eps", &Update::eps},
                                      {"lr_decay", &Update::lr_decay},
                                      {"initial_accumulator_value", &Update::initial_accumulator_value},
                                      {"weight", &Update::weight}};
constexpr Field<std::optional<double>> kPositiveNumbers[] = {
    {"clip_norm", &Update::clip_norm}, {"clip_value", &Update::clip_value}, {"loss_scale", &Update::loss_scale}};
constexpr Field<bool> kSwitches[] = {{"nesterov", &Update::nesterov},
                                     {"amsgrad", &Update::amsgrad},
                                     {"centered", &Update::centered},
                                     {"maximize", &Update::maximize},
                                     {"skip_non_finite", &Update::skip_non_finite}};

void check_keys(const Json& json, Optimizer optimizer) {
  for (const auto& member : json.as_object()) check_has_setting(optimizer, member.first);
  Names keys = {"optimizer", "lr",         "weight_decay", "maximize",   "clip_norm",       "clip_value",
                "freeze",    "accumulate", "weight",       "loss_scale", "skip_non_finite", "train_only"};
  std::ranges::copy(row_of(optimizer).own_keys, std::back_inserter(keys));
  json.allow_keys(keys);
}

void check_at_least_zero(std::string_view key, double number) {
  if (!(number >= 0) || std::isinf(number)) fail("{}: expected a finite number, 0 or more, not {}", key, number);
}

Accumulation parse_accumulation(const Json& json) {
  if (json.is_string() && json.as_string() == "add") return Accumulation::Add;
  if (json.is_string() && json.as_string() == "finish") return Accumulation::Finish;
  fail(R"(expected "add" or "finish", not {})", printable(json.dump()));
}

void parse_key(const std::string& key, const Json& value, Update& update) {
  const auto read = [&](const auto& fields, auto as_type) {
    for (const auto& [name, field] : fields) {
      if (name == key) update.*field = (value.*as_type)();
    }
  };
  read(kNumbers, &Json::as_number);
  read(kPositiveNumbers, &Json::as_number);
  read(kSwitches, &Json::as_bool);
  if (key == "accumulate") update.accumulate = parse_accumulation(value);
  if (key == "betas") {
    const Json::Array& betas = value.as_array();
    if (betas.size() != 2) fail("expected 2 numbers, not {}", betas.size());
    std::tie(update.beta1, update.beta2) = std::pair(betas[0].as_number(), betas[1].as_number());
  }
  if (key == "freeze" || key == "train_only") {
    std::vector<std::string>& patterns = key == "freeze" ? update.freeze : update.train_only;
    std::ranges::transform(value.as_array(), std::back_inserter(patterns), &Json::as_string);
  }
}

}  // namespace

bool Update::shares_recording_with(const Update& other) const {
  const auto structure = [](const Update& of) {
    return std::tuple(of.weight_decay != 0, of.momentum != 0, of.dampening != 0, of.initial_accumulator_value != 0,
                      of.nesterov, of.amsgrad, of.centered, of.maximize, of.clip_norm.has_value(),
                      of.clip_value.has_value(), of.accumulate, of.loss_scale.has_value(), of.skip_non_finite);
  };
  return optimizer == other.optimizer && freeze == other.freeze && train_only == other.train_only &&
         structure(*this) == structure(other);
}

std::vector<double> Update::settings() const {
  std::vector<double> numbers(static_cast<size_t>(Setting::Count));
  const auto set = [&](Setting setting, double value) { numbers[static_cast<size_t>(setting)] = value; };
  const double square_decay = optimizer == RmsProp ? alpha : beta2;
  set(Setting::Rate, lr);
  set(Setting::WeightDecay, weight_decay);
  set(Setting::Shrink, 1 - lr * weight_decay);
  set(Setting::Momentum, momentum);
  set(Setting::Undamped, 1 - dampening);
  set(Setting::MeanGain, 1 - (optimizer == RmsProp ? alpha : beta1));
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
  const auto covers_it = [&](const std::string& pattern) { return covers(pattern, param); };
  return std::ranges::any_of(freeze, covers_it) || (!train_only.empty() && std::ranges::none_of(train_only, covers_it));
}

std::string_view name_of(Optimizer optimizer) { return row_of(optimizer).name; }

bool is_optimizer(std::string_view name) { return std::ranges::count(optimizers(), name, &OptimizerRow::name) > 0; }

Optimizer parse_optimizer(std::string_view name) {
  Names names;
  for (const OptimizerRow& row : optimizers()) {
    if (names.emplace_back(row.name) == name) return row.defaults.optimizer;
  }
  fail("unknown optimizer {}{}: there are {}", in_quotes(name), suggestion(name, names), fmt::join(names, ", "));
}

Update default_update(Optimizer optimizer) { return row_of(optimizer).defaults; }

void check_has_setting(Optimizer optimizer, std::string_view key) {
  const auto has_it = [&](const OptimizerRow& row) { return std::ranges::count(row.own_keys, key) > 0; };
  const auto owner = std::ranges::find_if(optimizers(), has_it);
  if (owner == optimizers().end() || has_it(row_of(optimizer))) return;
  fail("{} has no setting '{}', which belongs to {}: its own are {}", name_of(optimizer), key, owner->name,
       fmt::join(row_of(optimizer).own_keys, ", "));
}

void check_update(const Update& update) {
  for (const auto& [key, field] : kNumbers) check_at_least_zero(key, update.*field);
  for (const auto& [key, field] : kPositiveNumbers) {
    const double number = (update.*field).value_or(1);
    if (number <= 0) fail("{}: expected a number above 0, not {}", key, number);
    check_at_least_zero(key, number);
  }
  for (const double beta : {update.beta1, update.beta2}) {
    check_at_least_zero("betas", beta);
    if (beta >= 1) fail("betas: each must be below 1, not [{}, {}]", update.beta1, update.beta2);
  }
  if (update.nesterov && (update.momentum == 0 || update.dampening != 0)) {
    fail("nesterov needs a momentum, and no dampening");
  }
}

Update parse_update(const Json& json) {
  Update update = default_update(parse_optimizer(json.at("optimizer").as_string()));
  check_keys(json, update.optimizer);
  for (const auto& member : json.as_object()) {
    within(member.first, [&] { parse_key(member.first, member.second, update); });
  }
  check_update(update);
  if (json.find("weight") != nullptr && update.accumulate == Accumulation::None) fail("weight needs accumulate");
  return update;
}

bool covers(const std::string& pattern, const std::string& param) {
  return param == pattern || param.starts_with(pattern + ".") || ::fnmatch(pattern.c_str(), param.c_str(), 0) == 0;
}

}  // namespace gradc::optim
