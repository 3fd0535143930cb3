// gradc plan
#include "compiler/repeated_kernels.h"
#include "graph_flags.h"
#include "output.h"
#include "report/report.h"
#include "runtime/made_up_inputs.h"
#include "runtime/software_device.h"
#include "support/file_guard.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

Json numbers_json(const auto& numbers) { return Json::Array(numbers.begin(), numbers.end()); }

Json plan_json(const Plan& plan, const std::string& device) {
  Json::Array kernels;
  for (const Kernel& kernel : plan.kernels) {
    kernels.emplace_back(Json::Object{{"kind", kind_of(kernel)},
                                      {"size", format_extent(kernel)},
                                      {"nodes", plan.label(kernel)},
                                      {"wave", kernel.wave},
                                      {"reads", numbers_json(buffers_read(kernel))},
                                      {"writes", numbers_json(buffers_written(kernel))}});
  }
  for (const auto& [kernel, first] : compiler::find_repeated_kernels(plan)) kernels[kernel].set("repeats", first);
  Json::Array values;
  for (const Buffer& buffer : plan.buffers) {
    const Slot held = plan.value_in(buffer);
    Json& value = values.emplace_back(Json::Object{{"name", held.name},
                                                   {"dtype", name_of(held.dtype)},
                                                   {"shape", numbers_json(held.shape)},
                                                   {"bytes", buffer.bytes}});
    value.set("home", name_of(buffer.kind));
    if (buffer.kind != Buffer::Kind::Arena) continue;
    value.set("block", buffer.index);
    value.set("offset", buffer.offset);
    value.set("first_use", buffer.first_use);
    value.set("last_use", buffer.last_use);
  }
  return Json::Object{{"device", device},
                      {"kernels", kernels},
                      {"values", values},
                      {"arena_bytes", plan.arena_bytes()},
                      {"unplanned_bytes", plan.unplanned_bytes}};
}

std::string format_repeats(const Plan& plan) {
  std::vector<std::vector<std::string>> rows = {{"kernel", "repeats", "kind", "nodes"}};
  for (const auto& [kernel, first] : compiler::find_repeated_kernels(plan)) {
    rows.push_back({std::to_string(kernel), std::to_string(first), std::string(kind_of(plan.kernels[kernel])),
                    printable(plan.label(plan.kernels[kernel]))});
  }
  if (rows.size() == 1) return "";
  return fmt::format("\n{}\n{} computed again, to fit the arena in --memory\n", format_table(rows, "rr"),
                     rows.size() == 2 ? "1 kernel is" : fmt::format("{} kernels are", rows.size() - 1));
}

// The outputs, then the gradients.
std::vector<std::string> result_names(const Signature& signature) {
  std::vector<std::string> names = signature.outputs;
  for (const std::string& param : signature.gradients) names.push_back("grad." + param);
  return names;
}

class PlanCommand : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> own = {
        {"--bodies", &bodies_, "", "Print each kernel's loads, arithmetic and stores"},
        {"--primitives", &primitives_, "", "Print the simplified graph first"},
        Flag{"--dot", &dot_, "", "Print the kernels as a Graphviz graph instead"}.excludes("--json"),
        {"--report", &report_, "FILE", "Also time the kernels, and write an HTML page about the plan"}};
    return graph_.flags() + own;
  }

  ExitStatus run() override {
    check_output("--report", report_);
    Session session = graph_.open();
    const Step step{.call = graph_.call()};
    make_up_inputs(session, step, show_note);
    const Plan plan = session.plan(step);
    if (!report_.empty()) write_file(report_, report::format_plan_report(session, step));
    const bool interprets = session.device().info().is_reference();
    if (dot_) {
      write_output(report::format_dot(plan, result_names(session.program(step).signature), !interprets));
      return ExitStatus::Success;
    }
    if (graph_.json) {
      Json json = plan_json(plan, session.device().info().id);
      mark_software(json, session.device().info());
      write_output(json.dump() + "\n");
      return ExitStatus::Success;
    }
    if (primitives_ || interprets) write_output(format_program(plan.program) + "\n");
    if (!interprets) write_output(format_plan(plan, bodies_) + format_repeats(plan));
    return ExitStatus::Success;
  }

 private:
  GraphFlags graph_;
  bool bodies_ = false;
  bool primitives_ = false;
  bool dot_ = false;
  std::string report_;
};

}  // namespace

const CommandRow kPlan{
    "plan",
    make_command<PlanCommand>,
    "Print the kernels in order, and where each value lives",
    {"gradc plan graphs/linear_regression.json --grad", "gradc plan model.json --device cpu --bodies",
     "gradc plan model.json --dot | dot -Tsvg > plan.svg", "gradc plan model.json --grad --report plan.html"}};

}  // namespace gradc::cli
