// What a Trainer reports, and what it differentiates when a step takes several batches.
#include <algorithm>

#include "support/error.h"
#include "support/text.h"
#include "train/checks.h"
#include "train/trainer.h"

namespace gradc::train {

using rows::RowFlow;
using rows::RowUse;

void Trainer::choose_metrics() {
  const Model& model = feed_->session().model();
  std::vector<std::string> names = requested_outputs(model, options_.call);
  std::erase(names, model.loss);
  names.insert(names.begin(), model.loss.value());
  Call call = options_.call;
  call.dumps.clear();
  call.training = call.advances_state = false;
  call.outputs = names;
  feed_->check_batch_size(call, batch_size_, fmt::format("check the graph and {}", Option::BatchSize));
  const RowFlow flow = feed_->row_flow(call, batch_size_);
  check_broadcasts(flow, flow.output(0), feed_->sets()[0]);
  add_loss(flow);
  loss_taps_ = combiner_.taps().size();
  for (size_t i = 1; i < names.size(); ++i) {
    const NodeId id = flow.output(i);
    const bool is_asked_for = std::ranges::count(options_.call.dumps, names[i]) > 0 ||
                              (options_.call.outputs && std::ranges::count(*options_.call.outputs, names[i]) > 0);
    if (flow.graph()[id].size() == 1 && flow[id].kind != RowUse::Kind::PerRow) {
      add_metric(flow, id, names[i]);
    } else if (is_asked_for) {
      fail("{} cannot be shown as a metric, which is one number for all rows: see it with gradc predict",
           in_quotes(names[i]));
    }
  }
  try {
    if (is_loss_combined_) combiner_.differentiate();
  } catch (const Error& error) {
    if (options_.accumulate > 1) fail_to_accumulate(error);
  }

  call.outputs.emplace();
  call.intermediates = combiner_.taps();
  training_call_ = validation_call_ = slope_call_ = call;
  training_call_.training = training_call_.advances_state = true;
  slope_call_.training = true;
  slope_call_.intermediates = combiner_.slope_taps();
  if (!slope_call_.intermediates.empty()) {
    slopes_draw_random_ = feed_->program(slope_call_, batch_size_).signature.draws_random;
  }
  if (validation_.count > 0)
    validation_draws_random_ = feed_->program(validation_call_, batch_size_).signature.draws_random;
  if (auto& stopping = options_.early_stopping) {
    if (stopping->metric.empty()) stopping->metric = names[0];
    if (std::ranges::count(metric_names_, stopping->metric) > 0) return;
    fail("{}: {} is not one of the one-element outputs, which are {}", Option::Monitor, in_quotes(stopping->metric),
         printable(join(metric_names_, ", ")));
  }
}

void Trainer::add_loss(const RowFlow& flow) {
  const std::string& name = metric_names_.emplace_back(feed_->session().model().loss.value());
  const NodeId id = flow.output(0);
  const Node& loss = flow.graph()[id];
  // A batch of one row may have that row's loss. Any other shape or dtype is refused by the first step.
  if (flow[id].kind == RowUse::Kind::PerRow || loss.size() != 1 || !is_float(loss.dtype)) {
    return combiner_.add_mean(name, loss.dtype);
  }
  try {
    combiner_.add(flow, id);
  } catch (const Error& error) {
    // Such as a contrastive loss. It has no value but on a batch, and that is what each step lowers.
    if (options_.accumulate > 1) fail_to_accumulate(error);
    is_loss_combined_ = false;
    combiner_ = {};
    combiner_.add_mean(name, loss.dtype);
    if (is_one_batch()) return;
    listener_.note(fmt::format("note: the loss is shown as its mean over the batches, since {}", error.what()));
  }
}

void Trainer::add_metric(const RowFlow& flow, NodeId id, const std::string& name) {
  metric_names_.push_back(name);
  if (flow[id].kind == RowUse::Kind::None || is_one_batch()) return combiner_.add_mean(name, DType::F64);
  try {
    combiner_.add(flow, id);
  } catch (const Error& error) {
    fail("the metric {} cannot be computed in batches: {}; name the metrics to show with {}", in_quotes(name),
         error.what(), Option::Output);
  }
}

void Trainer::fail_to_accumulate(const Error& cause) const {
  fail("{} cannot give the gradient of one large batch for the loss {}: {}; raise {} in its place", Option::Accumulate,
       in_quotes(metric_names_[0]), cause.what(), Option::BatchSize);
}

Metrics Trainer::metrics_of(const Totals& totals) const {
  Metrics metrics;
  if (totals.rows == 0) return metrics;
  for (const reference::Array& value : combiner_.values(totals)) {
    metrics.emplace_back(metric_names_[metrics.size()],
                         is_float(value.dtype()) ? value[0].real : static_cast<double>(value[0].integer));
  }
  return metrics;
}

PartialMetrics Trainer::metrics_so_far() const {
  const Progress& progress = state_.progress;
  if (progress.totals.rows == 0) return progress.earlier;
  PartialMetrics both{metrics_of(progress.totals), progress.totals.rows + progress.earlier.rows};
  const double share = static_cast<double>(progress.earlier.rows) / static_cast<double>(both.rows);
  for (auto& [name, value] : both.values) {
    if (const double* earlier = find_metric(progress.earlier.values, name)) value += share * (*earlier - value);
  }
  return both;
}

// A pass of its own, which for a count of labels reads nothing but the labels. Its dropout masks are the step's.
Totals Trainer::measure_step(const Shuffle& order) {
  const int64_t batch = state_.progress.batches;
  const auto [first, end] = current_step();
  if (slope_call_.intermediates.empty())
    return {.rows = std::min(end * batch_size_, training_.count) - first * batch_size_};

  Session& session = feed_->session();
  const int64_t counter = slopes_draw_random_ ? session.random_counter() : 0;
  if (slopes_draw_random_) session.set_random_counter(counter - (batch - first));
  Totals totals;
  const auto count_cost = [&](int64_t, const Step&, const CallResult& result) { add_stats(cost_.stats, result.stats); };
  for (int64_t next = first; next < end;) {
    for (const auto& tapped :
         measure_round(slope_call_, training_, order, {next, end}, slopes_draw_random_, count_cost))
      combiner_.add_slope_batch(totals, tapped, rows_in(training_, next++));
  }
  if (slopes_draw_random_) session.set_random_counter(counter);
  return totals;
}

void Trainer::give_slopes(Step& step, const Totals& totals, int64_t rows) {
  step.call.objective = combiner_.objective();
  step.slopes = combiner_.slopes(totals, rows);
}

}  // namespace gradc::train
