// All that a Trainer settles and checks before its first step.
#include <algorithm>
#include <cmath>
#include <set>

#include "optim/optimizer.h"
#include "support/error.h"
#include "support/text.h"
#include "train/checks.h"
#include "train/trainer.h"

namespace gradc::train {
namespace {

constexpr int64_t kTrainingBatchSize = 32;

void check_has_params_to_train(const Model& model, const optim::Update& update) {
  std::vector<std::string_view> params;
  for (const TensorDecl& declared : model.tensors) {
    if (declared.role == Role::Param && is_float(declared.dtype)) params.emplace_back(declared.name);
  }
  optim::check_frozen_names(update, params);
  const auto is_frozen = [&](std::string_view name) {
    return model.tensor(std::string(name)).is_frozen || update.is_frozen(std::string(name));
  };
  if (std::ranges::all_of(params, is_frozen)) fail("there is no param to train");
}

// No step changes a quantised param, so a pattern that freezes only those has nothing left to do.
void pass_over_quantised(const Model& model, const Program& program, optim::Update& update, const Note& note) {
  std::set<std::string> quantised;
  for (const Slot& slot : program.slots) {
    if (slot.format && !traits_of(*slot.format).plain) quantised.insert(slot.name);
  }
  if (quantised.empty()) return;
  std::vector<std::string> others;
  for (const TensorDecl& declared : model.tensors) {
    if (declared.role == Role::Param && is_float(declared.dtype) && !quantised.contains(declared.name) &&
        !declared.is_frozen)
      others.push_back(declared.name);
  }
  std::erase_if(update.freeze, [&](const std::string& pattern) {
    optim::Update alone;
    alone.freeze = {pattern};
    return std::ranges::none_of(others, [&](const std::string& name) { return alone.is_frozen(name); });
  });
  const auto trained = std::ranges::count_if(others, [&](const std::string& name) { return !update.is_frozen(name); });
  if (trained == 0) fail("there is no param to train, since those that are quantised cannot be");
  // Those that the user chose not to train need no mention.
  std::erase_if(quantised, [&](const std::string& name) {
    return model.tensor(name).is_frozen || (!update.train_only.empty() && update.is_frozen(name));
  });
  if (!note || quantised.empty()) return;
  note(fmt::format("note: training {} param{}, and not the {} that {} quantised, such as {}", trained,
                   trained == 1 ? "" : "s", quantised.size(), quantised.size() == 1 ? "is" : "are",
                   in_quotes(*quantised.begin())));
}

Json::Object fingerprints_of(const Dataset& set) {
  Json::Object prints;
  for (const Column& column : set.columns) prints.emplace_back(column.input, column.fingerprint());
  return prints;
}

}  // namespace

Trainer::Trainer(const Model& model, const std::shared_ptr<DevicePool>& devices, const SessionOptions& session,
                 TrainOptions options, TrainListener listener)
    : options_(std::move(options)),
      listener_(std::move(listener)),
      model_path_(printable(model.path.native())),
      seed_(session.seed) {
  if (!model.loss) {
    fail("{}: the graph has no loss to train on: name a one-element value under \"loss\"{}", model_path_,
         hint(", or add one with {} OP:OUTPUT", Option::Loss));
  }
  within(model_path_, [&] { check_has_params_to_train(model, options_.update); });

  Batching batching = within(model_path_, [&] { return find_batching(model, session); });
  std::vector<Dataset> sets = within(model_path_, [&] { return load(batching); });
  const Feed::Reading reading = world_.size() == 1 ? Feed::Reading::EveryRowOften : Feed::Reading::SomeRowsOften;
  feed_.emplace(batching, std::move(sets), batch_size_, devices, reading, options_.data_memory);
  within(model_path_, [&] {
    allow_batch_sizes();
    choose_metrics();
    check_batch_sizes();
    const Program program = feed_->program(training_call_, batch_size_).program;
    pass_over_quantised(model, program, options_.update, listener_.note);
    for (const Dataset& set : feed_->sets()) check_data(set, model, program, feed_->session().dims());
  });
  identity_ = identity(model, batching);
  if (!options_.resume.empty()) resume();
  within(model_path_, [&] { plan_sharing(); });
  within(model_path_, [&] { check_memory(*devices); });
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

  std::vector<Dataset> sets = {load_dataset(batching, needed)};
  training_.count = sets[0].rows();
  if (!options_.validation.empty()) {
    sets.push_back(within(option_name(Option::Validation),
                          [&] { return load_validation(batching, options_.validation, sets[0]); }));
    validation_ = {1, 0, sets[1].rows()};
  } else if (options_.validation_split > 0) {
    const int64_t held = std::llround(options_.validation_split * static_cast<double>(training_.count));
    if (held == 0 || held == training_.count) {
      fail("{} {} of {} rows leaves one part empty", Option::ValidationSplit, options_.validation_split,
           training_.count);
    }
    if (options_.shuffle) split_ = Shuffle(training_.count, seed_, "validation split");
    training_.count -= held;
    validation_ = {0, training_.count, held};
  }

  std::vector<bool> is_held_out(sets[0].rows());
  for (int64_t row = training_.count; row < sets[0].rows(); ++row) is_held_out[split_[row]] = true;
  supply_statistics(batching, sets[0], is_held_out);

  batch_size_ = std::max<int64_t>(options_.batch_size.value_or(batching.own_size.value_or(kTrainingBatchSize)), 1);
  if (options_.drop_last && batch_size_ > training_.count) {
    fail("{} leaves none of {} rows in batches of {}", Option::DropLast, training_.count, batch_size_);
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

void Trainer::check_batch_sizes() {
  if (const int64_t last = training_.count % batch_size_; last > 0) {
    feed_->check_batch_size(training_call_, last,
                            fmt::format("leave the short last batch out with {}", Option::DropLast));
  }
  if (const int64_t last = validation_.count % batch_size_; last > 0) {
    feed_->check_batch_size(validation_call_, last, "validate on a whole number of batches");
  }
}

RunIdentity Trainer::identity(const Model& model, const Batching& batching) {
  RunIdentity run{graph_fingerprints(model),
                  {{kRowsKey, training_.count},
                   {"validation_split", options_.validation_split},
                   {"batch_size", batch_size_},
                   {"accumulate", options_.accumulate},
                   {"no_shuffle", !options_.shuffle},
                   {"seed", std::to_string(seed_)},
                   {"optimizer", name_of(options_.update.optimizer)}},
                  options_.tuning,
                  options_.other_settings};
  run.headings = batching.session.tables.headings;
  run.taps = combiner_.taps();
  // The rest takes a pass over the data.
  if (options_.checkpoint.empty() && options_.resume.empty() && world_.size() == 1) return run;
  run.data = fingerprints_of(feed_->sets()[0]);
  if (feed_->sets().size() > 1) run.validation = fingerprints_of(feed_->sets()[1]);
  const std::set<std::string> needed = needed_for(model, training_roots(model));
  for (const TensorDecl& declared : batching.model.tensors) {
    if (declared.role != Role::Input || batching.cuts(declared) || !needed.contains(declared.name)) continue;
    const Tensor whole = within(model_path_, [&] { return feed_->session().read(declared.name); });
    const Column one_row{declared.name, "", declared.dtype, whole.reshaped({1, whole.size()})};
    run.data.emplace_back(declared.name, one_row.fingerprint());
  }
  return run;
}

void Trainer::resume() {
  state_ = resume_from(options_.resume, identity_, feed_->session(), listener_.note);
  if (state_.progress.batches > batches_in(training_)) {
    fail("{}: the checkpoint's position is past the end of the data", printable(options_.resume.native()));
  }
  if (combiner_.fits(state_.progress.totals) && state_.progress.totals.rows > 0) {
    state_.progress.earlier = {};
  } else {
    state_.progress.totals = {};
  }
  const auto& best = state_.progress.best;
  const History& history = state_.progress.history;
  const bool watches_other_rows = !history.empty() && history.back().validation.empty() != (validation_.count == 0);
  if (best && (!options_.early_stopping || watches_other_rows || best->monitor != options_.early_stopping->monitor() ||
               state_.best.empty())) {
    state_.progress.best.reset();
    state_.best.clear();
  }
}

}  // namespace gradc::train
