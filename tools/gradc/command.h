// A subcommand: its flags, its help and what it runs. CLI11 stays behind this class, in one file, because it is slow
// to compile.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "exit_status.h"
#include "flag.h"

namespace gradc::cli {

class Command {
 public:
  virtual ~Command() = default;

  virtual std::string name() const = 0;
  virtual std::string summary() const = 0;
  virtual std::vector<std::string> examples() const = 0;
  virtual std::vector<Flag> flags() = 0;  // Their targets are members of the command.
  virtual ExitStatus run() = 0;

  std::set<std::string> given;  // The flags on the command line.
};

// In the order of --help.
std::vector<std::unique_ptr<Command>> all_commands();

std::unique_ptr<Command> run_command();
std::unique_ptr<Command> diff_command();
std::unique_ptr<Command> gradcheck_command();
std::unique_ptr<Command> shrink_command();
std::unique_ptr<Command> train_command();
std::unique_ptr<Command> predict_command();
std::unique_ptr<Command> plan_command();
std::unique_ptr<Command> test_command();
std::unique_ptr<Command> bench_command();
std::unique_ptr<Command> compare_command();
std::unique_ptr<Command> fuzz_command();
std::unique_ptr<Command> import_command();
std::unique_ptr<Command> devices_command();
std::unique_ptr<Command> ops_command();
std::unique_ptr<Command> generate_command();

// Fills the flags of the command that the arguments name, and returns it. Returns null after printing help or the
// version, and fails on bad usage.
Command* parse_command_line(const std::vector<std::unique_ptr<Command>>& commands, int argc, char** argv);

}  // namespace gradc::cli
