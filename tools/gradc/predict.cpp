// gradc predict
#include "train/predict.h"

#include <algorithm>

#include "data_flags.h"
#include "kept_work.h"
#include "progress_bar.h"
#include "results.h"
#include "runtime/first_statistics.h"
#include "support/file_guard.h"
#include "support/file_set.h"
#include "support/files.h"
#include "tensor_io/tensor_file.h"
#include "train/prediction_table.h"

namespace gradc::cli {
namespace {

constexpr int64_t kTokenRowsInBatch = 4;  // Each token has a logit for the whole vocabulary.

class Predict : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> own = {
        {"--output", &outputs_, "NAME", "Compute this, and not the graph's outputs that the data is enough for"},
        {"--out", &out_, "PATH", "Write results to a folder of .npy, a .safetensors or an .npz"},
        {"--csv", &csv_, "FILE", "Write a table with a line for each row"}};
    return data_.flags("the graph's if it is a number, 4 for --tokens-file, or 256") + own;
  }

  ExitStatus run() override {
    const GraphFlags& graph = data_.graph;
    const std::shared_ptr<DevicePool> devices = graph.device_pool();
    const auto model = std::make_shared<const Model>(data_.model_with(graph.params, [](Model&) {}));
    SessionOptions session = data_.session_options(*model);
    supply_first_statistics(*model, session, show_note);
    std::ranges::for_each(data_.data_files(*model), protect_input);
    ProgressBar bar;
    int64_t shown = 0;
    const auto after_batch = [&](int64_t done, int64_t rows) {
      const double part = static_cast<double>(done) / static_cast<double>(rows);
      bar.advance(done - shown, part, [&] { return ProgressBar::Text{"predict", part}; });
      shown = done;
    };
    train::PredictOptions options{data_.batch_size, graph.call(), after_batch, show_note};
    if (!data_.tokens_file.empty()) options.batch_size = data_.batch_size.value_or(kTokenRowsInBatch);
    if (!outputs_.empty()) options.call.outputs = outputs_;
    options.allows_random_params = graph.partial_params;
    options.before_batches = [&](const std::vector<std::string>& names) {
      check_tensor_output("--out", out_, names);
      check_output("--csv", csv_);
      check_holds_no_work("--csv", csv_);
    };
    if (!csv_.empty()) options.with_rows = [&](const std::vector<std::string>& names) { choose_columns(names); };
    CallResult result = train::predict(*model, devices, session, options);
    bar.clear();

    if (!csv_.empty()) write_table(*model, result.outputs);
    if (!csv_.empty() && out_.empty() && !graph.json) {
      // What is piped on is the table alone.
      if (is_appended_to(csv_)) return ExitStatus::Success;
      std::erase_if(result.outputs, [&](const auto& output) { return is_in_table(output.first); });
    }
    show_result(result, devices->get(session.device)->info(), graph, out_);
    return ExitStatus::Success;
  }

 private:
  void choose_columns(const std::vector<std::string>& with_rows) {
    if (with_rows.empty()) fail("--csv needs an output whose first axis is the rows: name one with --output");
    in_table_ = with_rows;
  }

  bool is_in_table(const std::string& output) const { return std::ranges::count(in_table_, output) > 0; }

  void write_table(const Model& model, NamedTensors outputs) const {
    std::erase_if(outputs, [&](const auto& output) { return !is_in_table(output.first); });
    write_file(csv_, train::format_predictions(model, outputs));
  }

  DataFlags data_;
  std::vector<std::string> outputs_;
  std::string out_;
  std::string csv_;
  std::vector<std::string> in_table_;
};

}  // namespace

const CommandRow kPredict{
    "predict",
    make_command<Predict>,
    "Run a data set through a graph in batches, and join the outputs",
    {"gradc predict model.json --params p.safetensors --input x=test.npy --out results",
     "gradc predict model.json --params p.safetensors --input new.csv --csv predictions.csv",
     "gradc predict model.json --params p.safetensors --input x=test.npy --input labels=y.npy --output accuracy"}};

}  // namespace gradc::cli
