#include "interrupt.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <ctime>

namespace gradc::cli {
namespace {

constexpr int kSignalStatus = 128;

std::atomic<int> caught = 0;
std::atomic<int64_t> caught_at_ms = 0;

// A write that waits for its reader would keep the run from stopping, and mpirun stops reading before it signals.
// The write begins again after the handler, and then goes nowhere.
void drop_output_if_stalled() {
  pollfd output{.fd = STDOUT_FILENO, .events = POLLOUT, .revents = 0};
  if (::poll(&output, 1, 0) != 0) return;
  const int nowhere = ::open("/dev/null", O_WRONLY | O_CLOEXEC);
  ::dup2(nowhere, STDOUT_FILENO);
  ::close(nowhere);
}

void note_signal(int signal) {
  const int error_before = errno;
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
  int64_t first_ms = 0;
  // `timeout` signals a process twice, which is still one request.
  if (!caught_at_ms.compare_exchange_strong(first_ms, now_ms) && now_ms - first_ms >= 1000) {
    ::_exit(kSignalStatus + signal);
  }
  caught = signal;
  drop_output_if_stalled();
  errno = error_before;
}

}  // namespace

void interrupt_on(int signal) { std::signal(signal, note_signal); }

void catch_interrupts() {
  interrupt_on(SIGINT);
  interrupt_on(SIGTERM);
}

bool is_interrupted() { return caught != 0; }

ExitStatus interrupted_status() { return static_cast<ExitStatus>(kSignalStatus + caught); }

}  // namespace gradc::cli
