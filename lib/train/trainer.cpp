#include "train/trainer.h"

#include <chrono>
#include <cmath>

#include "diagnose/non_finite.h"
#include "support/text.h"

namespace gradc::train {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kGrowthInterval = 2000;  // As in PyTorch's GradScaler.
constexpr double kLeastLossScale = 0x1p-16;
constexpr std::string_view kSumOverflows = "the gradients overflow when they are summed";

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

}  // namespace

Trainer::Ending Trainer::run() {
  Progress& progress = state_.progress;
  while (progress.epochs() < options_.epochs) {
    if (is_out_of_patience()) return Ending::StoppedEarly;
    const Clock::time_point start = Clock::now();
    cost_ = {};
    const std::optional<Metrics> validation = train_epoch() ? validate() : std::nullopt;
    if (!validation) {
      if (sharing_.gradients && progress.batches % options_.accumulate != 0)
        sharing_.gradients->hand_over(feed_->session());
      save_checkpoint();
      return Ending::Interrupted;
    }
    cost_.seconds = seconds_since(start);
    const int64_t epoch = progress.epochs() + 1;
    const int64_t steps = epoch * steps_per_epoch();
    progress.history.push_back({epoch, steps, rate_at(steps - 1), metrics_so_far().values, *validation});
    progress.batches = 0;
    progress.totals = {};
    progress.earlier = {};
    track_best(progress.history.back());
    save_checkpoint();
    listener_.after_epoch(progress.history.back(), cost_);
  }
  return Ending::Finished;
}

double Trainer::rate_at(int64_t step) const {
  return options_.schedule.rate(options_.update.lr, step, steps_per_epoch(), options_.epochs);
}

Step Trainer::step_for(const Call& call, const Part& part, const Shuffle& order, int64_t batch) {
  std::vector<int64_t> chosen(rows_in(part, batch));
  for (int64_t i = 0; i < std::ssize(chosen); ++i) chosen[i] = split_[part.first + order[batch * batch_size_ + i]];
  return {.set = feed_->batch(part.set, chosen), .call = call};
}

optim::Update Trainer::update_for(int64_t batch) const {
  optim::Update update = options_.update;
  const int64_t group = batch / options_.accumulate;
  update.lr = rate_at(state_.progress.epochs() * steps_per_epoch() + group);
  update.skip_non_finite = true;
  if (options_.accumulate > 1) update.accumulate = optim::Accumulation::Add;
  return update;
}

Trainer::Range Trainer::current_step() const {
  const int64_t first = state_.progress.batches - state_.progress.batches % options_.accumulate;
  return {first, std::min(first + options_.accumulate, batches_in(training_))};
}

std::optional<double> Trainer::loss_scale_after(int64_t batches) const {
  if (training_call_.options.matmul_precision != MatmulPrecision::F16) return std::nullopt;
  const Progress& progress = state_.progress;
  const int64_t doublings = (progress.batches_at_scale % kGrowthInterval + batches) / kGrowthInterval;
  return std::ldexp(progress.loss_scale, static_cast<int>(doublings));
}

void Trainer::count_finite_batch() {
  const std::optional<double> next = loss_scale_after(1);
  if (!next) return;
  state_.progress.loss_scale = *next;
  ++state_.progress.batches_at_scale;
}

bool Trainer::halve_loss_scale() {
  if (loss_scale_after(0).value_or(0) <= kLeastLossScale) return false;
  state_.progress.loss_scale /= 2;
  state_.progress.batches_at_scale = 0;
  return true;
}

// An overflow changes nothing, so the batch is tried again at half the scale, and none is lost.
CallResult Trainer::call_until_finite(Step& step, const Shuffle& order, int64_t rows) {
  const Progress& progress = state_.progress;
  while (true) {
    step.update.value().loss_scale = loss_scale_after(0);
    CallResult result = feed_->session().call(step);
    add_stats(cost_.stats, result.stats);
    if (!result.skipped) return result;
    // With every label ignored the loss is 0 / 0, which is no fault: as in PyTorch, its gradient is zero.
    if (step.call.objective.empty() && !slope_call_.intermediates.empty()) {
      if (const Totals totals = measure_step(order); combiner_.counts_nothing(totals)) {
        give_slopes(step, totals, rows);
        continue;
      }
    }
    if (!halve_loss_scale())
      fail_not_finite(step, fmt::format("epoch {}, batch {}", progress.epochs() + 1, progress.batches + 1));
  }
}

int64_t Trainer::train_batch(const Shuffle& order, const Totals& step_totals) {
  Progress& progress = state_.progress;
  const int64_t rows = rows_in(training_, progress.batches);
  Step step = step_for(training_call_, training_, order, progress.batches);
  step.update = update_for(progress.batches);
  if (options_.accumulate > 1) give_slopes(step, step_totals, rows);
  combiner_.add_batch(progress.totals, call_until_finite(step, order, rows).intermediates, rows);
  count_finite_batch();
  ++progress.batches;
  return rows;
}

// A call of its own, and not part of the last batch's. A product may round in another way in a call that changes its
// weights, so that batch would differ from the same batch in a shared step.
void Trainer::apply_sum() {
  const Progress& progress = state_.progress;
  if (sharing_.gradients) sharing_.gradients->hand_over(feed_->session());
  Step step{.call = training_call_, .update = update_for(progress.batches - 1)};
  step.call.objective = combiner_.objective();
  step.call.advances_state = false;
  step.update->accumulate = optim::Accumulation::Apply;
  const CallResult result = feed_->session().call(step);
  add_stats(cost_.stats, result.stats);
  if (!result.skipped) return;
  throw Error(ErrorKind::Mismatch, fmt::format("{}: epoch {}, batch {}: the loss or a gradient is not finite: {}",
                                               model_path_, progress.epochs() + 1, progress.batches, kSumOverflows));
}

bool Trainer::train_epoch() {
  Progress& progress = state_.progress;
  const Clock::time_point start = Clock::now();
  // Every row can be drawn, so those that --drop-last leaves out differ from epoch to epoch.
  const int64_t drawn_from = feed_->sets()[0].rows() - (validation_.set == 0 ? validation_.count : 0);
  const Shuffle order =
      options_.shuffle ? Shuffle(drawn_from, seed_, fmt::format("epoch {}", progress.epochs())) : Shuffle();
  const int64_t batches = batches_in(training_);
  int64_t rows_done = 0;
  Totals step_totals;
  int64_t step_end = 0;
  while (progress.batches < batches) {
    if (is_interrupted()) return false;
    if (options_.accumulate > 1 && progress.batches >= step_end) {
      step_totals = measure_step(order);
      step_end = current_step().end;
    }
    const int64_t rows = sharing_.gradients ? train_round(order, step_totals) : train_batch(order, step_totals);
    if (rows == 0) continue;  // The round's first batch overflowed.
    rows_done += rows;
    if (options_.accumulate > 1 && progress.batches == step_end) apply_sum();

    const int64_t steps = progress.epochs() * steps_per_epoch() + progress.batches / options_.accumulate;
    const bool is_due = options_.checkpoint_every > 0 && steps % options_.checkpoint_every == 0;
    if (is_due && progress.batches % options_.accumulate == 0 && progress.batches < batches) save_checkpoint();
    listener_.after_batch(progress, batches, rows);
  }
  check_loss(metrics_so_far().values, "training");
  cost_.rows_per_second = static_cast<double>(rows_done) / seconds_since(start);
  return true;
}

std::optional<Metrics> Trainer::validate() {
  const auto check_finite = [&](int64_t batch, const Step& step, const CallResult& result) {
    if (!std::ranges::all_of(std::span(result.intermediates).first(loss_taps_),
                             [](const Tensor& part) { return numerics::is_finite(part); })) {
      fail_not_finite(step, fmt::format("epoch {}, validation batch {}", state_.progress.epochs() + 1, batch + 1));
    }
  };
  Session& session = feed_->session();
  const int64_t counter = validation_draws_random_ ? session.random_counter() : 0;
  Totals totals;
  for (Range left{0, batches_in(validation_)}; left.first < left.end;) {
    if (is_interrupted()) {
      // A resumed run validates from the start, and must draw the same numbers.
      if (validation_draws_random_) session.set_random_counter(counter);
      return std::nullopt;
    }
    for (const auto& tapped :
         measure_round(validation_call_, validation_, {}, left, validation_draws_random_, check_finite))
      combiner_.add_batch(totals, tapped, rows_in(validation_, left.first++));
  }
  const Metrics metrics = metrics_of(totals);
  check_loss(metrics, "validation");
  return metrics;
}

// Each batch's part of it was finite.
void Trainer::check_loss(const Metrics& metrics, std::string_view rows) const {
  if (metrics.empty() || std::isfinite(metrics[0].second)) return;
  throw Error(
      ErrorKind::Mismatch,
      fmt::format("{}: epoch {}: the loss {} over all {} rows is {}, as it is when every label is ignored", model_path_,
                  state_.progress.epochs() + 1, in_quotes(metrics[0].first), rows, metrics[0].second));
}

void Trainer::track_best(const EpochRecord& record) {
  const auto& stopping = options_.early_stopping;
  if (!stopping) return;
  const double* value = find_metric(record.validation.empty() ? record.training : record.validation, stopping->metric);
  std::optional<BestEpoch>& best = state_.progress.best;
  if (value == nullptr) return;  // The epoch was trained before the graph had this metric.
  if (best && !std::isnan(best->value)) {
    const double gain = stopping->maximize ? *value - best->value : best->value - *value;
    if (!(gain > stopping->min_delta)) return;
  }
  check_params();
  best = {stopping->monitor(), record.epoch, *value};
  state_.best = learned_tensors(feed_->session());
}

bool Trainer::is_out_of_patience() const {
  const auto& best = state_.progress.best;
  return best && options_.early_stopping && state_.progress.epochs() - best->epoch >= options_.early_stopping->patience;
}

void Trainer::save_checkpoint() {
  if (options_.checkpoint.empty() || !world_.leads()) return;
  check_params();
  write_checkpoint(options_.checkpoint, identity_, state_, metrics_so_far(), feed_->session());
}

NamedTensors Trainer::learned() {
  if (state_.progress.best) return state_.best;
  check_params();
  return learned_tensors(feed_->session());
}

// A finite gradient can still make an update overflow, which only the next step would notice.
void Trainer::check_params() {
  Session& session = feed_->session();
  for (const TensorDecl& declared : session.model().tensors) {
    if (declared.role != Role::Param || declared.is_frozen || options_.update.is_frozen(declared.name)) continue;
    if (numerics::is_finite(session.read(declared.name))) continue;
    throw Error(
        ErrorKind::Mismatch,
        fmt::format("{}: param {} is not finite, so nothing more is saved: lower {}, or {} it if it is meant to be so",
                    model_path_, in_quotes(declared.name), Option::LearningRate, Option::Freeze));
  }
}

void Trainer::fail_not_finite(const Step& step, const std::string& when) {
  Call call = step.call;
  call.outputs = metric_names_;
  call.intermediates = call.objective = {};
  call.grad = step.update.has_value();
  const std::optional<diagnose::Fault> fault = feed_->find_non_finite(call);
  // The search sees one batch's gradients, and not their sum or their norm.
  throw Error(ErrorKind::Mismatch,
              fmt::format("{}: {}: the loss or a gradient is not finite: {}", model_path_, when,
                          fault ? fault->headline() + feed_->trace_to_data(*fault) : std::string(kSumOverflows)));
}

}  // namespace gradc::train
