#include "regression/suite.h"

#include <algorithm>
#include <map>

#include "backends/backends.h"
#include "model/graph_body.h"
#include "regression/goldens.h"
#include "runtime/software_device.h"
#include "support/current_error.h"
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
  // Each is a pair of its id and its software_line.
  Json list_devices() {
    try {
      std::vector<DeviceInfo> devices = options_.devices.empty() ? pool()->list() : std::vector<DeviceInfo>{};
      for (const std::string& name : options_.devices) {
        const DeviceInfo& device = pool()->get(name)->info();
        if (std::ranges::count(devices, device.id, &DeviceInfo::id) == 0) devices.push_back(device);
      }
      Json::Array pairs;
      for (const DeviceInfo& device : devices) pairs.emplace_back(Json::Array{device.id, software_line(device)});
      return pairs;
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

class Suite {
 public:
  Suite(const std::vector<TestCase>& cases, const SuiteOptions& options,
        const std::function<void(const CaseResult&)>& hear)
      : cases_(cases),
        options_(options),
        hear_(hear),
        workers_(options.jobs, [&] { return CaseServer(cases, options); }),
        is_settled_(cases.size()) {}

  void run() {
    const Json pairs = workers_.open_devices("null", 0);
    std::vector<std::string> devices;
    for (const Json& pair : pairs.as_array())
      software_lines_[devices.emplace_back(pair.as_array()[0].as_string())] = pair.as_array()[1].as_string();
    if (options_.update) update_cases(Json::Array(devices.begin(), devices.end()));
    run_cases(devices);
    workers_.finish();
  }

 private:
  void update_cases(const Json& devices) {
    std::vector<std::string> requests;
    for (size_t i = 0; i < cases_.size(); ++i)
      requests.push_back(Json(Json::Object{{"case", i}, {"update", devices}}).dump());
    const double limit = options_.time_limit * static_cast<double>(devices.as_array().size());
    workers_.ask(requests, limit, [&](size_t index, const WorkerReply& reply) {
      const CaseResult result = result_of(reply, index, "");
      is_settled_[index] = result.verdict == CaseResult::Verdict::Failed;
      if (result.verdict == CaseResult::Verdict::Failed || result.verdict == CaseResult::Verdict::Updated)
        hear_(result);
    });
  }

  void run_cases(const std::vector<std::string>& devices) {
    std::vector<std::string> requests;
    std::vector<size_t> chosen;
    for (size_t i = 0; i < cases_.size(); ++i) {
      if (is_settled_[i]) continue;
      chosen.push_back(i);
      for (const std::string& device : devices)
        requests.push_back(Json(Json::Object{{"case", i}, {"device", device}}).dump());
    }
    workers_.ask(requests, options_.time_limit, [&](size_t request, const WorkerReply& reply) {
      const size_t index = chosen[request / devices.size()];
      if (is_settled_[index]) return;
      const CaseResult result = result_of(reply, index, devices[request % devices.size()]);
      is_settled_[index] = result.device.empty();
      hear_(result);
    });
  }

  CaseResult result_of(const WorkerReply& reply, size_t index, const std::string& device) const {
    CaseResult result{cases_[index].path, device};
    if (reply.kind == WorkerReply::Kind::Answered) {
      result = CaseResult::from_json(parse_json(reply.text));
    } else if (reply.kind == WorkerReply::Kind::Died) {
      result.add_failure(ErrorKind::SystemFailure, "crashed: its process " + reply.text);
    } else {
      result.add_failure(ErrorKind::Mismatch, fmt::format("timed out: the time limit is {} s", options_.time_limit));
    }
    result.seconds = reply.seconds;
    if (!result.device.empty()) result.software = software_lines_.at(result.device);
    return result;
  }

  const std::vector<TestCase>& cases_;
  const SuiteOptions& options_;
  const std::function<void(const CaseResult&)>& hear_;
  Workers workers_;
  std::map<std::string, std::string> software_lines_;  // By device.
  std::vector<bool> is_settled_;  // For each case: whether it has a result that holds for every device.
};

}  // namespace

void run_suite(const std::vector<TestCase>& cases, const SuiteOptions& options,
               const std::function<void(const CaseResult&)>& hear) {
  Suite(cases, options, hear).run();
}

}  // namespace gradc::regression
