#include "fuzz/fuzz.h"

#include <algorithm>

#include "fuzz/shrink.h"
#include "model/graph_file.h"
#include "support/error.h"
#include "support/files.h"
#include "support/workers.h"

namespace gradc::fuzz {
namespace {

constexpr double kTimeLimitSeconds = 300;  // For one graph, shrinking included.
constexpr uint64_t kSeedsAtOnce = 4096;
constexpr std::string_view kWhichDevice = "device";

Case graph_for(uint64_t seed, const FuzzOptions& options) {
  return options.given.empty() ? random_graph(seed, options.graphs) : options.given.at(seed);
}

// Every random graph is valid, so an error on both devices is a failure too.
std::string failure_of(const diagnose::DiffResult& result) {
  if (result.fault) return result.fault->headline();
  for (const diagnose::CallDiff& call : result.calls) {
    if (call.error) return call.error->what();
  }
  return result.passed ? "" : "the results differ";
}

// The path of the shrunken graph, if the failure is one that shrinking can hold on to.
std::optional<std::string> write_shrunk(const Case& model, const ShrinkOptions& options,
                                        const diagnose::DiffOptions& how, const Call& call,
                                        const std::filesystem::path& folder) {
  std::vector<std::pair<Json, std::filesystem::path>> steps;
  for (const Json& step : model.steps) steps.emplace_back(step, ".");
  std::optional<ShrunkFault> small;
  try {
    small = shrink_fault(self_contained(model, {.seed = options.seed}, {}, steps), options, how, call);
  } catch (const Error&) {
    return std::nullopt;  // Both devices refuse the graph, and the whole one shows why.
  }
  if (!small) return std::nullopt;
  const std::filesystem::path path = (folder / model.path).replace_extension(".small.json");
  write_file(path, format_model(small->model, folder));
  return path.string();
}

bool lacks_f64(const DeviceInfo& device) {
  return std::ranges::count(device.properties, std::pair<std::string, std::string>("f64", "no")) > 0;
}

Json check_seed(uint64_t seed, const FuzzOptions& options) {
  const std::shared_ptr<DevicePool>& devices = options.devices;
  const Case model = graph_for(seed, options);
  const DeviceInfo& device = devices->get(options.device)->info();
  const auto skipped = [](const char* reason) { return Json::Object{{"failure", ""}, {"skipped", reason}}; };
  if (lacks_f64(device) && format_model(model, "").find("\"f64\"") != std::string::npos)
    return skipped("for want of f64");
  // Random graphs are often ill-conditioned, which is no fault of the device.
  const diagnose::DiffOptions how{.devices = {"ref", device.id}, .blame = false, .judges_graph = false};
  const Call call{.options = {.poison = options.poison}};
  std::string failure;
  try {
    const diagnose::DiffResult result = diagnose::diff_devices(
        {std::make_shared<const Case>(model), devices, {.seed = seed}, diagnose::steps_of(model, call)}, how);
    if (result.fault && result.fault->is_unavoidable) return skipped("with a value too large for its dtype");
    failure = failure_of(result);
    if (failure.empty() && !result.has_compared()) return skipped("with no number to compare");
  } catch (const Error& error) {
    failure = error.what();
  }
  Json answer = Json::Object{{"failure", failure}};
  if (failure.empty() || !options.shrink) return answer;
  const ShrinkOptions shrinking{.devices = devices, .seed = seed, .seconds = options.shrink_seconds};
  if (const auto file = write_shrunk(model, shrinking, how, call, options.folder)) answer.set("file", *file);
  return answer;
}

Json answer_to(const std::string& request, const FuzzOptions& options) {
  try {
    if (request == kWhichDevice) {
      const DeviceInfo& info = options.devices->get(options.device)->info();
      return Json::Object{{"id", info.id}, {"name", info.name}, {"is_hardware_gpu", info.is_hardware_gpu}};
    }
    return check_seed(std::stoull(request), options);
  } catch (...) {
    return failure_json(current_error());
  }
}

}  // namespace

std::filesystem::path write_random_graph(uint64_t seed, const FuzzOptions& options) {
  const Case model = graph_for(seed, options);
  std::filesystem::path path = options.folder / model.path;
  write_file(path, format_model(model, options.folder));
  return path;
}

DeviceInfo fuzz(const FuzzOptions& options, const std::function<void(const FuzzFinding&)>& hear) {
  const Workers::Server server = [&](const std::string& request) { return answer_to(request, options).dump(); };
  Workers workers(options.jobs, [&] { return server; });
  // A device that will not open is the command's error, not a fault in each graph.
  const Json opened = workers.open_devices(std::string(kWhichDevice), kTimeLimitSeconds);
  DeviceInfo device{opened.at("id").as_string(), opened.at("name").as_string(), opened.at("is_hardware_gpu").as_bool()};
  for (uint64_t done = 0; done < options.count; done += kSeedsAtOnce) {
    std::vector<std::string> seeds(std::min(kSeedsAtOnce, options.count - done));
    for (size_t i = 0; i < seeds.size(); ++i) seeds[i] = std::to_string(options.first_seed + done + i);
    workers.ask(seeds, kTimeLimitSeconds, [&](size_t index, const WorkerReply& reply) {
      const Json answer = reply.kind == WorkerReply::Kind::Answered
                              ? parse_json(reply.text)
                              : Json::Object{{"failure", "its process " + reply.text}};
      FuzzFinding finding{options.first_seed + done + index, device, answer.at("failure").as_string()};
      if (!finding.failure.empty()) finding.file = write_random_graph(finding.seed, options).string();
      if (const Json* smaller = answer.find("file")) finding.file = smaller->as_string();
      if (const Json* reason = answer.find("skipped")) finding.skipped = reason->as_string();
      hear(finding);
    });
  }
  workers.finish();
  return device;
}

}  // namespace gradc::fuzz
