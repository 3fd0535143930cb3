#include <algorithm>
#include <csignal>
#include <span>

#include "command.h"
#include "output.h"
#include "support/current_error.h"
#include "vulkan/vulkan_backend.h"

namespace gradc::cli {

std::vector<std::unique_ptr<Command>> all_commands() {
  std::vector<std::unique_ptr<Command>> commands;
  for (const auto make : {
           run_command,
           diff_command,
           train_command,
           predict_command,
           shrink_command,
           gradcheck_command,
           plan_command,
           test_command,
           bench_command,
           compare_command,
           fuzz_command,
           import_command,
           devices_command,
           ops_command,
           generate_command,
       }) {
    commands.push_back(make());
  }
  return commands;
}

}  // namespace gradc::cli

int main(int argc, char** argv) {
  using namespace gradc;
  // A closed pipe or a file size limit then fails a write, which is reported, and does not kill the process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const auto commands = cli::all_commands();
    cli::Command* command = cli::parse_command_line(commands, argc, argv);
    const ExitStatus status = command != nullptr ? command->run() : ExitStatus::Success;
    if (const int messages = vulkan::validation_message_count(); messages > 0) {
      fail_system("the Vulkan validation layer raised {} message(s)", messages);
    }
    return static_cast<int>(status);
  } catch (...) {
    const bool json =
        std::ranges::any_of(std::span(argv, argc), [](std::string_view word) { return word == "--json"; });
    return static_cast<int>(cli::report_error(current_error(), json));
  }
}
