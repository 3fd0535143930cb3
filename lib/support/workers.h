// Child processes that answer requests, so that one which crashes or hangs takes nothing else with it. A worker
// lasts from request to request, and so keeps its devices open.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "support/error.h"
#include "support/json.h"

namespace gradc {

struct WorkerReply {
  enum class Kind : uint8_t { Answered, Died, TimedOut };
  Kind kind = Kind::Answered;
  std::string text{};  // The answer, or what became of the worker: "did not finish".
  double seconds = 0;
};

// An error as an answer: its "failure" and its "status".
Json failure_json(const Error& error);

// Workers are forked, so the parent must have no other thread and no device open.
class Workers {
 public:
  // Answers and requests are single lines.
  using Server = std::function<std::string(const std::string& request)>;

  // Each worker calls `make_server` once.
  Workers(size_t count, std::function<Server()> make_server);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  // Calls `hear` once for each request, in their order. A `time_limit` of 0 seconds is none.
  void ask(const std::vector<std::string>& requests, double time_limit,
           const std::function<void(size_t index, WorkerReply)>& hear);
  // The JSON answer to a request that opens devices, which the parent may not do. Throws a `failure_json` answer again.
  Json open_devices(const std::string& request, double time_limit);

  // Lets the workers close their devices, and fails if one does not end cleanly.
  void finish();

 private:
  class Process;

  std::function<Server()> make_server_;
  std::vector<std::unique_ptr<Process>> processes_;  // Null until it is needed.
};

}  // namespace gradc
