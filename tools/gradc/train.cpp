// gradc train
#include <cmath>

#include "data_flags.h"
#include "flag_range.h"
#include "formats/tensor_file.h"
#include "interrupt.h"
#include "optimizer_flags.h"
#include "output.h"
#include "progress_bar.h"
#include "results.h"
#include "support/files.h"
#include "support/text.h"
#include "train/curves.h"
#include "train/trainer.h"

namespace gradc::cli {
namespace {

std::string format_metrics(const Metrics& metrics, std::string_view prefix) {
  std::string text;
  for (const auto& [name, value] : metrics) text += fmt::format("{}{} {:#.4g}  ", prefix, printable(name), value);
  return text;
}

class Train : public Command {
 public:
  std::string name() const override { return "train"; }
  std::string summary() const override { return "Fit a graph's params to data files"; }
  std::vector<std::string> examples() const override {
    return {"gradc train model.json --input x=x.npy --input labels=labels.npy --epochs 5 --save p.safetensors",
            "gradc train model.json --input x=x.npy --input labels=labels.npy --validation-split 0.1 --patience 3",
            "gradc train graphs/byte_transformer.json --text text=book.txt --checkpoint run.safetensors"};
  }
  std::vector<Flag> flags() override {
    std::vector<Flag> own = {
        {"--epochs", &options_.epochs, "N", "Passes over the data, those of a resumed run included (default 1)"},
        {"--accumulate", &options_.accumulate, "N", "Batches whose gradients make one step (default 1)"},
        {"--no-shuffle", &no_shuffle_, "", "Keep the rows in order"},
        {"--drop-last", &options_.drop_last, "", "Leave out a short last batch"},
        {"--validation", &validation_, "NAME=FILE", "Give an input's validation data"},
        {"--validation-split", &options_.validation_split, "F", "Validate on this fraction of the rows"},
        {"--data-memory", &data_mib_, "MIB", "Stream data larger than this (default: half a GPU's memory, or 256)"},
        {"--patience", &patience_, "EPOCHS", "Stop after this many epochs with no new best, and save the best"},
        {"--monitor", &monitor_, "min|max:NAME", "The metric that --patience watches (default: the loss)"},
        {"--min-delta", &min_delta_, "X", "The least change that counts as a new best (default 0)"},
        {"--save", &save_, "FILE", "Write the params and state to a .safetensors or .npz file"},
        {"--checkpoint", &checkpoint_, "FILE", "Write all that a run needs to go on, after each epoch and at Ctrl-C"},
        {"--checkpoint-every", &options_.checkpoint_every, "STEPS", "Write the checkpoint this often too"},
        {"--resume", &resume_, "FILE", "Go on from a checkpoint"},
        {"--plot", &plot_, "FILE.svg", "Draw the curves of the loss and the metrics"},
    };
    std::ranges::move(optimizer_.flags(), std::back_inserter(own));
    return data_.flags("the graph's, or 32", std::move(own));
  }

  ExitStatus run() override {
    const std::shared_ptr<DevicePool> devices = data_.graph.device_pool();
    settle_options();
    const std::shared_ptr<const Model> model = data_.graph.model();
    const SessionOptions session = data_.session_options(*model);
    options_.validation = data_.supplies("--validation", validation_, *model, session.dims);
    check_outputs(*model);
    Trainer trainer(*model, devices, session, options_, listener());

    catch_interrupts();
    Trainer::Ending ending{};
    try {
      ending = trainer.run();
    } catch (const Error&) {
      bar_.clear();
      plot(trainer.progress());
      throw;
    }
    bar_.clear();
    if (!save_.empty()) write_tensors(save_, trainer.learned());
    plot(trainer.progress());
    report(ending, trainer.progress());
    return ending == Trainer::Ending::Interrupted ? interrupted_status() : ExitStatus::Success;
  }

 private:
  void settle_options() {
    require_at_least("--epochs", options_.epochs, 0);
    require_at_least("--accumulate", options_.accumulate, 1);
    require_at_least("--checkpoint-every", options_.checkpoint_every, 0);
    require_at_least("--data-memory", data_mib_, 0);
    const double split = options_.validation_split;
    if (!(split >= 0 && split < 1)) fail("--validation-split takes a fraction from 0 to below 1, not {}", split);
    if (split > 0 && !validation_.empty()) fail("give --validation or --validation-split, not both");
    if (options_.checkpoint_every > 0 && checkpoint_.empty()) fail("--checkpoint-every needs --checkpoint");
    options_.batch_size = data_.batch_size;
    options_.shuffle = !no_shuffle_;
    if (data_mib_) options_.data_memory = *data_mib_ << 20;
    options_.call = data_.graph.call();
    options_.update = optimizer_.update();
    options_.schedule = optimizer_.schedule();
    options_.early_stopping = early_stopping();
    options_.checkpoint = checkpoint_;
    options_.resume = resume_;
    options_.tuning = optimizer_.settings(options_.epochs);
    options_.tuning.emplace_back("--matmul-precision", data_.graph.matmul_precision);
  }

  std::optional<EarlyStopping> early_stopping() const {
    require_at_least("--patience", patience_, 1);
    if (!patience_ && (!monitor_.empty() || min_delta_ != 0)) fail("--monitor and --min-delta need --patience");
    if (!patience_) return std::nullopt;
    if (!(min_delta_ >= 0)) fail("--min-delta takes 0 or more, not {}", min_delta_);
    if (monitor_.empty()) return EarlyStopping{.patience = *patience_, .min_delta = min_delta_};
    if (!monitor_.starts_with("min:") && !monitor_.starts_with("max:")) {
      fail("--monitor must say which way is better: min:{0} or max:{0}", printable(monitor_));
    }
    return EarlyStopping{*patience_, monitor_.substr(4), monitor_.starts_with("max:"), min_delta_};
  }

  void check_outputs(const Model& model) const {
    if (!save_.empty() && !save_.ends_with(".safetensors") && !save_.ends_with(".npz")) {
      fail("--save takes a .safetensors or .npz file, not {}", in_quotes(save_));
    }
    std::map<std::filesystem::path, std::string> written;
    for (const auto& [flag, path] : {std::pair{"--checkpoint", checkpoint_}, {"--save", save_}, {"--plot", plot_}}) {
      if (path.empty()) continue;
      data_.check_output(flag, path, false, model, validation_);
      std::error_code ignored;
      const auto [entry, is_new] =
          written.emplace(std::filesystem::weakly_canonical(std::filesystem::absolute(path), ignored), flag);
      if (!is_new) fail("{} and {} name the same file", entry->second, flag);
      if (path != checkpoint_ && std::filesystem::equivalent(path, resume_, ignored)) {
        fail("{} would replace the checkpoint that --resume names", flag);
      }
    }
  }

  TrainListener listener() {
    const auto after_batch = [this](const Progress& progress, int64_t batches, int64_t rows) {
      const double part = static_cast<double>(progress.batches) / static_cast<double>(batches);
      bar_.advance(rows, (static_cast<double>(progress.epochs()) + part) / static_cast<double>(options_.epochs), [&] {
        return ProgressBar::Text{title(progress.epochs() + 1), part, format_metrics(progress.sums.means(), "")};
      });
    };
    return {after_batch, [this](const EpochRecord& record, const EpochCost& cost) { show(record, cost); },
            is_interrupted, [](const std::string& line) { write_note("gradc: " + line); }};
  }

  std::string title(int64_t epoch) const {
    return fmt::format("epoch {:>{}}/{}", epoch, std::to_string(options_.epochs).size(), options_.epochs);
  }

  void show(const EpochRecord& record, const EpochCost& cost) {
    bar_.clear();
    if (data_.graph.json) {
      Json line = to_json(record);
      line.set("seconds", cost.seconds);
      line.set("rows_per_second", cost.rows_per_second);
      line.set("stats", stats_json(cost.stats));
      return write_output(line.dump() + "\n");
    }
    write_output(fmt::format("{}  {}{}lr {:.3g}  {}  {}\n{}", styled(Style::Bold, title(record.epoch)),
                             format_metrics(record.training, ""), format_metrics(record.validation, "val_"), record.lr,
                             format_microseconds(cost.seconds * 1e6), format_rate(cost.rows_per_second),
                             data_.graph.stats ? format_stats(cost.stats) : ""));
  }

  void plot(const Progress& progress) const {
    if (!plot_.empty() && !progress.history.empty()) write_file(plot_, curves_svg(progress.history));
  }

  void report(Trainer::Ending ending, const Progress& progress) const {
    if (ending == Trainer::Ending::StoppedEarly)
      write_note(fmt::format("stopped early, after epoch {}", progress.epochs()));
    if (ending == Trainer::Ending::Interrupted) {
      write_note(fmt::format("interrupted in epoch {}, after batch {}{}", progress.epochs() + 1, progress.batches,
                             checkpoint_.empty() ? "" : ": go on with --resume " + printable(checkpoint_)));
    }
    if (const auto& best = progress.best) {
      write_note(fmt::format("the best epoch is {}, with {} {:.4g}", best->epoch, printable(best->monitor.substr(4)),
                             best->value));
    }
    if (!save_.empty()) write_note("saved " + printable(save_));
  }

  DataFlags data_;
  OptimizerFlags optimizer_;
  TrainOptions options_;
  bool no_shuffle_ = false;
  std::vector<std::string> validation_;
  std::optional<int64_t> data_mib_;
  std::optional<int64_t> patience_;
  std::string monitor_;
  double min_delta_ = 0;
  std::string save_;
  std::string checkpoint_;
  std::string resume_;
  std::string plot_;
  ProgressBar bar_;
};

}  // namespace

std::unique_ptr<Command> train_command() { return std::make_unique<Train>(); }

}  // namespace gradc::cli
