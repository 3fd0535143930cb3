#include "check/suite.h"

#include "check/goldens.h"
#include "check/workers.h"
#include "formats/graph_body.h"
#include "support/current_error.h"
#include "vulkan/vulkan_backend.h"

namespace gradc {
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
  Json list_devices() {
    try {
      if (!options_.device.empty()) return Json::Array{pool()->get(options_.device)->info().id};
      Json::Array ids;
      for (const DeviceInfo& device : pool()->list()) ids.emplace_back(device.id);
      return ids;
    } catch (...) {
      return failure_json(current_error());
    }
  }

  CaseResult serve_case(const Json& request) {
    const TestCase& test = cases_.at(request.at("case").as_integer());
    const int messages_before = vulkan::validation_message_count();
    const Json* device = request.find("device");
    CaseResult result = device != nullptr
                            ? run_case(test, device->as_string(), pool(), options_.settings)
                            : update_case(test, parse_names(request.at("update")), pool(), options_.settings);
    if (const int messages = vulkan::validation_message_count() - messages_before; messages > 0) {
      result.add_failure(ExitStatus::SystemFailure,
                         fmt::format("the Vulkan validation layer raised {} message(s)", messages));
    }
    if (result.status == ExitStatus::SystemFailure) pool_.reset();  // A device may be lost.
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
    const Json devices = workers_.open_devices("null", 0);
    if (options_.update) update_cases(devices);
    run_cases(parse_names(devices));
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
      result.add_failure(ExitStatus::SystemFailure, "crashed: its process " + reply.text);
    } else {
      result.add_failure(ExitStatus::Mismatch, fmt::format("timed out: the time limit is {} s", options_.time_limit));
    }
    result.seconds = reply.seconds;
    return result;
  }

  const std::vector<TestCase>& cases_;
  const SuiteOptions& options_;
  const std::function<void(const CaseResult&)>& hear_;
  Workers workers_;
  std::vector<bool> is_settled_;  // For each case: whether it has a result that holds for every device.
};

}  // namespace

void run_suite(const std::vector<TestCase>& cases, const SuiteOptions& options,
               const std::function<void(const CaseResult&)>& hear) {
  Suite(cases, options, hear).run();
}

}  // namespace gradc
