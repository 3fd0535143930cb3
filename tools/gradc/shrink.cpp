// gradc shrink
#include <algorithm>
#include <cfloat>
#include <chrono>
#include <cmath>
#include <utility>

#include "diff_flags.h"
#include "fuzz/shrink.h"
#include "interrupt.h"
#include "model/graph_file.h"
#include "output.h"
#include "runtime/software_device.h"
#include "support/file_guard.h"
#include "support/file_set.h"
#include "support/files.h"
#include "support/text.h"
#include "user_check.h"

namespace gradc::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostNames = 8;

class Shrink : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> own = {
        {"--out", &out_, "FILE", "Where to write the small graph (required)"},
        {"--command", &command_, "TEXT",
         "Keep this shell command's failing status instead; {} stands for the graph file"},
        Flag{"--seconds", &seconds_, "S", "Stop with the smallest so far after this long (default 300)"}.between(
            DBL_MIN, INFINITY, "a time above 0")};
    return graph_.flags({"--device", "--stats", "--trace"}) + diff_.flags() + own;
  }

  ExitStatus run() override {
    const diagnose::DiffOptions how = diff_.options();
    if (out_.empty()) fail("shrink needs --out FILE, for the small graph");
    check_output("--out", out_);
    const std::shared_ptr<const Case> original = graph_.model();
    const Case model = load(*original);
    size_t nodes = model.nodes.size();
    const fuzz::ShrinkOptions options{.devices = graph_.device_pool(),
                                      .seed = graph_.seed,
                                      .seconds = seconds_,
                                      .hides_data = true,
                                      .should_stop = is_interrupted,
                                      .progress = [&](const fuzz::ShrunkFault& best) {
                                        if (std::exchange(nodes, best.model.nodes.size()) != nodes)
                                          write_note(fmt::format("nodes left: {}", nodes));
                                        // A second Ctrl-C ends the process at once.
                                        if (Clock::now() >= next_save_ && !is_appended_to(out_)) save(best);
                                      }};
    catch_interrupts();
    const compiler::CompileOptions beyond_steps{.poison = graph_.poison, .memory = graph_.call().options.memory};
    const std::optional<fuzz::ShrunkFault> small =
        command_.empty() ? fuzz::shrink_fault(model, options, how, {.options = beyond_steps})
                         : shrink_for_command(model, options);
    if (!small && is_interrupted()) {
      report_error({ErrorKind::SystemFailure, "interrupted before the check had failed once"}, graph_.json);
      return interrupted_status();
    }
    if (!small) fail("{}: the check passes, so there is nothing to shrink", printable(graph_.graph));

    save(*small);
    report(*original, *small, command_.empty() ? device_to_mark(how, *options.devices) : DeviceInfo{});
    return is_interrupted() ? interrupted_status() : ExitStatus::Success;
  }

 private:
  using Clock = std::chrono::steady_clock;

  void save(fuzz::ShrunkFault small) {
    const Clock::time_point began = Clock::now();
    small.model.about = fmt::format("Shrunk from {}: {}.", fs::path(graph_.graph).filename().string(), small.signature);
    write_file(out_, format_model(small.model, fs::path(out_).parent_path()), permissions_of_inputs());
    next_save_ = Clock::now() + 10 * (Clock::now() - began);  // So that saving takes a tenth of the time at most.
  }

  Case load(const Case& model) const {
    std::vector<std::pair<Json, fs::path>> steps;
    DiffFlags calls = diff_;
    // The command may make the graph's own calls, as `diff --graph-steps` does.
    calls.graph_steps |= !command_.empty() && diff_.steps.empty() && !model.steps.empty();
    calls.for_each_step(model, [&](const Json& step, const fs::path& folder) {
      parse_step(step, folder, {});
      steps.emplace_back(step, folder);
    });
    const SessionOptions session = graph_.session_options(model);
    return within(printable(graph_.graph), [&] { return fuzz::self_contained(model, session, graph_.call(), steps); });
  }

  std::optional<fuzz::ShrunkFault> shrink_for_command(const Case& model, fuzz::ShrinkOptions options) const {
    const UserCheck check(command_);
    const std::optional<int> status = check.status_on(model, is_interrupted);
    if (!status || status == 0) return std::nullopt;
    if (status == 126 || status == 127) fail("the shell cannot run {}", in_quotes(command_));
    options.trusted = "cpu";
    options.freezes_non_finite = false;
    const auto should_stop = [&, began = Clock::now()] {
      return is_interrupted() || std::chrono::duration<double>(Clock::now() - began).count() > seconds_;
    };
    return fuzz::shrink(model, fmt::format("the command exits with status {}", *status), options,
                        [&](const Case& tried) { return check.status_on(tried, should_stop) == status; });
  }

  void report(const Case& original, const fuzz::ShrunkFault& small, const DeviceInfo& marked) const {
    const size_t nodes = small.model.nodes.size();
    if (graph_.json) {
      Json json = Json::Object{{"out", out_},
                               {"failure", small.signature},
                               {"nodes_before", original.nodes.size()},
                               {"nodes", nodes},
                               {"with_data", Json::Array(small.with_data.begin(), small.with_data.end())}};
      mark_software(json, marked);
      return write_output(json.dump() + "\n");
    }
    std::string text = software_line(marked) + fmt::format("{}: {} of {} nodes still fail: {}\n", printable(out_),
                                                           nodes, original.nodes.size(), small.signature);
    std::vector<std::string> names;
    std::ranges::transform(small.with_data, std::back_inserter(names),
                           [](const std::string& name) { return in_quotes(name); });
    if (names.size() > kMostNames) {
      names[kMostNames - 1] = fmt::format("and {} more", names.size() - kMostNames + 1);
      names.resize(kMostNames);
    }
    if (!names.empty()) text += fmt::format("it holds values from your data, in {}\n", join(names, ", "));
    if (command_.empty()) text += fmt::format("to see it: {}\n", diff_command_line(out_, graph_, diff_));
    write_output(text);
  }

  GraphFlags graph_;
  DiffFlags diff_;
  std::string out_;
  std::string command_;
  double seconds_ = fuzz::ShrinkOptions{}.seconds;
  Clock::time_point next_save_{};
};

}  // namespace

const CommandRow kShrink{"shrink",
                         make_command<Shrink>,
                         "Cut a failing graph down to a few nodes that fail the same way",
                         {"gradc shrink model.json --devices ref,vulkan --grad --out small.json",
                          "gradc shrink model.json --command 'gradc run {} --check-finite' --out small.json"}};

}  // namespace gradc::cli
