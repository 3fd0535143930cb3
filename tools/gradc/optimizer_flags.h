// The flags for an optimizer and its schedule. They are turned into a step's `update`, and checked as one.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "command.h"
#include "optim/update.h"
#include "train/schedule.h"

namespace gradc::cli {

class OptimizerFlags {
 public:
  std::vector<Flag> flags();

  Update update() const { return parse_update(update_json()); }
  Schedule schedule() const;
  // By flag, for a checkpoint to compare. The number of epochs counts where it shapes the schedule.
  Json::Object settings(int64_t epochs) const;
  // Whether one of the `saved` settings suits the optimizer and the schedule that are chosen now.
  bool still_applies(const std::string& flag, const Json& saved) const;

 private:
  Json update_json() const;

  std::string optimizer_ = "adam";
  std::map<std::string, std::optional<double>> numbers_;  // By their keys in an update.
  std::map<std::string, bool> switches_;
  std::string betas_;
  std::vector<std::string> frozen_;
  std::string schedule_ = "constant";
  std::optional<int64_t> warmup_;
  std::optional<int64_t> step_size_;
  std::optional<double> gamma_;
  std::optional<double> min_lr_;
};

}  // namespace gradc::cli
