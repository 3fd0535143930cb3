// gradc shrink
#include <utility>

#include "check/self_contained.h"
#include "check/shrink_fault.h"
#include "diff_flags.h"
#include "formats/graph_file.h"
#include "output.h"
#include "support/files.h"
#include "support/text.h"
#include "user_check.h"

namespace gradc::cli {
namespace {

namespace fs = std::filesystem;

class Shrink : public Command {
 public:
  std::string name() const override { return "shrink"; }
  std::string summary() const override { return "Cut a failing graph down to a few nodes that fail the same way"; }
  std::vector<std::string> examples() const override {
    return {"gradc shrink model.json --devices ref,vulkan --grad --out small.json",
            "gradc shrink model.json --command 'gradc run {} --check-finite' --out small.json"};
  }
  std::vector<Flag> flags() override {
    return graph_.flags(
        diff_.flags({{"--out", &out_, "FILE", "Where to write the small graph (required)"},
                     {"--command", &command_, "TEXT",
                      "Keep this shell command's failing status instead; {} stands for the graph file"},
                     {"--seconds", &seconds_, "S", "Stop with the smallest so far after this long (default 300)"}}),
        {"--device", "--stats", "--trace"});
  }

  ExitStatus run() override {
    const DiffOptions how = diff_.options();
    if (out_.empty()) fail("shrink needs --out FILE, for the small graph");
    if (!(seconds_ > 0)) fail("--seconds takes a time above 0, not {}", seconds_);
    if (std::error_code ignored; fs::equivalent(out_, graph_.graph, ignored)) fail("--out would overwrite the graph");
    const std::shared_ptr<const Model> original = graph_.model();
    const Model model = load(*original);
    ShrinkOptions options{.devices = graph_.device_pool(), .seed = graph_.seed, .seconds = seconds_};
    options.progress = [last = model.nodes.size()](const Model& smaller) mutable {
      if (std::exchange(last, smaller.nodes.size()) != last) write_note(fmt::format("nodes left: {}", last));
    };
    std::optional<ShrunkFault> small = command_.empty()
                                           ? shrink_fault(model, options, how, {.options = {.poison = graph_.poison}})
                                           : shrink_for_command(model, options);
    if (!small) fail("{}: the check passes, so there is nothing to shrink", printable(graph_.graph));

    small->model.about = fmt::format("Shrunk from {}: {}.", original->path.filename().string(), small->signature);
    write_file(out_, format_model(small->model, fs::path(out_).parent_path()));
    report(*original, *small);
    return ExitStatus::Success;
  }

 private:
  Model load(const Model& model) const {
    std::vector<std::pair<Json, fs::path>> steps;
    DiffFlags calls = diff_;
    // The command may make the graph's own calls, as `diff --graph-steps` does.
    calls.graph_steps |= !command_.empty() && diff_.steps.empty() && !model.steps.empty();
    calls.for_each_step(model, [&](const Json& step, const fs::path& folder) {
      parse_step(step, folder, {});
      steps.emplace_back(step, folder);
    });
    const SessionOptions session = graph_.session_options(model);
    return within(printable(graph_.graph), [&] { return self_contained(model, session, graph_.call(), steps); });
  }

  std::optional<ShrunkFault> shrink_for_command(const Model& model, ShrinkOptions options) const {
    const UserCheck check(command_);
    const int status = check.status_on(model);
    if (status == 0) return std::nullopt;
    if (status == 126 || status == 127) fail("the shell cannot run {}", in_quotes(command_));
    options.trusted = "cpu";
    options.freezes_non_finite = false;
    return ShrunkFault{shrink(model, options, [&](const Model& tried) { return check.status_on(tried) == status; }),
                       fmt::format("the command exits with status {}", status)};
  }

  void report(const Model& original, const ShrunkFault& small) const {
    const size_t nodes = small.model.nodes.size();
    if (graph_.json) {
      const Json json = Json::Object{
          {"out", out_}, {"failure", small.signature}, {"nodes_before", original.nodes.size()}, {"nodes", nodes}};
      return write_output(json.dump() + "\n");
    }
    std::string text = fmt::format("{}: {} of {} nodes still fail: {}\n", printable(out_), nodes, original.nodes.size(),
                                   small.signature);
    if (command_.empty()) text += fmt::format("to see it: {}\n", diff_command_line(out_, graph_, diff_));
    write_output(text);
  }

  GraphFlags graph_;
  DiffFlags diff_;
  std::string out_;
  std::string command_;
  double seconds_ = ShrinkOptions{}.seconds;
};

}  // namespace

std::unique_ptr<Command> shrink_command() { return std::make_unique<Shrink>(); }

}  // namespace gradc::cli
