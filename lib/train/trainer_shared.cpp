// A Trainer's batches, shared out among processes. Each runs one batch of a round. All then take in the round's results
// in the order of its batches, so each ends the round just as a single process would.
#include <algorithm>

#include "runtime/saved_params.h"
#include "runtime/state_terms.h"
#include "support/text.h"
#include "train/agreement.h"
#include "train/trainer.h"

namespace gradc::train {

void Trainer::plan_sharing() {
  Session& session = feed_->session();
  if (world_.size() > 1) {
    check_agreement(world_, identity_, training_call_, state_.progress, session);
    if (options_.accumulate < world_.size()) {
      listener_.note(fmt::format("note: a step has {} batch{}, which is work for only {} of the {} processes: raise {}",
                                 options_.accumulate, options_.accumulate == 1 ? "" : "es", options_.accumulate,
                                 world_.size(), Option::Accumulate));
    }
  }
  // The reference rounds only what leaves a call. To give the same bits alone, it must make the same calls.
  if (options_.accumulate == 1 || (world_.size() == 1 && !session.device().info().is_reference())) return;

  const CallProgram forward = feed_->program(training_call_, batch_size_);
  const StateTerms state(forward.program);
  Call call = training_call_;
  call.objective = combiner_.objective();
  optim::Update update = update_for(0);
  update.accumulate = optim::Accumulation::Stream;
  sharing_ = {
      .gradients = std::make_unique<SharedGradients>(world_, feed_->program(call, batch_size_, update), session),
      .draws_random = forward.signature.draws_random,
      .folds_state = state.changes_state() && !state.obstacle(),
      .takes_turns = state.obstacle().has_value()};
  if (!sharing_.takes_turns || world_.size() == 1) return;
  listener_.note(
      fmt::format("note: the processes take turns, and are no faster than one, since each batch needs the "
                  "state {} that the one before it leaves",
                  in_quotes(*state.obstacle())));
}

std::vector<std::vector<Tensor>> Trainer::measure_round(const Call& call, const Part& part, const Shuffle& order,
                                                        Range batches, bool draws_random, const OnOwnBatch& on_own) {
  Session& session = feed_->session();
  const int64_t count = std::min<int64_t>(batches.end - batches.first, world_.size());
  const bool skips_draws = draws_random && world_.size() > 1;
  const int64_t counter = skips_draws ? session.random_counter() : 0;
  std::vector<Tensor> own;
  if (world_.rank() < count) {
    if (skips_draws) session.set_random_counter(counter + world_.rank());
    const Step step = step_for(call, part, order, batches.first + world_.rank());
    CallResult result = session.call(step);
    on_own(batches.first + world_.rank(), step, result);
    own = std::move(result.intermediates);
  }
  if (skips_draws) session.set_random_counter(counter + count);
  std::vector<std::vector<Tensor>> all = world_.share(own);
  all.resize(count);
  return all;
}

int Trainer::owner_of(int64_t batch) const { return static_cast<int>(batch % options_.accumulate % world_.size()); }

// Whether the loss and the gradients are finite. If so, the taps follow, and then the state or its terms.
std::vector<Tensor> Trainer::run_own_batch(Step& step) {
  Session& session = feed_->session();
  step.update.value().accumulate = optim::Accumulation::Stream;
  step.stream = &sharing_.gradients->stream();
  if (sharing_.folds_state) step.call.state_part = StatePart::Terms;
  const CallResult result = session.call(step);
  add_stats(cost_.stats, result.stats);
  std::vector<Tensor> report = {Tensor::of_integers(DType::Bool, {}, {result.skipped ? 0 : 1})};
  report.insert(report.end(), result.intermediates.begin(), result.intermediates.end());
  for (const TensorDecl& declared : session.model().tensors) {
    if (sharing_.takes_turns && declared.role == Role::State) report.push_back(session.read(declared.name));
  }
  return report;
}

void Trainer::follow_state(std::span<const Tensor> report, int64_t rows) {
  Session& session = feed_->session();
  NamedTensors values;
  if (sharing_.takes_turns) {
    for (const TensorDecl& declared : session.model().tensors) {
      if (declared.role == Role::State) values.emplace_back(declared.name, report[values.size()]);
    }
    session.bind(as_supplies(values));
  } else if (sharing_.folds_state) {
    for (const Tensor& term : report) values.emplace_back(state_term_name(values.size(), term.shape()), term);
    session.bind_hidden_state(values);
    feed_->expect_rows(rows);
    Step fold{.call = training_call_};
    fold.call.state_part = StatePart::Fold;
    add_stats(cost_.stats, session.call(fold).stats);
  }
}

// A batch that overflows ends its round. The later ones ran at a scale that no longer holds, so they too run again.
int64_t Trainer::train_round(const Shuffle& order, const Totals& step_totals) {
  Progress& progress = state_.progress;
  Session& session = feed_->session();
  const int64_t first = progress.batches;
  const int64_t end = std::min(first + (sharing_.takes_turns ? 1 : world_.size()), current_step().end);
  std::vector<int> owners;
  for (int64_t batch = first; batch < end; ++batch) owners.push_back(owner_of(batch));
  const int64_t counter = sharing_.draws_random ? session.random_counter() : 0;
  const auto count_calls = [&](int64_t batch) {
    if (sharing_.draws_random) session.set_random_counter(counter + batch - first);
  };

  sharing_.gradients->begin_round(owners);
  Step step;
  std::vector<Tensor> own;
  if (const auto place = std::ranges::find(owners, world_.rank()); place != owners.end()) {
    const int64_t batch = first + (place - owners.begin());
    step = step_for(training_call_, training_, order, batch);
    step.update = update_for(batch);
    step.update->loss_scale = loss_scale_after(batch - first);
    give_slopes(step, step_totals, rows_in(training_, batch));
    count_calls(batch);
    own = run_own_batch(step);
  }
  const std::vector<std::vector<Tensor>> reports = world_.share(own);
  const auto overflowed = std::ranges::find_if(owners, [&](int owner) { return reports[owner][0].at(0).integer == 0; });
  const int64_t kept = overflowed - owners.begin();
  sharing_.gradients->end_round(kept);
  count_calls(first + kept);

  int64_t rows_done = 0;
  for (const int owner : std::span(owners).first(kept)) {
    const int64_t rows = rows_in(training_, progress.batches);
    const std::span results = std::span(reports[owner]).subspan(1);
    combiner_.add_batch(progress.totals, {results.begin(), results.end()}, rows);
    follow_state(results.subspan(training_call_.intermediates.size()), rows);
    count_finite_batch();
    ++progress.batches;
    rows_done += rows;
  }
  if (overflowed != owners.end() && !halve_loss_scale()) {
    if (*overflowed == world_.rank()) {
      step.call.state_part = StatePart::Whole;
      fail_not_finite(step, fmt::format("epoch {}, batch {}", progress.epochs() + 1, progress.batches + 1));
    }
    world_.any(false);  // Only that process has the rows to find the cause in, and its failure ends this wait.
  }
  return rows_done;
}

}  // namespace gradc::train
