// All that a Trainer settles and checks before its first step.
#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "support/text.h"
#include "train/check_data.h"
#include "train/trainer.h"

namespace gradc {
namespace {

constexpr int64_t kTrainingBatchSize = 32;

std::vector<std::string> one_element_outputs(const Program& program, const std::vector<std::string>& names) {
  std::vector<std::string> found;
  for (size_t i = 0; i < names.size(); ++i) {
    if (program.graph[program.outputs[i]].size() == 1) found.push_back(names[i]);
  }
  return found;
}

}  // namespace

Trainer::Trainer(const Model& model, const std::shared_ptr<DevicePool>& devices, const SessionOptions& session,
                 TrainOptions options, TrainListener listener)
    : options_(std::move(options)), listener_(std::move(listener)), seed_(session.seed) {
  const std::string file = printable(model.path.native());
  const auto is_trained = [&](const TensorDecl& declared) {
    return declared.role == Role::Param && is_float(declared.dtype) && !options_.update.is_frozen(declared.name);
  };
  if (!model.loss) fail("{}: the graph has no loss to train on: name a one-element value under \"loss\"", file);
  if (std::ranges::none_of(model.tensors, is_trained)) fail("{}: there is no param to train", file);

  Batching batching = within(file, [&] { return find_batching(model, session); });
  std::vector<Dataset> sets = within(file, [&] { return load(batching); });
  feed_.emplace(batching, std::move(sets), batch_size_, options_.data_memory, devices);
  within(file, [&] {
    allow_batch_sizes();
    choose_metrics();
    check_batch_sizes();
    const Program program = feed_->program(training_call_, batch_size_);
    for (const Dataset& set : feed_->sets()) check_data(set, model, program, feed_->session().variables().dims());
  });
  identity_ = identity(model);
  if (!options_.resume.empty()) resume();
}

std::vector<Dataset> Trainer::load(Batching& batching) {
  const Model& model = batching.model;
  const std::set<std::string> for_training = needed_for(model, training_roots(model));
  std::set<std::string> needed = needed_for(model, requested_outputs(model, options_.call));
  // An input with no value is missed only by a call that needs it, and most outputs are not metrics.
  std::erase_if(needed, [&](const std::string& name) {
    const Symbol& symbol = model.symbol(name);
    return symbol.is_tensor && std::holds_alternative<source::None>(model.tensors[symbol.index].source);
  });
  needed.insert(for_training.begin(), for_training.end());

  std::vector<Dataset> sets = {load_dataset(batching, needed, listener_.note)};
  training_.count = sets[0].rows();
  if (!options_.validation.empty()) {
    sets.push_back(within("--validation", [&] { return load_validation(batching, options_.validation, sets[0]); }));
    validation_ = {1, 0, sets[1].rows()};
  } else if (options_.validation_split > 0) {
    const int64_t held = std::llround(options_.validation_split * static_cast<double>(training_.count));
    if (held == 0 || held == training_.count) {
      fail("--validation-split {} of {} rows leaves one part empty", options_.validation_split, training_.count);
    }
    if (options_.shuffle) split_ = Shuffle(training_.count, seed_, "validation split");
    training_.count -= held;
    validation_ = {0, training_.count, held};
  }

  batch_size_ = std::max<int64_t>(options_.batch_size.value_or(batching.own_size.value_or(kTrainingBatchSize)), 1);
  if (options_.drop_last && batch_size_ > training_.count) {
    fail("--drop-last leaves none of {} rows in batches of {}", training_.count, batch_size_);
  }
  batch_size_ = std::min(batch_size_, training_.count);
  if (options_.drop_last) training_.count -= training_.count % batch_size_;
  options_.accumulate = std::min(options_.accumulate, batches_in(training_));
  return sets;
}

void Trainer::allow_batch_sizes() {
  const Model& model = feed_->session().model();
  Call call = options_.call;
  call.outputs = requested_outputs(model, call);
  call.dumps = training_roots(model);
  call.training = call.advances_state = false;
  feed_->allow_batch_sizes(call, {batch_size_, training_.count % batch_size_, validation_.count % batch_size_},
                           listener_.note);
}

void Trainer::choose_metrics() {
  const Model& model = feed_->session().model();
  std::vector<std::string> names = requested_outputs(model, options_.call);
  std::erase(names, model.loss);
  Call call = options_.call;
  call.dumps.clear();
  call.training = false;
  call.advances_state = false;
  call.outputs = names;
  feed_->check_batch_size(call, batch_size_, "check the graph and --batch-size");
  call.outputs = names = one_element_outputs(feed_->program(call, batch_size_), names);
  // In a batch of one row, an output for each row has one element too.
  if (batch_size_ == 1 && feed_->accepts(call, 2)) names = one_element_outputs(feed_->program(call, 2), names);
  names.insert(names.begin(), model.loss.value());

  call.outputs = names;
  training_call_ = validation_call_ = call;
  training_call_.training = training_call_.advances_state = true;
  if (auto& stopping = options_.early_stopping) {
    if (stopping->metric.empty()) stopping->metric = names[0];
    if (std::ranges::count(names, stopping->metric) > 0) return;
    fail("--monitor: {} is not one of the one-element outputs, which are {}", in_quotes(stopping->metric),
         printable(join(names, ", ")));
  }
}

void Trainer::check_batch_sizes() {
  if (const int64_t last = training_.count % batch_size_; last > 0) {
    feed_->check_batch_size(training_call_, last, "leave the short last batch out with --drop-last");
  }
  if (const int64_t last = validation_.count % batch_size_; last > 0) {
    feed_->check_batch_size(validation_call_, last, "validate on a whole number of batches");
  }
}

RunIdentity Trainer::identity(const Model& model) const {
  return {graph_fingerprint(model),
          {{"the number of training rows", training_.count},
           {"--validation-split", options_.validation_split},
           {"--batch-size", batch_size_},
           {"--accumulate", options_.accumulate},
           {"--no-shuffle", !options_.shuffle},
           {"--seed", std::to_string(seed_)},
           {"--optimizer", options_.update.optimizer}},
          options_.tuning};
}

void Trainer::resume() {
  Session& session = feed_->session();
  state_ = resume_from(options_.resume, identity_, session.model(), session.variables(), listener_.note);
  if (state_.progress.batches > batches_in(training_)) {
    fail("{}: the checkpoint's position is past the end of the data", printable(options_.resume.native()));
  }
  const auto& best = state_.progress.best;
  if (best &&
      (!options_.early_stopping || best->monitor != options_.early_stopping->monitor() || state_.best.empty())) {
    state_.progress.best.reset();
    state_.best.clear();
  }
}

}  // namespace gradc
