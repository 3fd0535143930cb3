// gradc shrink
#include "check/shrink.h"

#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "check/model_edits.h"
#include "diff_flags.h"
#include "formats/graph_file.h"
#include "output.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

namespace fs = std::filesystem;

std::string for_shell(const std::string& word) {
  std::string text = "'";
  for (const char c : word) text += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return text + "'";
}

// A user's shell command, run on one candidate after another in a scratch folder.
class UserCheck {
 public:
  explicit UserCheck(std::string command) : command_(std::move(command)) {
    std::string folder = (fs::temp_directory_path() / "gradc-shrink-XXXXXX").string();
    if (mkdtemp(folder.data()) == nullptr) fail_system("cannot make a scratch folder: {}", std::strerror(errno));
    file_ = fs::path(folder) / "candidate.json";
    const std::string path = for_shell(file_.string());
    if (command_.find("{}") == std::string::npos) command_ += " {}";
    for (size_t at = 0; (at = command_.find("{}", at)) != std::string::npos; at += path.size()) {
      command_.replace(at, 2, path);
    }
  }
  UserCheck(const UserCheck&) = delete;
  UserCheck& operator=(const UserCheck&) = delete;
  ~UserCheck() {
    std::error_code ignored;
    fs::remove_all(file_.parent_path(), ignored);
  }

  // As a shell reports it.
  int status_on(const Model& model) const {
    write_file(file_, format_model(model, file_.parent_path()));
    const int status = std::system(fmt::format("exec </dev/null >/dev/null 2>&1\n{}", command_).c_str());
    if (status == -1) fail_system("cannot run the command: {}", std::strerror(errno));
    const int code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    if (code == 128 + SIGINT) fail_system("interrupted");
    return code;
  }

 private:
  std::string command_;
  fs::path file_;
};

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

  std::string flags_not_in_file() const {
    std::string text;
    if (!graph_.limits.empty()) text += " --limits " + printable(graph_.limits);
    if (graph_.seed != 0) text += fmt::format(" --seed {}", graph_.seed);
    if (graph_.poison) text += " --poison";
    if (diff_.repeat > 1) text += fmt::format(" --repeat {}", diff_.repeat);
    if (diff_.check_finite) text += " --check-finite";
    if (diff_.tolerance.rtol) text += fmt::format(" --rtol {}", *diff_.tolerance.rtol);
    if (diff_.tolerance.atol) text += fmt::format(" --atol {}", *diff_.tolerance.atol);
    return text;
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
    if (command_.empty()) {
      text += fmt::format("to see it: gradc diff {} --devices {} --graph-steps{}\n", printable(out_), diff_.devices,
                          flags_not_in_file());
    }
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
