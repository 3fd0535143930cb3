// gradc tune
#include "autotune/autotune.h"
#include "graph_flags.h"
#include "output.h"
#include "progress_bar.h"
#include "runtime/made_up_inputs.h"
#include "runtime/software_device.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

class Tune : public Command {
 public:
  std::vector<Flag> flags() override {
    return graph_.flags({"--dump", "--eager", "--no-fuse", "--no-reuse", "--poison", "--trace", "--stats"});
  }

  ExitStatus run() override {
    if (graph_.device.empty()) graph_.device = "vulkan";
    diagnose::Trial trial{nullptr, graph_.device_pool()};
    trial.model = graph_.model();
    trial.session = graph_.session_options(*trial.model);
    trial.steps = {{.call = graph_.call()}};
    supply_made_up_inputs(trial);
    const DeviceInfo device = trial.devices->get(graph_.device)->info();
    const autotune::Tuning tuning = autotune::tune(trial, [&](const std::string& stage, double part) {
      bar_.advance(0, part, [&] { return ProgressBar::Text{stage, part}; });
    });
    bar_.clear();
    write_output(graph_.json ? as_json(tuning, device).dump() + "\n" : as_text(tuning, device));
    return ExitStatus::Success;
  }

 private:
  // The check against the reference opens sessions of its own.
  static void supply_made_up_inputs(diagnose::Trial& trial) {
    Session session(trial.model, trial.devices, trial.session);
    std::ranges::copy(make_up_inputs(session, trial.steps[0], show_note), std::back_inserter(trial.session.supplied));
    trial.session.dims = session.dims();
  }

  static Json as_json(const autotune::Tuning& tuning, const DeviceInfo& device) {
    Json::Array changed;
    for (const autotune::TunedProduct& each : tuning.changed) {
      changed.emplace_back(Json::Object{{"product", each.product},
                                        {"tile", each.choice.tile},
                                        {"splits", each.choice.splits},
                                        {"before_us", each.before_us},
                                        {"after_us", each.after_us}});
    }
    Json json = Json::Object{
        {"device", device.id},         {"products", Json::Array(tuning.products.begin(), tuning.products.end())},
        {"changed", changed},          {"before_us", tuning.before_us},
        {"after_us", tuning.after_us}, {"file", tuning.file.string()}};
    mark_software(json, device);
    return json;
  }

  static std::string as_text(const autotune::Tuning& tuning, const DeviceInfo& device) {
    if (tuning.products.empty()) return "The call has no product that is run in tiles, so there is nothing to tune.\n";
    if (tuning.changed.empty()) {
      return fmt::format("{}A call takes {}, and no other tiles make it faster.\n", software_line(device),
                         format_microseconds(tuning.before_us));
    }
    std::vector<std::vector<std::string>> rows = {{"product", "tile", "splits", "before", "after"}};
    for (const autotune::TunedProduct& each : tuning.changed) {
      rows.push_back({each.product, each.choice.tile, std::to_string(each.choice.splits),
                      format_microseconds(each.before_us), format_microseconds(each.after_us)});
    }
    return fmt::format("{}\n{}A call took {}, and now takes {}. The tiles are kept in {}\n",
                       format_table(rows, "llrrr"), software_line(device), format_microseconds(tuning.before_us),
                       styled(Style::Bold, format_microseconds(tuning.after_us)), printable(tuning.file.native()));
  }

  GraphFlags graph_;
  ProgressBar bar_;
};

}  // namespace

const CommandRow kTune{"tune",
                       make_command<Tune>,
                       "Time a graph's products with each tile on a GPU, and keep the fastest",
                       {"gradc tune model.onnx --dim batch=16", "gradc tune model.json --grad --device vulkan:1"}};

}  // namespace gradc::cli
