// Finds the fastest tiles for a graph's products by timing them on the device.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "device/tunable.h"
#include "diagnose/trial.h"

namespace gradc::autotune {

struct TunedProduct {
  std::string product;
  TileChoice choice;
  double before_us = 0;  // Of all its kernels, each timed alone.
  double after_us = 0;
};

struct Tuning {
  std::vector<std::string> products{};
  std::vector<TunedProduct> changed{};  // Empty unless the whole call is the faster for them.
  double before_us = 0;                 // Of a whole call.
  double after_us = 0;
  std::filesystem::path file{};  // Where any changes are kept.
};

// Hears what is being done, and roughly how much of the whole is.
using Listener = std::function<void(const std::string& stage, double part)>;

// Times the trial's one step. Fails with ErrorKind::Mismatch, and keeps nothing, if a kernel is then wrong.
Tuning tune(const diagnose::Trial& trial, const Listener& hear);

}  // namespace gradc::autotune
