// gradc train
#include <algorithm>
#include <array>
#include <cmath>
#include <exception>

#include "data_flags.h"
#include "finetune/adapters.h"
#include "finetune/saved_adapters.h"
#include "interrupt.h"
#include "lora_flags.h"
#include "mpi_run.h"
#include "optimizer_flags.h"
#include "output.h"
#include "progress_bar.h"
#include "results.h"
#include "runtime/saved_params.h"
#include "runtime/software_device.h"
#include "support/files.h"
#include "support/text.h"
#include "tensor_io/tensor_file.h"
#include "train/curves.h"
#include "train/trainer.h"
#include "train_files.h"

namespace gradc::cli {
namespace {

// With the optimizer's settings, and those that fix the order of the rows.
constexpr std::array<std::string_view, 15> kRememberedFlags = {
    "--epochs", "--drop-last", "--patience",  "--monitor", "--min-delta", "--checkpoint-every",
    "--dim",    "--header",    "--no-header", "--output",  "--dump",      "--loss",
    "--lora",   "--lora-on",   "--lora-alpha"};

std::string format_metrics(const train::Metrics& metrics, std::string_view prefix) {
  std::string text;
  for (const auto& [name, value] : metrics) text += fmt::format("{}{} {:#.4g}  ", prefix, printable(name), value);
  return text;
}

class Train : public Command {
 public:
  std::vector<Flag> flags() override {
    std::vector<Flag> own = {
        Flag{"--epochs", &options_.epochs, "N", "Passes over the data, those of a resumed run included (default 1)"}
            .at_least(0),
        Flag{"--accumulate", &options_.accumulate, "N", "Batches whose gradients make one step (default 1)"}.at_least(
            1),
        {"--mpi", &mpi_, "", "Share out each step's batches among the processes of mpirun or srun"},
        {"--no-shuffle", &no_shuffle_, "", "Keep the rows in order"},
        {"--drop-last", &options_.drop_last, "", "Leave out a short last batch"},
        {"--validation", &validation_, "NAME=FILE", "Give an input's validation data"},
        Flag{"--validation-split", &options_.validation_split, "F", "Validate on this fraction of the rows"}.between(
            0, std::nextafter(1.0, 0.0), "a fraction from 0 to below 1"),
        Flag{"--data-memory", &data_mib_, "MIB", "Stream data larger than this (default: half a GPU's memory, or 256)"}
            .at_least(0),
        Flag{"--patience", &patience_, "EPOCHS", "Stop after this many epochs with no new best, and save the best"}
            .at_least(1),
        {"--monitor", &monitor_, "min|max:NAME", "The metric that --patience watches (default: the loss)"},
        Flag{"--min-delta", &min_delta_, "X", "The least change that counts as a new best (default 0)"}.at_least(0),
        {"--output", &outputs_, "NAME", "Show this metric, and not the graph's one-element outputs"},
        Flag{"--checkpoint-every", &options_.checkpoint_every, "STEPS", "Write the checkpoint this often too"}.at_least(
            0),
        {"--unset", &unset_, "FLAG", "Do not take this setting, such as 'freeze', from the checkpoint"},
    };
    std::ranges::move(files_.flags(), std::inserter(own, own.end() - 2));
    return data_.flags("the graph's, or 32") + own + lora_.flags() + optimizer_.flags();
  }

  ExitStatus run() override {
    if (!mpi_) return fit();
    return run_under_mpi(data_.graph, [this](mpi::World& world) {
      options_.world = &world;
      return fit();
    });
  }

 private:
  ExitStatus fit() {
    const std::shared_ptr<DevicePool> devices = data_.graph.device_pool();
    files_.find_checkpoint();
    take_saved_settings();
    settle_options();
    if (options_.world != nullptr && !options_.world->leads())
      files_.save = files_.checkpoint = files_.plot = "";  // One process writes.
    const auto model = std::make_shared<Model>(load());
    SessionOptions session = data_.session_options(*model);
    finetune::record_frozen_weights(*model, session);
    Metadata metadata = saved_metadata(*model, {});  // The same, whether or not there are checkpoints.
    if (!files_.checkpoint.empty() || !files_.resume.empty())
      finetune::fingerprint_frozen_weights(*model, session, files_.resume);
    if (!files_.resume.empty()) add_saved_headings(files_.resume, session.tables.headings);
    options_.validation = data_.supplies("--validation", validation_, *model, session.dims);
    files_.check_inputs_are_kept(*model, data_.graph.params, data_.data_files(*model, validation_));
    train::Trainer& trainer = trainer_.emplace(*model, devices, session, options_, listener());
    files_.check_work_is_kept(*model, data_.graph.params);
    device_ = devices->get(session.device)->info();
    note_adapters(*model);

    catch_interrupts();
    train::Trainer::Ending ending{};
    try {
      ending = trainer.run();
    } catch (const Error&) {
      bar_.clear();
      plot(trainer.progress());
      throw;
    }
    bar_.clear();
    const std::string saved = files_.save_path(ending != train::Trainer::Ending::Interrupted);
    metadata.merge(headings_metadata(trainer.headings()));
    if (!saved.empty()) write_tensors(saved, trainer.learned(), metadata);
    plot(trainer.progress());
    report(ending, trainer.progress(), saved);
    if (output_failure_ && !is_interrupted()) std::rethrow_exception(output_failure_);
    return ending == train::Trainer::Ending::Interrupted ? interrupted_status() : ExitStatus::Success;
  }

  Model load() {
    std::vector<std::string> adapter_files = data_.graph.params;
    if (!files_.resume.empty()) adapter_files.push_back(files_.resume);
    return data_.model_with(adapter_files, [&](Model& model) { lora_.adapt(model, options_.update); });
  }

  void take_saved_settings() {
    if (files_.resume.empty()) {
      if (!unset_.empty() && !files_.auto_resume) fail("--unset needs --resume");
      return;
    }
    const Json saved = train::saved_settings(files_.resume);
    const std::vector<Flag> all = flags();
    std::set<std::string> settled = given;
    for (const std::string& name : unset_) {
      const std::string flag = name.starts_with("--") ? name : "--" + name;
      if (std::ranges::count(all, flag, &Flag::name) == 0) fail("--unset: there is no flag {}", in_quotes(flag));
      settled.insert(flag);
    }
    // The flags that a setting needs come before it.
    for (const Flag& flag : all) {
      const Json* value = flag.is_positional() ? nullptr : saved.find(key_of(flag.name));
      if (value == nullptr || settled.contains(flag.name) || !still_applies(flag.name, saved)) continue;
      within(printable(files_.resume), [&] { flag.set_value(*value); });
    }
  }

  bool still_applies(const std::string& flag, const Json& saved) const {
    if (flag == "--header" || flag == "--no-header")
      return !given.contains("--header") && !given.contains("--no-header");
    if (flag == "--monitor" || flag == "--min-delta") return patience_.has_value();
    if (flag == "--lora-on" || flag == "--lora-alpha") return lora_.rank.has_value();
    if (flag == "--checkpoint-every") return !files_.checkpoint.empty();
    const bool is_of_optimizer = std::ranges::count(optimizer_.flags(), flag, &Flag::name) > 0;
    return !is_of_optimizer || optimizer_.still_applies(key_of(flag), saved);
  }

  void settle_options() {
    if (options_.validation_split > 0 && !validation_.empty())
      fail("give --validation or --validation-split, not both");
    if (options_.checkpoint_every > 0 && files_.checkpoint.empty()) fail("--checkpoint-every needs --checkpoint");
    options_.batch_size = data_.batch_size;
    options_.shuffle = !no_shuffle_;
    if (data_mib_) options_.data_memory = *data_mib_ << 20;
    options_.call = data_.graph.call();
    if (!outputs_.empty()) options_.call.outputs = outputs_;
    options_.update = optimizer_.update();
    options_.schedule = optimizer_.schedule();
    options_.early_stopping = early_stopping();
    options_.checkpoint = files_.checkpoint;
    options_.resume = files_.resume;
    options_.tuning = optimizer_.settings(options_.epochs);
    options_.tuning.emplace_back("matmul_precision", data_.graph.matmul_precision);
    for (const Flag& flag : flags()) {
      if (std::ranges::count(kRememberedFlags, flag.name) > 0)
        options_.other_settings.emplace_back(key_of(flag.name), flag.value());
    }
  }

  std::optional<train::EarlyStopping> early_stopping() const {
    if (!patience_ && (!monitor_.empty() || min_delta_ != 0)) fail("--monitor and --min-delta need --patience");
    if (!patience_) return std::nullopt;
    if (monitor_.empty()) return train::EarlyStopping{.patience = *patience_, .min_delta = min_delta_};
    if (!monitor_.starts_with("min:") && !monitor_.starts_with("max:")) {
      fail("--monitor must say which way is better: min:{0} or max:{0}", printable(monitor_));
    }
    return train::EarlyStopping{*patience_, monitor_.substr(4), monitor_.starts_with("max:"), min_delta_};
  }

  train::TrainListener listener() {
    const auto after_batch = [this](const train::Progress& progress, int64_t batches, int64_t rows) {
      const double part = static_cast<double>(progress.batches) / static_cast<double>(batches);
      bar_.advance(rows, (static_cast<double>(progress.epochs()) + part) / static_cast<double>(options_.epochs), [&] {
        return ProgressBar::Text{title(progress.epochs() + 1), part,
                                 format_metrics(trainer_.value().metrics_so_far().values, "")};
      });
    };
    // Ctrl-C ends a pipe's reader too. The run then stops as it does for the signal, so that its work is saved.
    const auto after_epoch = [this](const train::EpochRecord& record, const train::EpochCost& cost) {
      try {
        show(record, cost);
      } catch (const Error&) {
        output_failure_ = std::current_exception();
      }
    };
    return {after_batch, after_epoch, [this] { return is_interrupted() || output_failure_; },
            [](const std::string& line) { write_note("gradc: " + line); }};
  }

  std::string title(int64_t epoch) const {
    return fmt::format("epoch {:>{}}/{}", epoch, std::to_string(options_.epochs).size(), options_.epochs);
  }

  void show(const train::EpochRecord& record, const train::EpochCost& cost) {
    bar_.clear();
    if (data_.graph.json) {
      Json line = train::to_json(record);
      line.set("seconds", cost.seconds);
      line.set("rows_per_second", cost.rows_per_second);
      line.set("stats", stats_json(cost.stats));
      mark_software(line, device_);
      return write_output(line.dump() + "\n");
    }
    write_output(fmt::format("{}  {}{}lr {:.3g}  {}  {}\n{}", styled(Style::Bold, title(record.epoch)),
                             format_metrics(record.training, ""), format_metrics(record.validation, "val_"), record.lr,
                             format_microseconds(cost.seconds * 1e6), format_rate(cost.rows_per_second),
                             data_.graph.stats ? format_stats(cost.stats) + software_line(device_) : ""));
  }

  void plot(const train::Progress& progress) const {
    if (!files_.plot.empty() && !progress.history.empty()) write_file(files_.plot, train::curves_svg(progress.history));
  }

  void report(train::Trainer::Ending ending, const train::Progress& progress, const std::string& saved) const {
    if (ending == train::Trainer::Ending::StoppedEarly)
      write_note(fmt::format("stopped early, after epoch {}", progress.epochs()));
    if (ending == train::Trainer::Ending::Interrupted) {
      write_note(fmt::format("interrupted in epoch {}, after batch {}{}", progress.epochs() + 1, progress.batches,
                             files_.checkpoint.empty() ? "" : ": go on with --resume " + printable(files_.checkpoint)));
    }
    if (const auto& best = progress.best) {
      write_note(fmt::format("the best epoch is {}, with {} {:.4g}", best->epoch, printable(best->monitor.substr(4)),
                             best->value));
    }
    if (saved != files_.save) write_note(printable(files_.save) + " is left as it was, since this run did not finish");
    if (!saved.empty()) write_note("saved " + printable(saved));
  }

  DataFlags data_;
  LoraFlags lora_;
  OptimizerFlags optimizer_;
  train::TrainOptions options_;
  bool mpi_ = false;
  bool no_shuffle_ = false;
  std::vector<std::string> validation_;
  std::optional<int64_t> data_mib_;
  std::optional<int64_t> patience_;
  std::string monitor_;
  double min_delta_ = 0;
  std::vector<std::string> outputs_;
  std::vector<std::string> unset_;
  TrainFiles files_;
  DeviceInfo device_;
  ProgressBar bar_;
  std::optional<train::Trainer> trainer_;
  std::exception_ptr output_failure_;
};

}  // namespace

const CommandRow kTrain{
    "train",
    make_command<Train>,
    "Fit a graph's params to data files",
    {"gradc train model.json --input x=x.npy --input labels=labels.npy --epochs 5 --save p.safetensors",
     "gradc train model.json --input x=x.npy --input labels=labels.npy --validation-split 0.1 --patience 3",
     "gradc train graphs/byte_transformer.json --text text=book.txt --checkpoint run.safetensors",
     "gradc train model.onnx --loss cross_entropy:logits --input data.npz --train-only classifier --save p.safetensors",
     "gradc train model.gguf --tokens-file ids.txt --lora 8 --batch-size 4 --save adapters.safetensors"}};

}  // namespace gradc::cli
