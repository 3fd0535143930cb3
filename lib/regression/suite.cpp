#include "regression/suite.h"

#include <algorithm>
#include <numeric>

#include "backends/backends.h"
#include "model/graph_body.h"
#include "regression/goldens.h"
#include "runtime/software_device.h"
#include "support/error.h"
#include "support/workers.h"

namespace gradc::regression {
namespace {

// A worker's side. The cases and options are its copy of the parent's, so a request names a case by its number.
class CaseServer {
 public:
  CaseServer(const std::vector<TestCase>& cases, const SuiteOptions& options) : cases_(cases), options_(options) {}

  std::string operator()(const std::string& line) {
    const Json request = parse_json(line);
    return (request.is_null() ? list_devices() : serve_case(request).to_json()).dump();
  }

 private:
  // Each one's software_line, by its id.
  Json list_devices() {
    try {
      Json lines = Json::Object{};
      const auto add = [&](const DeviceInfo& device) { lines.set(device.id, software_line(device)); };
      if (options_.devices.empty()) std::ranges::for_each(pool()->list(), add);
      for (const std::string& name : options_.devices) add(pool()->get(name)->info());
      return lines;
    } catch (...) {
      return failure_json(current_error());
    }
  }

  CaseResult serve_case(const Json& request) {
    const TestCase& test = cases_.at(request.at("case").as_integer());
    const int messages_before = validation_message_count();
    const Json* device = request.find("device");
    CaseResult result = device != nullptr
                            ? run_case(test, device->as_string(), pool(), options_.settings)
                            : update_case(test, parse_names(request.at("update")), pool(), options_.settings);
    if (const int messages = validation_message_count() - messages_before; messages > 0) {
      result.add_failure(ErrorKind::SystemFailure,
                         fmt::format("the Vulkan validation layer raised {} message(s)", messages));
    }
    if (result.failure == ErrorKind::SystemFailure) pool_.reset();  // A device may be lost.
    return result;
  }

  const std::shared_ptr<DevicePool>& pool() {
    if (!pool_) pool_ = options_.open_devices();
    return pool_;
  }

  const std::vector<TestCase>& cases_;
  const SuiteOptions& options_;
  std::shared_ptr<DevicePool> pool_;
};

// `result` names the case and the device, for a worker that gave no answer.
CaseResult result_of(const WorkerReply& reply, CaseResult result, double time_limit) {
  if (reply.kind == WorkerReply::Kind::Answered) {
    result = CaseResult::from_json(parse_json(reply.text));
  } else if (reply.kind == WorkerReply::Kind::Died) {
    result.add_failure(ErrorKind::SystemFailure, "crashed: its process " + reply.text);
  } else {
    result.add_failure(ErrorKind::Mismatch, fmt::format("timed out: the time limit is {} s", time_limit));
  }
  result.seconds = reply.seconds;
  return result;
}

// Returns the numbers of the cases that did not fail.
std::vector<size_t> update_cases(Workers& workers, const std::vector<TestCase>& cases, const Json::Array& devices,
                                 double time_limit, const std::function<void(const CaseResult&)>& hear) {
  std::vector<std::string> requests;
  for (size_t i = 0; i < cases.size(); ++i)
    requests.push_back(Json(Json::Object{{"case", i}, {"update", devices}}).dump());
  std::vector<size_t> sound;
  workers.ask(requests, time_limit * static_cast<double>(devices.size()), [&](size_t index, const WorkerReply& reply) {
    const CaseResult result = result_of(reply, {cases[index].path}, time_limit);
    if (result.verdict != CaseResult::Verdict::Failed) sound.push_back(index);
    if (result.verdict == CaseResult::Verdict::Failed || result.verdict == CaseResult::Verdict::Updated) hear(result);
  });
  return sound;
}

}  // namespace

void run_suite(const std::vector<TestCase>& cases, const SuiteOptions& options,
               const std::function<void(const CaseResult&)>& hear) {
  Workers workers(options.jobs, [&] { return CaseServer(cases, options); });
  const Json software_lines = workers.open_devices("null", 0);
  Json::Array devices;
  for (const auto& member : software_lines.as_object()) devices.emplace_back(member.first);
  std::vector<size_t> chosen(cases.size());
  std::iota(chosen.begin(), chosen.end(), 0);
  if (options.update) chosen = update_cases(workers, cases, devices, options.time_limit, hear);

  std::vector<std::string> requests;
  for (const size_t index : chosen) {
    for (const Json& device : devices)
      requests.push_back(Json(Json::Object{{"case", index}, {"device", device}}).dump());
  }
  std::vector<bool> is_settled(cases.size());  // For each case: whether it has a result that holds for every device.
  workers.ask(requests, options.time_limit, [&](size_t request, const WorkerReply& reply) {
    const size_t index = chosen[request / devices.size()];
    if (is_settled[index]) return;
    const std::string& device = devices[request % devices.size()].as_string();
    CaseResult result = result_of(reply, {cases[index].path, device}, options.time_limit);
    is_settled[index] = result.device.empty();
    if (!is_settled[index]) result.software = software_lines.at(device).as_string();
    hear(result);
  });
  workers.finish();
}

}  // namespace gradc::regression
