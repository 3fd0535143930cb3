// Fits a graph's params to a data set: epochs of batches, each one launch, with validation and checkpoints between.
#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "mpi/world.h"
#include "optim/lr_schedule.h"
#include "support/error.h"
#include "train/checkpoint.h"
#include "train/feed.h"
#include "train/shared_gradients.h"
#include "train/shuffle.h"

namespace gradc::train {

struct EarlyStopping {
  int64_t patience = 1;  // The epochs without a new best that end the run.
  std::string metric{};  // The loss when empty. Its validation value counts, where there is one.
  bool maximize = false;
  double min_delta = 0;

  std::string monitor() const { return (maximize ? "max:" : "min:") + metric; }
};

struct TrainOptions {
  int64_t epochs = 1;
  std::optional<int64_t> batch_size{};
  int64_t accumulate = 1;  // Batches to a step.
  bool shuffle = true;
  bool drop_last = false;
  NamedSpecs validation{};
  double validation_split = 0;
  std::optional<int64_t> data_memory{};
  Call call{};
  optim::Update update{};
  optim::Schedule schedule{};
  std::optional<EarlyStopping> early_stopping{};
  std::filesystem::path checkpoint{};  // Written after each epoch, and when the run is interrupted.
  int64_t checkpoint_every = 0;        // In steps, as well.
  std::filesystem::path resume{};
  // The settings as the user wrote them, for RunIdentity.
  Json::Object tuning{};
  Json::Object other_settings{};
  // The processes that share out the batches, if there are others. Each has a Trainer, and the first writes
  // checkpoints.
  mpi::World* world = nullptr;
};

struct EpochCost {
  double seconds = 0;  // With validation.
  double rows_per_second = 0;
  Stats stats{};  // Of the training batches.
};

struct TrainListener {
  std::function<void(const Progress& progress, int64_t batches_per_epoch, int64_t rows)> after_batch;
  std::function<void(const EpochRecord& record, const EpochCost& cost)> after_epoch;
  std::function<bool()> is_interrupted;
  Note note;
};

class Trainer {
 public:
  enum class Ending : uint8_t { Finished, StoppedEarly, Interrupted };

  // Checks the data, the options and the checkpoint to resume from. It writes nothing.
  Trainer(const Model& model, const std::shared_ptr<DevicePool>& devices, const SessionOptions& session,
          TrainOptions options, TrainListener listener);

  // A loss or gradient that is not finite fails with ErrorKind::Mismatch, and changes no param.
  Ending run();

  const Progress& progress() const { return state_.progress; }
  PartialMetrics metrics_so_far() const;  // Of the current epoch.
  NamedTensors learned();                 // The params and state: under early stopping, the best epoch's.
  const Headings& headings() const { return identity_.headings; }

 private:
  // The rows of one of the feed's sets at these positions of `split_`.
  struct Part {
    size_t set = 0;
    int64_t first = 0;
    int64_t count = 0;
  };

  struct Range {
    int64_t first = 0;
    int64_t end = 0;
  };
  // How the batches of a step run apart. With no `gradients`, each adds to a sum on the device.
  struct Sharing {
    std::unique_ptr<SharedGradients> gradients{};
    bool draws_random = false;
    bool folds_state = false;
    bool takes_turns = false;  // A batch needs the state that the one before it leaves.
  };
  using OnOwnBatch = std::function<void(int64_t batch, const Step& step, const CallResult& result)>;

  std::vector<Dataset> load(Batching& batching);
  void allow_batch_sizes();
  void check_batch_sizes();
  void check_memory(DevicePool& devices);
  RunIdentity identity(const Model& model, const Batching& batching);
  void resume();

  void choose_metrics();
  void add_loss(const rows::RowFlow& flow);
  void add_metric(const rows::RowFlow& flow, NodeId id, const std::string& name);
  [[noreturn]] void fail_to_accumulate(const Error& cause) const;
  Metrics metrics_of(const Totals& totals) const;
  Totals measure_step(const Shuffle& order);  // What the slopes of the current step depend on, over all its batches.
  void give_slopes(Step& step, const Totals& totals, int64_t rows);

  bool is_one_batch() const { return std::max(training_.count, validation_.count) <= batch_size_; }
  int64_t batches_in(const Part& part) const { return ceil_div(part.count, batch_size_); }
  int64_t rows_in(const Part& part, int64_t batch) const {
    return std::min(batch_size_, part.count - batch * batch_size_);
  }
  int64_t steps_per_epoch() const { return ceil_div(batches_in(training_), options_.accumulate); }
  double rate_at(int64_t step) const;
  Step step_for(const Call& call, const Part& part, const Shuffle& order, int64_t batch);
  optim::Update update_for(int64_t batch) const;
  Range current_step() const;  // Its batches.
  // Nothing if the loss is not scaled. Otherwise the scale after this many more batches with no overflow.
  std::optional<double> loss_scale_after(int64_t batches) const;
  void count_finite_batch();
  bool halve_loss_scale();  // False if there is none, or it is at its least.
  CallResult call_until_finite(Step& step, const Shuffle& order, int64_t rows);
  // These two return how many rows they took.
  int64_t train_batch(const Shuffle& order, const Totals& step_totals);
  int64_t train_round(const Shuffle& order, const Totals& step_totals);
  void apply_sum();
  bool train_epoch();
  std::optional<Metrics> validate();
  void track_best(const EpochRecord& record);
  bool is_out_of_patience() const;
  void save_checkpoint();
  void check_params();
  void check_loss(const Metrics& metrics, std::string_view rows) const;
  [[noreturn]] void fail_not_finite(const Step& step, const std::string& when);

  void plan_sharing();
  bool is_interrupted() { return world_.any(listener_.is_interrupted()); }
  // The taps of as many of `batches` as there are processes, from a call that changes no state.
  std::vector<std::vector<Tensor>> measure_round(const Call& call, const Part& part, const Shuffle& order,
                                                 Range batches, bool draws_random, const OnOwnBatch& on_own);
  int owner_of(int64_t batch) const;
  std::vector<Tensor> run_own_batch(Step& step);
  void follow_state(std::span<const Tensor> report, int64_t rows);

  TrainOptions options_;
  TrainListener listener_;
  mpi::World alone_;
  mpi::World& world_ = options_.world != nullptr ? *options_.world : alone_;
  std::string model_path_;
  uint64_t seed_;
  std::optional<Feed> feed_;
  int64_t batch_size_ = 0;
  Shuffle split_;
  Part training_;
  Part validation_;
  Call training_call_;
  Call validation_call_;
  Call slope_call_;
  bool slopes_draw_random_ = false;
  bool validation_draws_random_ = false;
  std::vector<std::string> metric_names_;
  Combiner combiner_;     // With a value for each metric.
  size_t loss_taps_ = 0;  // How many of its first taps the loss has.
  bool is_loss_combined_ = true;
  EpochCost cost_;
  RunIdentity identity_;
  Checkpoint state_;
  Sharing sharing_;
};

}  // namespace gradc::train
