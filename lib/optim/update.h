// One optimizer step, as a step's `update` describes it. Settings have PyTorch's names and defaults.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/json.h"

namespace gradc::optim {

// The numbers that an update reads from a buffer, worked out in f64 as PyTorch does on the host.
enum class Setting : uint8_t {
  Rate,
  WeightDecay,
  Shrink,  // 1 - lr * weight_decay
  Momentum,
  Undamped,  // 1 - dampening
  MeanGain,  // 1 - beta1
  LogBeta1,
  SquareDecay,  // beta2 or alpha
  SquareGain,
  LogBeta2,
  Eps,
  RateDecay,
  FirstSum,
  ClipNorm,
  ClipValue,
  LossScale,
  InverseLossScale,
  Weight,
  Count,
};

enum class Accumulation : uint8_t {
  None,
  Add,     // Adds the gradient to a sum on the device, and changes no param.
  Finish,  // Steps with that sum plus the gradient, and clears the sum.
  Stream,  // Gives the gradient out, to be summed elsewhere, and changes no param.
  Apply,   // Steps with the sum alone, and clears it. It runs no batch.
};

enum class Optimizer : uint8_t { Sgd, Adam, AdamW, RmsProp, Adagrad };

struct Update {
  Optimizer optimizer = Optimizer::Sgd;
  double lr = 1e-3;
  double weight_decay = 0;
  double momentum = 0;
  double dampening = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double alpha = 0.99;
  double eps = 1e-8;
  double lr_decay = 0;
  double initial_accumulator_value = 0;
  bool nesterov = false;
  bool amsgrad = false;
  bool centered = false;
  bool maximize = false;

  std::optional<double> clip_norm{};  // Of all gradients together, before `clip_value`.
  std::optional<double> clip_value{};
  std::vector<std::string> freeze{};      // Names of params, scopes ("encoder") or patterns ("*.b").
  std::vector<std::string> train_only{};  // The same. If there are any, all other params are frozen.
  Accumulation accumulate = Accumulation::None;
  double weight = 1;                   // Of this gradient in an accumulated sum.
  std::optional<double> loss_scale{};  // Multiplies the loss, and divides the gradients again.
  bool skip_non_finite = false;        // Whether such a loss or gradient cancels the update, and state's with it.

  // Whether both can use one recording: they differ only in settings that neither turns off.
  bool shares_recording_with(const Update& other) const;
  std::vector<double> settings() const;  // Indexed by Setting.
  bool is_frozen(const std::string& param) const;
};

std::string_view name_of(Optimizer optimizer);
bool is_optimizer(std::string_view name);
Optimizer parse_optimizer(std::string_view name);
Update default_update(Optimizer optimizer);
void check_has_setting(Optimizer optimizer, std::string_view key);  // Fails on a key that only others have.
void check_update(const Update& update);                            // Fails on a setting that is out of range.
Update parse_update(const Json& json);                              // With both checks.

// Whether an entry of Update::freeze covers a param.
bool covers(const std::string& pattern, const std::string& param);

}  // namespace gradc::optim
