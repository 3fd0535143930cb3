// How far rounding moves the results of a case's steps, measured by making them in f64 with random rounding errors.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/reference/interpreter.h"
#include "runtime/session.h"

namespace gradc::regression {

// It runs nothing until it is asked.
class RoundingNoise {
 public:
  RoundingNoise(std::shared_ptr<const Case> model, SessionOptions options, Call defaults);

  // For each element of a result, named as in an --out file. Steps are asked for in rising order.
  std::optional<Tensor> of(size_t step, const std::string& result);

 private:
  using Carried = std::map<std::string, reference::Array>;

  void measure(const Json& json);

  std::shared_ptr<const Case> model_;
  SessionOptions options_;
  Call defaults_;
  std::optional<Session> session_;
  size_t next_step_ = 0;
  std::vector<Carried> samples_;  // What each perturbed run has left in params and state.
  std::map<std::filesystem::path, std::vector<Carried>> checkpoints_;  // The samples, when a step wrote each.
  std::map<std::string, Tensor> noise_;
};

}  // namespace gradc::regression
