#include "diagnose/diff.h"

#include <algorithm>
#include <cmath>

#include "diagnose/blame.h"
#include "diagnose/diagnose.h"
#include "diagnose/lost_digits.h"
#include "diagnose/miscompiled.h"
#include "diagnose/non_finite.h"
#include "support/text.h"

namespace gradc {
namespace {

using Trials = std::array<Trial, 2>;

// A race need not show on every run.
constexpr int kFewestTries = 3;

// One device's part in a diff. The plain run gives the results; the watched one follows only as far as it is needed.
struct Side {
  explicit Side(const Trial& of) : trial(of), device(of.devices->get(of.session.device)), plain(of), digits(of) {}

  bool has_kernels() const { return !device->target().interprets_graph; }

  const Trial& trial;
  std::shared_ptr<Device> device;
  Runner plain;
  std::optional<Runner> watched;
  std::vector<Outcome> outcomes;  // Only the last is kept, unless calls are repeated.
  Findings findings;
  DigitWatch digits;
};

bool is_finite_where(const Tensor& tensor, const Tensor& other) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = tensor.at(i).real;
    if (!std::isfinite(value) && !(other.at(i).real == value) && !std::isnan(other.at(i).real)) return false;
  }
  return true;
}

class Differ {
 public:
  Differ(const Trials& trials, const DiffOptions& options)
      : options_(options), sides_{Side(trials[0]), Side(trials[1])} {
    result.devices = {sides_[0].device->info().id, sides_[1].device->info().id};
    for (call_ = 0; call_ < trials[0].steps.size() && !result.fault; ++call_) compare_call();
    for (Side& side : sides_) {
      for (int run = 1; run < options.repeat && !result.fault; ++run) repeat(side);
      if (side.watched) {
        result.surveys.push_back({side.device->info().id, side.watched->next_call() - 1, std::move(side.findings.plan),
                                  std::move(side.findings.values)});
      }
    }
    if (result.fault) {
      const bool differs = result.fault->kind != Fault::Kind::NothingCompared;
      result.calls.back().verdict = differs ? CallDiff::Verdict::Differ : CallDiff::Verdict::NothingCompared;
    }
    const bool rounds = std::ranges::count(result.calls, CallDiff::Verdict::Rounding, &CallDiff::verdict) > 0;
    result.passed =
        !result.fault && !(rounds && options.tolerance.any()) && (result.has_compared() || !options.judges_graph);
  }

  DiffResult result;
  size_t guilty = 0;  // The side with the fault.

 private:
  Side& other_than(const Side& side) { return sides_[&side == sides_.data() ? 1 : 0]; }

  bool accuse(const Side& side, std::optional<Fault> fault, size_t call) {
    if (!fault) return false;
    guilty = &side - sides_.data();
    fault->device = result.devices[guilty];
    fault->call = call;
    result.fault = std::move(fault);
    return true;
  }

  void compare_call() {
    CallDiff& call = result.calls.emplace_back();
    for (Side& side : sides_) {
      if (options_.check_finite && !result.fault) check_finite(side);
      if (options_.repeat == 1) side.outcomes.clear();
      side.outcomes.push_back(side.plain.next());
    }
    const bool second_is_reference = sides_[0].has_kernels() && !sides_[1].has_kernels();
    const Outcome& want = sides_[second_is_reference ? 1 : 0].outcomes.back();
    const Outcome& got = sides_[second_is_reference ? 0 : 1].outcomes.back();
    if (got.error || want.error) return compare_errors(call);
    if (got.committed != want.committed) {
      return accuse_of_non_finite(sides_[sides_[0].outcomes.back().committed ? 1 : 0], std::nullopt,
                                  "the update is skipped");
    }
    call.is_skipped = !got.committed;
    for (size_t i = 0; i < want.results.size(); ++i) {
      const auto& [name, tensor] = want.results[i];
      call.results.emplace_back(name, compare_at_scale(got.results.at(i).second, tensor, options_.tolerance));
      if (!call.results.back().second.passed()) call.verdict = CallDiff::Verdict::Rounding;
    }
    // Results with no finite number would agree whatever the kernels did.
    const bool shows_little =
        std::ranges::any_of(call.results, [](const auto& named) { return named.second.has_no_number(); });
    const bool agrees = call.verdict == CallDiff::Verdict::Agree;
    if (result.fault || (agrees && !shows_little && !options_.survey)) return;
    for (Side& side : sides_) {
      if (side.has_kernels() && !result.fault) audit(side);
    }
    if (!result.fault && !agrees) explain(call);
    if (!result.fault && options_.judges_graph) judge_graph(call);
  }

  // For a call in which the devices did nothing wrong.
  void judge_graph(const CallDiff& call) {
    for (size_t i = 0; i < call.results.size(); ++i) {
      const auto& [name, comparison] = call.results[i];
      if (!comparison.has_no_number() || comparison.nans == 0) continue;
      const Side& side = sides_[sides_[0].has_kernels() ? 0 : 1];
      accuse_of_non_finite(side, i, in_quotes(name) + " has no number to compare on either device",
                           Fault::Kind::NothingCompared);
      return;
    }
    // A tolerance that was given, and met, settles how many digits are needed.
    if (call.verdict == CallDiff::Verdict::Agree && (options_.tolerance.any() || !options_.survey)) return;
    for (Side& side : sides_) {
      if (!side.watched || result.fault) continue;
      const Side& other = other_than(side);
      // Two devices that round alike lose the same digits, which only the reference shows.
      const bool looks_at_all = options_.survey && other.has_kernels();
      accuse(side,
             side.digits.check(call_, side.findings, side.watched->session(), side.outcomes.back().results,
                               other.outcomes.back().results, looks_at_all),
             call_);
    }
  }

  void check_finite(Side& side) {
    Step step = side.trial.steps[call_];
    step.device.reset();
    try {
      accuse(side, find_non_finite(side.plain.session(), step, Search::EveryNode), call_);
    } catch (const Error& error) {
      if (error.status() == ExitStatus::SystemFailure) throw;  // The call itself meets any other again.
    }
  }

  // Bad input fails alike everywhere. Anything else is one device's own doing.
  void compare_errors(CallDiff& call) {
    const auto is_refused = [](const Side& side) {
      return side.outcomes.back().error && side.outcomes.back().error->status() == ExitStatus::BadInput;
    };
    if (std::ranges::all_of(sides_, is_refused)) {
      call = {.verdict = CallDiff::Verdict::BothFail, .error = sides_[0].outcomes.back().error};
      return;
    }
    for (const Side& side : sides_) {
      const std::optional<Error>& error = side.outcomes.back().error;
      if (!error || result.fault || (is_refused(side) && other_than(side).outcomes.back().error)) continue;
      accuse(side, Fault{.kind = Fault::Kind::Failure, .detail = fmt::format("the call fails: {}", error->what())},
             call_);
    }
  }

  // Earlier calls are checked too, since what they left in params and state is this call's input.
  void audit(Side& side) {
    if (!side.watched) side.watched.emplace(side.trial);
    for (size_t call = side.watched->next_call(); call <= call_; ++call) {
      Audit audit(side.watched->session(), options_.survey);
      const Outcome outcome = side.watched->next(std::ref(audit));
      side.findings = std::move(audit.findings);
      const std::optional<Suspect>& suspect = side.findings.suspect;
      const bool was_cancelled = !outcome.committed && suspect && side.findings.plan.kernels[suspect->kernel].is_commit;
      if (side.findings.fault && !outcome.error && !was_cancelled) {
        accuse(side, pin_down(side.findings, side.trial, call, other_than(side).device), call);
        return;
      }
      if (call == call_ && !outcome.same_bits(side.outcomes.back())) accuse_of_unsteadiness(side, call);
    }
  }

  void accuse_of_unsteadiness(const Side& side, size_t call) {
    accuse(side, find_unsteady(side.trial, call, std::max(options_.repeat, kFewestTries)), call);
  }

  // For results that differ though every kernel holds.
  void explain(const CallDiff& call) {
    const auto non_finite =
        std::ranges::find_if(call.results, [](const auto& named) { return named.second.non_finite_failures > 0; });
    std::array<std::optional<Fault>, 2> overflows;
    for (size_t i = 0; i < sides_.size(); ++i) {
      overflows[i] = find_overflow(sides_[i].findings, sides_[i].trial, sides_[1 - i].device);
    }
    const bool overflow_alike = overflows[0] && overflows[1] && overflows[0]->subject == overflows[1]->subject;
    for (size_t i = 0; i < sides_.size(); ++i) {
      if (!overflow_alike && accuse(sides_[i], overflows[i], call_)) return;
    }
    for (Side& side : sides_) {
      if (!side.watched) continue;
      if (accuse(side, find_miscompiled(side.findings, side.trial, side.watched->session(), call_), call_)) return;
    }
    if (non_finite == call.results.end()) return;
    const size_t index = non_finite - call.results.begin();
    const auto tensor_on = [&](size_t side) { return sides_[side].outcomes.back().results[index].second; };
    accuse_of_non_finite(sides_[is_finite_where(tensor_on(0), tensor_on(1)) ? 1 : 0], index,
                         in_quotes(non_finite->first) + " differs");
  }

  void accuse_of_non_finite(const Side& side, std::optional<size_t> index, const std::string& effect,
                            Fault::Kind kind = Fault::Kind::NonFinite) {
    Fault fault = trace_non_finite(side.trial, call_, index, other_than(side).device);
    fault.kind = kind;
    fault.detail += ", and so " + effect;
    accuse(side, fault, call_);
  }

  void repeat(Side& side) {
    for (size_t call = 0; call < side.outcomes.size() && !result.fault; ++call) {
      if (side.plain.run(call).same_bits(side.outcomes[call])) continue;
      result.calls.resize(call + 1);
      accuse_of_unsteadiness(side, call);
    }
  }

  const DiffOptions& options_;
  std::array<Side, 2> sides_;
  size_t call_ = 0;
};

}  // namespace

bool DiffResult::has_compared() const {
  return std::ranges::any_of(calls, [](const CallDiff& call) {
    return !call.is_skipped &&
           std::ranges::any_of(call.results, [](const auto& named) { return named.second.count > named.second.nans; });
  });
}

DiffResult diff(const Trial& trial, DiffOptions options) {
  options.survey |= trial.devices->id_of(options.devices[0]) == trial.devices->id_of(options.devices[1]);
  Trials trials = {trial, trial};
  for (size_t i = 0; i < trials.size(); ++i) {
    trial.devices->prefetch(options.devices[i]);
    trials[i].session.device = options.devices[i];
  }
  DiffResult result;
  size_t guilty = 0;
  {
    Differ differ(trials, options);
    result = std::move(differ.result);
    guilty = differ.guilty;
  }
  if (!result.fault || result.fault->is_the_graphs() || !options.blame) return result;

  DiffOptions again = options;
  again.survey = result.devices[0] == result.devices[1];
  again.judges_graph = false;
  for (Trial& side : trials) side.steps.resize(result.calls.size());
  blame(*result.fault, trials[guilty], [&](const Trial& changed) {
    Trials retried = trials;
    retried[guilty] = changed;
    const Differ differ(retried, again);
    return differ.result.fault && differ.guilty == guilty;
  });
  return result;
}

}  // namespace gradc
