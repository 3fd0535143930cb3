// Makes a failing graph as small as it can while it still fails: it cuts the end off, freezes values into inputs,
// bypasses nodes, drops steps and shortens axes, and goes round until none of them helps.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "diagnose/diff.h"
#include "runtime/session.h"

namespace gradc::fuzz {

struct ShrunkFault {
  Case model;
  std::string signature{};            // How it fails.
  std::set<std::string> with_data{};  // The tensors that still hold the user's data, or values computed from it.
};

struct ShrinkOptions {
  std::shared_ptr<DevicePool> devices;
  std::string trusted = "ref";  // The device whose values are frozen.
  uint64_t seed = 0;
  std::string suspect{};  // A node to cut around first, if one is known.
  double seconds = 300;   // After this, the smallest so far is the answer.
  // False for a test that could not tell a NaN in an input from the fault that made it.
  bool freezes_non_finite = true;
  bool hides_data = false;  // Whether to put seeded values in the place of data, wherever the failure allows.
  std::function<bool()> should_stop{};  // Once it says so, the smallest so far is the answer.
  std::function<void(const ShrunkFault& best)> progress{};
};

// Whether a model still fails in the same way. The calls to make are its `steps`, or one plain call if it has none.
using FailureTest = std::function<bool(const Case&)>;

// `model` fails the test, as `signature` says. One with files or `outputs` in its steps needs `self_contained` first.
ShrunkFault shrink(Case model, std::string signature, const ShrinkOptions& options, const FailureTest& fails);

// The results of the model's last call on `device`. With `dumps`, it gives those too, and no gradients.
CallResult last_results(const Case& model, const ShrinkOptions& options, const std::string& device,
                        const std::vector<std::string>& dumps);

// Shrinks while `diff` finds the same fault at the same node, or meets the same system failure. Gives nothing if the
// model passes. `defaults` are for each step. The result's last step expects the reference's results.
std::optional<ShrunkFault> shrink_fault(const Case& model, ShrinkOptions options, diagnose::DiffOptions how,
                                        const Call& defaults = {});

// The model with no need of files, flags or a seed: their values stand inline. `steps` are on top of `call`, each with
// the folder that its files are relative to, and become the model's own.
Case self_contained(const Case& model, const SessionOptions& session, const Call& call,
                    const std::vector<std::pair<Json, std::filesystem::path>>& steps);

}  // namespace gradc::fuzz
