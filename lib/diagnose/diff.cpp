#include "diagnose/diff.h"

#include <algorithm>
#include <cmath>

#include "diagnose/non_finite.h"
#include "diagnose/searches.h"
#include "support/text.h"
#include "support/threads.h"

namespace gradc::diagnose {
namespace {

using Trials = std::array<Trial, 2>;

// A race need not show on every run.
constexpr int kFewestTries = 3;

// One side of a diff. Comparing takes only its outcomes, and the rest is for finding out why they differ.
struct Side {
  explicit Side(const Trial& of) : trial(of), device(of.kernel_device()), plain(of) {}

  std::string id() const { return trial.devices->id_of(trial.session.device); }
  const Outcome& outcome() const { return outcomes.back(); }
  bool is_cleared() const { return watched == &plain; }  // By a replay.

  const Trial& trial;
  std::shared_ptr<Device> device;  // Null for one with no kernels.
  Runner plain;
  std::vector<Outcome> outcomes;  // Only the last is kept, unless calls are repeated.
  std::optional<Runner> second;   // It follows the plain run only as far as it is needed.
  Runner* watched = nullptr;      // One of those two, once kernels have been checked.
  CheckedCall checked;            // Its latest call.
  LostDigitsCheck digits;
};

bool is_finite_where(const Tensor& tensor, const Tensor& other) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = tensor.at(i).real;
    if (!std::isfinite(value) && !(other.at(i).real == value) && !std::isnan(other.at(i).real)) return false;
  }
  return true;
}

// Not if the two would share a log or a file.
bool can_replay_side_by_side(const Trial& trial) {
  const Step& step = trial.steps[0];
  return !trial.session.trace && step.set.empty() && step.rebind.empty() && step.resume.empty() && !step.writes_files();
}

class Differ {
 public:
  Differ(const Trials& trials, const DiffOptions& options)
      : options_(options), sides_{Side(trials[0]), Side(trials[1])} {}

  // The result, and which side has the fault.
  std::pair<DiffResult, size_t> run() && {
    result_.devices = {sides_[0].id(), sides_[1].id()};
    for (; call_ < sides_[0].trial.steps.size() && !result_.fault; ++call_) compare_call();
    for (Side& side : sides_) {
      for (int run = 1; run < options_.repeat && !result_.fault; ++run) repeat(side);
      if (!side.watched) continue;
      CheckedCall& last = side.checked;
      result_.checked.emplace_back(side.id(), CheckedCall{last.call, std::move(last.plan), std::move(last.errors)});
    }
    if (result_.fault) {
      const bool differs = result_.fault->kind != Fault::Kind::NothingCompared;
      result_.calls.back().verdict = differs ? CallDiff::Verdict::Differ : CallDiff::Verdict::NothingCompared;
    }
    const bool rounds = std::ranges::count(result_.calls, CallDiff::Verdict::Rounding, &CallDiff::verdict) > 0;
    result_.passed =
        !result_.fault && !(rounds && options_.tolerance.any()) && (result_.has_compared() || !options_.judges_graph);
    return {std::move(result_), at_fault_};
  }

 private:
  Side& other_than(const Side& side) { return sides_[&side == sides_.data() ? 1 : 0]; }

  // Whether there is a fault to report. It is in the current call unless one is given.
  bool report(const Side& side, std::optional<Fault> fault, std::optional<size_t> call = std::nullopt) {
    if (!fault) return false;
    at_fault_ = &side - sides_.data();
    fault->device = result_.devices[at_fault_];
    fault->call = call.value_or(call_);
    result_.fault = std::move(fault);
    return true;
  }

  void report_non_finite(const Side& side, std::optional<size_t> result, const std::string& effect,
                         Fault::Kind kind = Fault::Kind::NonFinite) {
    Fault fault = trace_non_finite(side.trial, call_, result, other_than(side).device);
    fault.kind = kind;
    fault.detail += ", and so " + effect;
    report(side, fault);
  }

  void report_unsteady(const Side& side, size_t call) {
    report(side, find_unsteady(side.trial, call, std::max(options_.repeat, kFewestTries)), call);
  }

  void compare_call() {
    CallDiff& call = result_.calls.emplace_back();
    for (Side& side : sides_) {
      if (options_.check_finite && !result_.fault) check_finite(side);
      if (options_.repeat == 1) side.outcomes.clear();
      side.outcomes.push_back(side.plain.next());
    }
    const Side& trusted = sides_[sides_[0].device && !sides_[1].device ? 1 : 0];
    const Outcome& want = trusted.outcome();
    const Outcome& got = other_than(trusted).outcome();
    if (got.error || want.error) return compare_errors(call);
    if (got.committed != want.committed)
      return report_non_finite(want.committed ? other_than(trusted) : trusted, std::nullopt, "the update is skipped");
    call.is_skipped = !got.committed;
    call.results.resize(want.results.size());
    for_each_result(want.results, [&](size_t i) {
      const auto& [name, tensor] = want.results[i];
      call.results[i] = {name, numerics::compare_at_scale(got.results.at(i).second, tensor, options_.tolerance)};
    });
    // Results with no finite number would agree whatever the kernels did.
    bool shows_little = false;
    for (const auto& [name, comparison] : call.results) {
      if (!comparison.passed()) call.verdict = CallDiff::Verdict::Rounding;
      shows_little |= comparison.has_no_number();
    }
    const bool agrees = call.verdict == CallDiff::Verdict::Agree;
    if (result_.fault || (agrees && !shows_little && !options_.every_kernel)) return;
    clear_by_replays();
    for (Side& side : sides_) {
      if (side.device && !side.is_cleared() && !result_.fault) check_calls_so_far(side);
    }
    if (!result_.fault && !agrees) explain(call);
    if (!result_.fault && options_.judges_graph) judge_graph(call);
  }

  void check_finite(Side& side) {
    Step step = side.trial.steps[call_];
    step.device.reset();
    try {
      report(side, find_non_finite(side.plain.session(), step, Search::EveryNode));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::SystemFailure) throw;  // The call itself meets any other again.
    }
  }

  void refuse_unplannable(Side& side) const {
    Step step = side.trial.steps[call_];
    step.device.reset();
    side.plain.session().plan(step);
  }

  // Bad input fails alike everywhere. Anything else is one device's own doing.
  void compare_errors(CallDiff& call) {
    const auto is_refused = [](const Side& side) {
      return side.outcome().error && side.outcome().error->kind() == ErrorKind::BadInput;
    };
    if (std::ranges::all_of(sides_, is_refused)) {
      call = {.verdict = CallDiff::Verdict::BothFail, .error = sides_[0].outcome().error};
      return;
    }
    for (Side& side : sides_) {
      // A budget that cannot be met is the user's, though only a device with an arena can say so.
      if (side.device && is_refused(side) && side.trial.steps[call_].call.options.memory) refuse_unplannable(side);
      const std::optional<Error>& error = side.outcome().error;
      if (!error || result_.fault || (is_refused(side) && other_than(side).outcome().error)) continue;
      report(side, Fault{.kind = Fault::Kind::Failure, .detail = fmt::format("the call fails: {}", error->what())});
    }
  }

  // Watching a replay saves loading and compiling the model again. It may clear a device, but it could misplace a
  // fault, since memory still holds what the first run left there.
  void clear_by_replays() {
    const Trial& trial = sides_[0].trial;
    if (options_.every_kernel || trial.steps.size() > 1) return;
    std::vector<Side*> replayed;
    for (Side& side : sides_) {
      if (side.device && side.plain.rewind()) replayed.push_back(&side);
    }
    // One thread cannot read a device's values as fast as many check them.
    in_parallel(std::ssize(replayed), can_replay_side_by_side(trial) ? 2 : 1,
                [&](int64_t i) { replayed[i]->checked = check_kernels(replayed[i]->plain, false, nullptr); });
    for (Side* side : replayed) {
      if (!side->checked.fault && side->checked.outcome.same_bits(side->outcome()) && has_intact_slots(*side))
        side->watched = &side->plain;
    }
  }

  // The first run may have overwritten a param. Where the host has no copy to show that, the other side has one.
  bool has_intact_slots(Side& side) {
    const Program& program = side.checked.plan.program;
    return std::ranges::all_of(side.checked.slots, [&](const auto& held) {
      const std::string& name = program.slots[program.graph[held.first].template as<prim::Input>()->slot].name;
      if (side.trial.model->find_tensor(name) == nullptr) return false;
      return side.plain.session().host_value(name) ||
             other_than(side).plain.session().read(name).stored().same_bits(held.second);
    });
  }

  // What earlier calls left in params and state is this call's input.
  void check_calls_so_far(Side& side) {
    if (!side.watched) side.watched = &side.second.emplace(side.trial);
    while (side.watched->next_call() <= call_) {
      side.checked = check_kernels(*side.watched, options_.every_kernel, other_than(side).device);
      if (report(side, side.checked.fault, side.checked.call)) return;
    }
    if (!side.checked.outcome.same_bits(side.outcome())) report_unsteady(side, call_);
  }

  // For results that differ though every kernel holds.
  void explain(const CallDiff& call) {
    const auto overflow_on = [&](const Side& side) {
      return find_overflow(side.checked, side.device, other_than(side).device);
    };
    const std::array overflows = {overflow_on(sides_[0]), overflow_on(sides_[1])};
    const bool overflow_alike = overflows[0] && overflows[1] && overflows[0]->subject == overflows[1]->subject;
    if (!overflow_alike && (report(sides_[0], overflows[0]) || report(sides_[1], overflows[1]))) return;
    for (Side& side : sides_) {
      if (side.watched && report(side, find_miscompile(*side.watched, side.checked))) return;
    }
    for (size_t i = 0; i < call.results.size(); ++i) {
      if (call.results[i].second.non_finite_failures == 0) continue;
      const bool is_second =
          is_finite_where(sides_[0].outcome().results[i].second, sides_[1].outcome().results[i].second);
      return report_non_finite(sides_[is_second ? 1 : 0], i, in_quotes(call.results[i].first) + " differs");
    }
  }

  // For a call in which the devices did nothing wrong.
  void judge_graph(const CallDiff& call) {
    for (size_t i = 0; i < call.results.size(); ++i) {
      const auto& [name, comparison] = call.results[i];
      if (!comparison.is_all_nan()) continue;
      return report_non_finite(sides_[sides_[0].device ? 0 : 1], i,
                               in_quotes(name) + " has no number to compare on either device",
                               Fault::Kind::NothingCompared);
    }
    // A tolerance that was given, and met, settles how many digits are needed.
    if (call.verdict == CallDiff::Verdict::Agree && (options_.tolerance.any() || !options_.every_kernel)) return;
    for (Side& side : sides_) {
      if (!side.watched || result_.fault) continue;
      const Side& other = other_than(side);
      // Two devices that round alike lose the same digits, which only the reference shows.
      const bool doubts_all = options_.every_kernel && other.device != nullptr;
      report(side, side.digits.check(*side.watched, side.checked, other.outcome().results, doubts_all));
    }
  }

  void repeat(Side& side) {
    for (size_t call = 0; call < side.outcomes.size() && !result_.fault; ++call) {
      if (side.plain.run(call).same_bits(side.outcomes[call])) continue;
      result_.calls.resize(call + 1);
      report_unsteady(side, call);
    }
  }

  const DiffOptions& options_;
  std::array<Side, 2> sides_;
  size_t call_ = 0;
  DiffResult result_;
  size_t at_fault_ = 0;
};

// Retries a fault with each of fusion, reuse, replay, overlapping kernels and matrix units turned off in turn. Leaves
// out those that would change nothing on the device at fault.
std::vector<Retry> retry_fault(const Trials& trials, size_t at_fault, const DiffOptions& how) {
  const Trial& trial = trials[at_fault];
  const std::shared_ptr<Device> device = trial.kernel_device();
  if (!device) return {};
  std::vector<Retry> retries;
  const auto retry = [&](Cause without, const Trial& changed) {
    Trials retried = trials;
    retried[at_fault] = changed;
    const auto [again, side] = Differ(retried, how).run();
    retries.push_back({without, !again.fault || side != at_fault});
  };
  const auto compiled_without = [&](bool compiler::CompileOptions::*option) {
    Trial changed = trial;
    for (Step& step : changed.steps) {
      step.call.options.*option = false;
      step.call.options.memory.reset();  // Such a plan may not fit.
    }
    return changed;
  };
  const auto opened_with = [&](bool DeviceOptions::*option, bool value) {
    DeviceOptions options = trial.devices->options();
    options.*option = value;
    Trial changed = trial;
    changed.devices = std::make_shared<DevicePool>(options);
    changed.devices->decorate = trial.devices->decorate;
    changed.session.device = device->info().id;
    return changed;
  };

  retry(Cause::Fusion, compiled_without(&compiler::CompileOptions::fuse));
  retry(Cause::Reuse, compiled_without(&compiler::CompileOptions::reuse));
  Trial unrecorded = trial;
  unrecorded.replays = false;
  retry(Cause::Replay, unrecorded);
  if (!device->info().is_vulkan()) return retries;
  retry(Cause::Barriers, opened_with(&DeviceOptions::full_barriers, true));
  retry(Cause::MatrixUnits, opened_with(&DeviceOptions::matrix_units, false));
  return retries;
}

}  // namespace

bool DiffResult::has_compared() const {
  return std::ranges::any_of(calls, [](const CallDiff& call) {
    return !call.is_skipped &&
           std::ranges::any_of(call.results, [](const auto& named) { return named.second.count > named.second.nans; });
  });
}

DiffResult diff_devices(const Trial& trial, DiffOptions options) {
  const bool is_one_device = trial.devices->id_of(options.devices[0]) == trial.devices->id_of(options.devices[1]);
  options.every_kernel |= is_one_device;
  Trials trials = {trial, trial};
  for (size_t i = 0; i < trials.size(); ++i) {
    trial.devices->prefetch(options.devices[i]);
    trials[i].session.device = options.devices[i];
  }
  auto [result, at_fault] = Differ(trials, options).run();
  if (result.fault && !result.fault->is_the_graphs() && options.blame) {
    options.every_kernel = is_one_device;
    options.judges_graph = false;
    for (Trial& each : trials) each.steps.resize(result.calls.size());
    result.fault->retries = retry_fault(trials, at_fault, options);
  }
  return std::move(result);
}

}  // namespace gradc::diagnose
