// The flags for an optimizer and its schedule.
#pragma once

#include <list>

#include "command.h"
#include "optim/lr_schedule.h"
#include "optim/update.h"

namespace gradc::cli {

class OptimizerFlags {
 public:
  OptimizerFlags();
  OptimizerFlags(const OptimizerFlags&) = delete;  // The flags point into it.

  const std::vector<Flag>& flags() const { return flags_; }
  optim::Update update() const;
  optim::Schedule schedule() const;
  // For a checkpoint to compare. The number of epochs counts where it shapes the schedule.
  Json::Object settings(int64_t epochs) const;
  // Whether one of the `saved` settings suits the optimizer and the schedule that are chosen now.
  bool still_applies(const std::string& key, const Json& saved) const;

 private:
  Json::Object given_settings() const;  // Of the optimizer.

  optim::Update chosen_;  // Its switches, clipping and frozen params.
  std::list<std::pair<double optim::Update::*, std::optional<double>>> numbers_;
  std::string optimizer_ = "adam";
  std::string betas_;
  std::string schedule_ = "constant";
  int64_t warmup_ = 0;
  std::optional<int64_t> step_size_;
  std::optional<double> gamma_;
  std::optional<double> min_lr_;
  std::vector<Flag> flags_;
};

}  // namespace gradc::cli
