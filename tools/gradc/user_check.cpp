#include "user_check.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>

#include "model/graph_file.h"
#include "quoting.h"
#include "support/error.h"
#include "support/files.h"

namespace gradc::cli {
namespace {

// In a process group of its own, so that all that it starts can be ended, and Ctrl-C does not pass for its failure.
pid_t start_shell(std::string script) {
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  std::string shell = "/bin/sh";
  std::string flag = "-c";
  const std::array<char*, 4> words = {shell.data(), flag.data(), script.data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawn(&child, shell.c_str(), nullptr, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) fail_system("cannot run the command: {}", std::strerror(error));
  return child;
}

}  // namespace

UserCheck::UserCheck(std::string command) : command_(std::move(command)) {
  const std::string path = shell_word(file_.string());
  if (command_.find("{}") == std::string::npos) command_ += " {}";
  for (size_t at = 0; (at = command_.find("{}", at)) != std::string::npos; at += path.size()) {
    command_.replace(at, 2, path);
  }
}

std::optional<int> UserCheck::status_on(const Case& model, const std::function<bool()>& should_stop) const {
  using namespace std::chrono_literals;
  write_file(file_, format_model(model, folder_.path()));
  const pid_t child = start_shell(fmt::format("exec </dev/null >/dev/null 2>&1\n{}", command_));
  int status = 0;
  for (auto pause = 1ms;; pause = std::min(pause + 1ms, 20ms)) {
    const pid_t ended = waitpid(child, &status, WNOHANG);
    if (ended < 0) fail_system("cannot wait for the command: {}", std::strerror(errno));
    if (ended == child) return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    if (should_stop()) break;
    std::this_thread::sleep_for(pause);
  }
  kill(-child, SIGKILL);
  waitpid(child, &status, 0);
  return std::nullopt;
}

}  // namespace gradc::cli
