#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <span>

#include "backends/backends.h"
#include "command.h"
#include "kept_work.h"
#include "load/load.h"
#include "output.h"
#include "regression/junit.h"
#include "support/error.h"
#include "support/file_guard.h"
#include "support/file_set.h"
#include "support/mapped_pages.h"

namespace gradc::cli {
namespace {

using Words = std::span<char*>;

// Read from the bare words, since a command line that cannot be parsed must not leave an old green report either.
std::string junit_path(Words words) {
  constexpr std::string_view kJoined = "--junit=";
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (word.starts_with(kJoined)) return std::string(word.substr(kJoined.size()));
    if (word == "--junit" && i + 1 < words.size() && words[i + 1][0] != '-') return words[i + 1];
  }
  return "";
}

void write_red_junit(Words words, const std::string& cause) {
  const std::string path = junit_path(words);
  if (path.empty() || is_appended_to(path) || holds_work(path)) return;
  regression::write_junit(
      path, {{"gradc", fmt::format("gradc {}", words[1]), regression::JunitCase::Outcome::Error, {cause}}});
}

ExitStatus run_command_line(Words words) {
  join_tensor_formats();
  const std::unique_ptr<Command> command = parse_command_line(static_cast<int>(words.size()), words.data());
  if (command == nullptr) return ExitStatus::Success;
  check_results_replace_no_work(*command);
  write_red_junit(words, "the run did not finish");  // What a killed run leaves.
  const ExitStatus status = command->run();
  if (const int messages = validation_message_count(); messages > 0) {
    fail_system("the Vulkan validation layer raised {} message(s)", messages);
  }
  return status;
}

ExitStatus report_failure(Words words, const Error& error, bool json) {
  try {
    write_red_junit(words, error.what());
  } catch (const Error& unwritten) {
    if (std::string_view(unwritten.what()) != error.what()) report_error(unwritten, false);
  }
  return report_error(error, json);
}

}  // namespace
}  // namespace gradc::cli

int main(int argc, char** argv) {
  using namespace gradc;
  front_end_name = cli::command_line_name;
  const cli::Words words(argv, argc);
  const bool json = std::ranges::any_of(words, [](std::string_view word) { return word == "--json"; });
  // A closed pipe or a file size limit then fails a write, which is reported, and does not kill the process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // A worker process leaves standard output to its parent.
  exit_when_a_map_is_cut_short(
      [json, parent = ::getpid()](const Error& error) { cli::report_error(error, json && ::getpid() == parent); });
  const FileGuard guard;
  try {
    return static_cast<int>(cli::run_command_line(words));
  } catch (...) {
    return static_cast<int>(cli::report_failure(words, current_error(), json));
  }
}
