#include "optim/lr_schedule.h"

#include <cmath>
#include <numbers>

#include "support/error.h"
#include "support/text.h"

namespace gradc::optim {

double Schedule::rate(double base, int64_t step, int64_t steps_per_epoch, int64_t epochs) const {
  if (step < warmup) return base * static_cast<double>(step + 1) / static_cast<double>(warmup);
  if (kind == Kind::Constant) return base;
  const int64_t drops = step / steps_per_epoch / step_size;
  if (kind == Kind::Step) return base * std::pow(gamma, static_cast<double>(drops));
  const double steps = static_cast<double>(steps_per_epoch) * static_cast<double>(epochs);
  const double done = static_cast<double>(step - warmup) / (steps - static_cast<double>(warmup));
  return min_lr + (base - min_lr) * (1 + std::cos(std::numbers::pi * done)) / 2;
}

Schedule::Kind parse_schedule(const std::string& name) {
  if (name == "constant") return Schedule::Kind::Constant;
  if (name == "step") return Schedule::Kind::Step;
  if (name == "cosine") return Schedule::Kind::Cosine;
  fail("the schedule is constant, step or cosine, not {}", in_quotes(name));
}

}  // namespace gradc::optim
