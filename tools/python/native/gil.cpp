#include "gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace gradc::python {
namespace {

constexpr auto kLongestWaitAtExit = std::chrono::seconds(10);  // A call may be waiting on a pipe.

std::atomic<int> working_threads = 0;

void wait_for_work() {
  const auto deadline = std::chrono::steady_clock::now() + kLongestWaitAtExit;
  while (working_threads > 0 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

void wait_for_work_at_exit() {
  Py_AtExit(wait_for_work);
  ::pthread_atfork(nullptr, nullptr, [] { working_threads = 0; });
}

WithoutGil::WithoutGil() {
  ++working_threads;
  state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  --working_threads;
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // An older Python that is shutting down ends the thread by unwinding it, which would abort the process from here.
    // A newer one leaves it waiting, as this does.
    while (true) ::pause();
  }
}

}  // namespace gradc::python
