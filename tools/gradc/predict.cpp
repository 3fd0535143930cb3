// gradc predict
#include "train/predict.h"

#include <algorithm>

#include "data_flags.h"
#include "output.h"
#include "progress_bar.h"
#include "results.h"
#include "support/file_guard.h"
#include "tensor_io/tensor_file.h"

namespace gradc::cli {
namespace {

class Predict : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> own = {
        {"--output", &outputs_, "NAME", "Compute this, and not the graph's outputs that the data is enough for"},
        {"--out", &out_, "PATH", "Write results to a folder of .npy, a .safetensors or an .npz"}};
    return data_.flags("the graph's if it is a number, or 256") + own;
  }

  ExitStatus run() override {
    const GraphFlags& graph = data_.graph;
    const std::shared_ptr<DevicePool> devices = graph.device_pool();
    const std::shared_ptr<const Model> model = graph.model();
    const SessionOptions session = data_.session_options(*model);
    std::ranges::for_each(data_.data_files(*model), protect_input);
    ProgressBar bar;
    int64_t shown = 0;
    const auto after_batch = [&](int64_t done, int64_t rows) {
      const double part = static_cast<double>(done) / static_cast<double>(rows);
      bar.advance(done - shown, part, [&] { return ProgressBar::Text{"predict", part}; });
      shown = done;
    };
    train::PredictOptions options{data_.batch_size, graph.call(), after_batch,
                                  [](const std::string& line) { write_note("gradc: " + line); }};
    if (!outputs_.empty()) options.call.outputs = outputs_;
    options.allows_random_params = graph.partial_params;
    options.before_batches = [&](const std::vector<std::string>& names) { check_tensor_output("--out", out_, names); };
    const CallResult result = train::predict(*model, devices, session, options);
    bar.clear();

    show_result(result, devices->get(session.device)->info(), graph, out_);
    return ExitStatus::Success;
  }

 private:
  DataFlags data_;
  std::vector<std::string> outputs_;
  std::string out_;
};

}  // namespace

const CommandRow kPredict{
    "predict",
    make_command<Predict>,
    "Run a data set through a graph in batches, and join the outputs",
    {"gradc predict model.json --params p.safetensors --input x=test.npy --out results",
     "gradc predict model.json --params p.safetensors --input x=test.npy --input labels=y.npy --output accuracy"}};

}  // namespace gradc::cli
