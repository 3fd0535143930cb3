#include "support/workers.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <map>
#include <optional>
#include <utility>

namespace gradc {

// One end of a socket pair, carrying lines.
class Channel {
 public:
  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

  // A peer that is gone shows when its answer is read.
  void send_line(const std::string& line) const {
    const std::string text = line + '\n';
    for (size_t sent = 0; sent < text.size();) {
      const ssize_t count = send(descriptor_, text.data() + sent, text.size() - sent, MSG_NOSIGNAL);
      if (count < 0 && errno != EINTR) return;
      sent += std::max<ssize_t>(count, 0);
    }
  }

  // Waits for some bytes. False once the peer has closed.
  bool receive() {
    std::array<char, 1 << 16> chunk{};
    const ssize_t count = recv(descriptor_, chunk.data(), chunk.size(), 0);
    if (count > 0) received_.append(chunk.data(), count);
    return count > 0 || (count < 0 && errno == EINTR);
  }

  // Each side sends one line and then waits, so a line is all that has come.
  std::optional<std::string> take_line() {
    if (!received_.ends_with('\n')) return std::nullopt;
    received_.pop_back();
    return std::exchange(received_, {});
  }

 private:
  int descriptor_;
  std::string received_;
};

namespace {

using Clock = std::chrono::steady_clock;

constexpr int kClosingMilliseconds = 30'000;
constexpr double kLongestWaitSeconds = 3600;  // Keeps poll's timeout within an int.

[[noreturn]] void serve(int descriptor, const std::function<Workers::Server()>& make_server) {
  int status = 0;
  try {
    Channel channel(descriptor);
    const Workers::Server server = make_server();
    while (channel.receive()) {
      if (const std::optional<std::string> request = channel.take_line()) channel.send_line(server(*request));
    }
  } catch (...) {
    const Error error = current_error();
    std::fprintf(stderr, "gradc: error: %s\n", error.what());
    status = static_cast<int>(error.kind());
  }
  std::exit(status);
}

}  // namespace

Json failure_json(const Error& error) {
  return Json::Object{{"failure", error.what()}, {"status", static_cast<int>(error.kind())}};
}

class Workers::Process {
 public:
  explicit Process(const std::function<Server()>& make_server) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_to_start();
    channel_.emplace(ends[0]);
    std::fflush(nullptr);  // Or the child would print what is buffered again.
    pid_ = fork();
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      channel_.reset();
      serve(ends[1], make_server);
    }
    close(ends[1]);
    if (pid_ < 0) fail_to_start();
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() {
    if (pid_ <= 0) return;
    kill(pid_, SIGKILL);
    wait();
  }

  int descriptor() const { return channel_->descriptor(); }
  const std::optional<size_t>& task() const { return task_; }
  double seconds() const { return std::chrono::duration<double>(Clock::now() - started_).count(); }

  void start(size_t task, const std::string& request) {
    task_ = task;
    started_ = Clock::now();
    channel_->send_line(request);
  }

  // Call it when there is something to read. Gives nothing while the answer is incomplete.
  std::optional<WorkerReply> listen() {
    if (!channel_->receive()) return WorkerReply{WorkerReply::Kind::Died, wait().value_or("exited"), seconds()};
    std::optional<std::string> line = channel_->take_line();
    if (!line) return std::nullopt;
    task_.reset();
    return WorkerReply{WorkerReply::Kind::Answered, std::move(*line), seconds()};
  }

  // Later workers hold copies of this socket, so closing it would not be seen.
  void dismiss() const { shutdown(descriptor(), SHUT_WR); }

  // What went wrong as a dismissed worker ended, if anything.
  std::optional<std::string> see_off() {
    pollfd closed{descriptor(), POLLIN, 0};
    return poll(&closed, 1, kClosingMilliseconds) == 0 ? "hung" : wait();
  }

 private:
  [[noreturn]] static void fail_to_start() { fail_system("cannot start a worker process: {}", std::strerror(errno)); }

  std::optional<std::string> wait() {
    int status = 0;
    while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
    }
    pid_ = -1;
    if (WIFSIGNALED(status))
      return fmt::format("died of signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status) != 0) return fmt::format("exited with status {}", WEXITSTATUS(status));
    return std::nullopt;
  }

  pid_t pid_ = -1;
  std::optional<Channel> channel_;
  std::optional<size_t> task_;
  Clock::time_point started_;
};

Workers::Workers(size_t count, std::function<Server()> make_server)
    : make_server_(std::move(make_server)), processes_(count) {}

Workers::~Workers() = default;

void Workers::ask(const std::vector<std::string>& requests, double time_limit,
                  const std::function<void(size_t index, WorkerReply)>& hear) {
  std::map<size_t, WorkerReply> waiting;  // For the replies before them.
  for (size_t started = 0, heard = 0; heard < requests.size();) {
    std::vector<pollfd> watched;
    double wait_seconds = kLongestWaitSeconds;
    for (std::unique_ptr<Process>& process : processes_) {
      if (started < requests.size() && !(process && process->task())) {
        if (!process) process = std::make_unique<Process>(make_server_);
        process->start(started, requests[started]);
        ++started;
      }
      const bool busy = process && process->task();
      watched.push_back({busy ? process->descriptor() : -1, POLLIN, 0});
      if (busy && time_limit > 0) wait_seconds = std::clamp(time_limit - process->seconds(), 0.0, wait_seconds);
    }
    if (poll(watched.data(), watched.size(), static_cast<int>(wait_seconds * 1e3) + 1) < 0 && errno != EINTR) {
      fail_system("cannot wait for a worker process: {}", std::strerror(errno));
    }

    for (size_t i = 0; i < processes_.size(); ++i) {
      if (watched[i].fd < 0) continue;
      Process& process = *processes_[i];
      const size_t task = process.task().value();
      std::optional<WorkerReply> reply;
      if (watched[i].revents != 0) {
        reply = process.listen();
      } else if (time_limit > 0 && process.seconds() >= time_limit) {
        reply = {WorkerReply::Kind::TimedOut, "did not finish", process.seconds()};
      }
      if (!reply) continue;
      if (reply->kind != WorkerReply::Kind::Answered) processes_[i].reset();
      waiting.emplace(task, std::move(*reply));
    }
    for (; waiting.contains(heard); ++heard) hear(heard, std::move(waiting.extract(heard).mapped()));
  }
}

Json Workers::open_devices(const std::string& request, double time_limit) {
  Json answer;
  ask({request}, time_limit, [&](size_t /*index*/, const WorkerReply& reply) {
    if (reply.kind != WorkerReply::Kind::Answered) fail_system("the process that opens devices {}", reply.text);
    answer = parse_json(reply.text);
  });
  if (!answer.is_object() || answer.find("failure") == nullptr) return answer;
  throw Error(static_cast<ErrorKind>(answer.at("status").as_integer()), answer.at("failure").as_string());
}

void Workers::finish() {
  for (const std::unique_ptr<Process>& process : processes_) {
    if (process) process->dismiss();
  }
  for (std::unique_ptr<Process>& process : processes_) {
    const std::optional<std::string> fault = process ? process->see_off() : std::nullopt;
    process.reset();
    if (fault) fail_system("a worker process {} while closing its devices", *fault);
  }
}

}  // namespace gradc
