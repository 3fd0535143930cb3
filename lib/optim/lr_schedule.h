// The learning rate for each step: a linear warm-up, and then constant, stepped or cosine.
#pragma once

#include <cstdint>
#include <string>

namespace gradc::optim {

struct Schedule {
  enum class Kind : uint8_t { Constant, Step, Cosine };
  Kind kind = Kind::Constant;
  int64_t warmup = 0;     // In steps.
  int64_t step_size = 1;  // The epochs between two multiplications by gamma.
  double gamma = 0.1;
  double min_lr = 0;  // Where the cosine ends.

  // `step` counts from 0.
  double rate(double base, int64_t step, int64_t steps_per_epoch, int64_t epochs) const;
};

Schedule::Kind parse_schedule(const std::string& name);

}  // namespace gradc::optim
