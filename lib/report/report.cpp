#include "report/report.h"

#include <algorithm>
#include <map>

#include "report/page.h"
#include "runtime/benchmark.h"
#include "runtime/software_device.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::report {
namespace {

Json numbers_json(const auto& numbers) { return Json::Array(numbers.begin(), numbers.end()); }

// As `printable`, but lines stay lines.
std::string printable_lines(std::string_view text) {
  std::string shown;
  for (size_t end = 0; !text.empty(); text.remove_prefix(std::min(end + 1, text.size()))) {
    end = std::min(text.find('\n'), text.size());
    shown += printable(text.substr(0, end)) + "\n";
  }
  return shown;
}

Json kernels_json(const Plan& plan, const Inspector* recording, const std::vector<KernelTiming>& times,
                  Json::Array& sources) {
  std::map<std::string, size_t> numbers;  // Repeated layers have the same source, which is stored once.
  const auto share = [&](std::string text) {
    const auto [place, is_new] = numbers.emplace(std::move(text), sources.size());
    if (is_new) sources.emplace_back(place->first);
    return place->second;
  };
  const Graph& graph = plan.program.graph;
  Json::Array kernels;
  for (size_t i = 0; i < plan.kernels.size(); ++i) {
    const Kernel& kernel = plan.kernels[i];
    Json::Array nodes;
    for (const Origin origin : origins_of(kernel, graph)) {
      nodes.emplace_back(Json::Object{{"name", printable(graph.label(origin))},
                                      {"op", origin.source >= 0 ? printable(graph.sources[origin.source].op) : ""}});
    }
    kernels.emplace_back(
        Json::Object{{"kind", kind_of(kernel)},
                     {"size", format_extent(kernel)},
                     {"nodes", std::move(nodes)},
                     {"reads", numbers_json(buffers_read(kernel))},
                     {"writes", numbers_json(buffers_written(kernel))},
                     {"us", i < times.size() ? Json(times[i].median_us) : Json()},
                     {"body", share(format_kernel(kernel))},
                     {"source", recording != nullptr ? Json(share(recording->source_of(i))) : Json()}});
  }
  return kernels;
}

Json values_json(const Plan& plan) {
  std::vector<int64_t> block_starts = {0};
  for (const int64_t bytes : plan.blocks) block_starts.push_back(block_starts.back() + bytes);
  Json::Array values;
  for (const Buffer& buffer : plan.buffers) {
    const Slot held = plan.value_in(buffer);
    Json& value = values.emplace_back(Json::Object{{"name", printable(held.name)},
                                                   {"type", format_type(held.dtype, held.shape)},
                                                   {"home", name_of(buffer.kind)},
                                                   {"bytes", buffer.bytes}});
    if (buffer.kind != Buffer::Kind::Arena || buffer.bytes == 0) continue;
    value.set("offset", block_starts[buffer.index] + buffer.offset);
    value.set("first", buffer.first_use);
    value.set("last", buffer.last_use);
  }
  return values;
}

// JSON has no infinity, and the page's scales end long before this.
double bounded(double error) { return error <= 1e300 ? error : 1e300; }

Json errors_json(const diagnose::CheckedCall& checked) {
  const Graph& graph = checked.plan.program.graph;
  Json::Array errors;
  for (const diagnose::ValueError& error : checked.errors) {
    const Node& node = graph[error.node];
    errors.emplace_back(Json::Object{{"kernel", error.kernel},
                                     {"name", printable(graph.label(node.origin))},
                                     {"excess", bounded(error.excess)},
                                     {"ulps", bounded(error.ulps)},
                                     {"drift", bounded(error.drift)},
                                     {"hasDrifted", !(error.drift <= numerics::default_rtol(node.dtype))}});
  }
  return errors;
}

// A fault may have been found in another plan of the same call, with less fusion.
Json guilty_kernel(const std::optional<diagnose::Fault>& fault, const Plan& plan, const std::string& device) {
  if (!fault || fault->device != device || !fault->kernel || *fault->kernel >= plan.kernels.size()) return {};
  return fault->kernel_summary == diagnose::summary_of(plan, *fault->kernel) ? Json(*fault->kernel) : Json();
}

// Inside a <script>, only a '<' can end the element or start a comment.
std::string script_safe(const Json& json) {
  std::string text;
  for (const char byte : json.dump()) text += byte == '<' ? std::string_view("\\u003c") : std::string_view(&byte, 1);
  return text;
}

// Why the latest call, which ended in `error` if any, left nothing to time. Empty if it did.
std::string reason_untimed(const Step& step, const std::optional<Error>& error) {
  if (error) return fmt::format("Not timed: {}", error->what());
  return step.call.eager ? "Not timed: an eager call leaves no recording." : "";
}

// `plan` is that of the session's latest recording, unless `untimed` says why there is none.
std::string format_page(Session& session, const Plan& plan, const std::string& untimed, Json findings) {
  const DeviceInfo& device = session.device().info();
  const Inspector* inspector = untimed.empty() ? session.inspect() : nullptr;
  const std::vector<KernelTiming> times = inspector != nullptr ? time_kernels(session) : std::vector<KernelTiming>{};
  const std::string command = findings.is_null() ? "plan" : "diff";
  Json::Array sources;
  Json data = Json::Object{
      {"device", fmt::format("{} ({}{})", device.id, device.is_software() ? "software: " : "", printable(device.name))},
      {"note", untimed},
      {"arenaBytes", plan.arena_bytes()},
      {"unplannedBytes", plan.unplanned_bytes}};
  mark_software(data, device);
  data.set("findings", std::move(findings));
  data.set("kernels", kernels_json(plan, inspector, times, sources));
  data.set("values", values_json(plan));
  data.set("sources", std::move(sources));
  return fill_page("report.html", {{"title", escape_markup(session.model().path.filename().native())},
                                   {"command", command},
                                   {"data", script_safe(data)}});
}

}  // namespace

std::string format_plan_report(Session& session, const Step& step) {
  if (session.device().info().is_reference()) {
    fail("{} shows kernels, and {} has none", Option::Report, session.device().info().id);
  }
  const Plan plan = session.plan(step);
  std::optional<Error> refusal;
  try {
    session.call(step);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::BadInput) throw;
    refusal = error;
  }
  return format_page(session, plan, reason_untimed(step, refusal), {});
}

std::string format_diff_report(diagnose::Trial trial, const diagnose::DiffResult& result, std::string_view verdict) {
  std::string& device = trial.session.device = result.devices[result.devices[1] == "ref" ? 0 : 1];
  if (result.fault && result.fault->device != "ref") device = result.fault->device;
  const auto found = std::ranges::find_if(result.checked, [&](const auto& of) { return of.first == device; });
  const diagnose::CheckedCall unchecked{.call = result.calls.size() - 1};
  const diagnose::CheckedCall& checked = found != result.checked.end() ? found->second : unchecked;

  diagnose::Runner runner(trial);
  const std::string untimed = reason_untimed(trial.steps[checked.call], runner.run(checked.call).error);
  // A call that is refused may have no plan at all.
  const Plan plan = untimed.empty() ? runner.session().inspect()->plan() : checked.plan;
  return format_page(runner.session(), plan, untimed,
                     Json::Object{{"passed", result.passed},
                                  {"text", printable_lines(verdict)},
                                  {"errors", errors_json(checked)},
                                  {"guilty", guilty_kernel(result.fault, plan, device)}});
}

}  // namespace gradc::report
